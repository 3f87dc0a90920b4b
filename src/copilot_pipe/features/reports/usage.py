"""`/usage`: a person's own spending, and everyone's for an admin."""

from __future__ import annotations

import asyncio
import csv
import io
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from functools import partial

from copilot_pipe.chat.command import Invocation
from copilot_pipe.config.amounts import read_span, utc_today
from copilot_pipe.config.parsing import tidy
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import AccessError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.text import Text
from copilot_pipe.core.usage import USAGE_FIELDS, Totals
from copilot_pipe.features.reports.seat import seat_line
from copilot_pipe.features.reports.spending_tables import (
    SPENT_LABELS,
    cell,
    distinct_names,
    spending_table,
)
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.budgets import EVERYONE, DailyTotals
from copilot_pipe.spend.ledger import BUSY_SECONDS, Ledger
from copilot_pipe.spend.ledger_tables import UsageRow
from copilot_pipe.spend.meter import Meter
from copilot_pipe.spend.pricing import cost_text

CHART_CELLS = 30
MOST_CHART_DAYS = 92
CSV_NAMES = ("user", "user_id", "payer", "source", "model", "kind")
CSV_COSTS = ("cost_usd", "credits", "requests_of_unknown_cost", "requests_of_estimated_cost")


async def usage_command(invocation: Invocation) -> None:
    context, worker = invocation.context, invocation.worker
    word, period = [*invocation.argument.split(maxsplit=1), "", ""][:2]
    if word.lower() == "all" and not context.request.is_admin:
        raise AccessError(Say.usage_for_admins)
    ledger = worker.ledger(context.settings)
    await asyncio.wait([ledger.store_spooled()], timeout=BUSY_SECONDS)
    if word.lower() == "all":
        await show_everyones_usage(context, ledger, read_span(period, utc_today()))
    else:
        await show_own_usage(context.reply, worker.running(context).meter, invocation.argument)
        if seat := await seat_line(context):
            context.reply.text(f"\n\n{context.reply.render(seat)}")


def summed_by(
    rows: Iterable[UsageRow], label: Callable[[UsageRow], str]
) -> list[tuple[str, Totals]]:
    """Sum the rows by label, with the most expensive first."""
    sums: defaultdict[str, Totals] = defaultdict(Totals)
    for row in rows:
        sums[label(row)] += row.totals
    return sorted(sums.items(), key=lambda pair: (-pair[1].nano_usd, -pair[1].input_tokens))


def model_label(reply: Reply, row: UsageRow) -> str:
    on_own_key = f" {reply.render(Text(Say.on_own_key))}" if row.payer == Payer.USER.value else ""
    return f"{cell(row.model)} {cell(row.source)}{on_own_key}"


def span_title(days: tuple[date, date]) -> Text:
    return Text(Say.span_of_days, first=days[0], last=days[1])


async def show_own_usage(reply: Reply, meter: Meter, period: str) -> None:
    ledger, today = meter.ledger, utc_today()
    days = read_span(period, today)
    usual = [(Text(Say.today), (today, today)), (Text(Say.this_month), days)]
    for title, span in [(span_title(days), days)] if period else usual:
        rows = await ledger.read(partial(ledger.tables.usage_rows, meter.user_id, span))
        reply.text(spending_table(reply, title, summed_by(rows, partial(model_label, reply))))
    found = [status for payer in Payer for status in await meter.budget_statuses(payer)]
    lines = [f"- {reply.render(status.text(Say.budget_left))}" for status in found]
    reply.text("\n".join(lines).replace("$", r"\$") or reply.render(Text(Say.no_budget)))


async def show_everyones_usage(
    context: RequestContext, ledger: Ledger, days: tuple[date, date]
) -> None:
    reply, host = context.reply, context.host
    rows = await ledger.read(partial(ledger.tables.usage_rows, None, days))
    daily, _ = await ledger.read(partial(ledger.tables.daily, EVERYONE, Payer.ADMIN.value, days))
    known = await ledger.read(ledger.tables.names) | await host.server.user_names()
    names = distinct_names({row.user_id: known.get(row.user_id, row.user_id) for row in rows})
    shared = [row for row in rows if row.payer == Payer.ADMIN.value]

    def report() -> str:
        by_person = summed_by(shared, lambda row: cell(names[row.user_id]))
        by_model = summed_by(shared, partial(model_label, reply))
        by_kind = summed_by(shared, lambda row: reply.render(Text(SPENT_LABELS[row.kind])))
        return (
            spending_table(reply, Text(Say.by_person), by_person, with_note=False)
            + spending_table(reply, Text(Say.by_model), by_model, with_note=False)
            + spending_table(reply, Text(Say.by_kind), by_kind)
            + daily_chart(reply, daily)
        )

    reply.say(Text(Say.usage_of_everyone, span=span_title(days)))
    reply.text(await in_thread(report))
    table = await in_thread(usage_csv, rows, names)
    if not (host.files.can_store and context.request.http):
        return reply.text("\n\n" + fenced(table, "csv"))
    name = f"copilot-usage-{days[0]}-{days[1]}.csv"
    file_id = await host.files.store(context.request, name, io.BytesIO(table.encode("utf-8-sig")))
    url = f"/api/v1/files/{file_id}/content?attachment=true"
    reply.say(Text(Say.usage_csv, name=name, url=url))


def daily_chart(reply: Reply, daily: DailyTotals) -> str:
    """Chart the daily costs, or the daily tokens if some cost is unknown."""
    total = sum(daily.values(), Totals())
    by_cost = total.nano_usd and not total.unpriced
    days = sorted(daily)[-MOST_CHART_DAYS:]
    heights = {day: daily[day].nano_usd if by_cost else daily[day].tokens for day in days}
    highest, lines = max(heights.values(), default=0) or 1, []
    for day, height in heights.items():
        amount = cost_text(daily[day]) if by_cost else Text(Say.in_tokens, amount=f"{height:,}")
        bar = "█" * math.ceil(CHART_CELLS * height / highest)
        lines.append(f"{day} {bar} {reply.render(amount)}")
    return fenced("\n".join(lines), "text") if lines else ""


def as_text_cell(text: str) -> str:
    """A spreadsheet would run a name that begins like a formula."""
    return f"'{text}" if tidy(text).startswith(("=", "+", "-", "@")) else text


def usage_csv(rows: Iterable[UsageRow], names: Mapping[str, str]) -> str:
    output, counted = io.StringIO(), ("requests", *USAGE_FIELDS)
    writer = csv.writer(output)
    writer.writerow((*CSV_NAMES, *counted, *CSV_COSTS))
    for row in rows:
        totals = row.totals
        texts = (names[row.user_id], row.user_id, row.payer, row.source, row.model, row.kind)
        counts = (getattr(totals, name) for name in counted)
        usd = "" if totals.is_cost_unknown else f"{totals.usd:.9f}"
        costs = (usd, totals.credits or "", totals.unpriced, totals.cost_estimated)
        writer.writerow((*map(as_text_cell, texts), *counts, *costs))
    return output.getvalue()
