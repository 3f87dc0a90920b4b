"""`/context`: the model, who pays, how full the window is, and what the chat has cost."""

from __future__ import annotations

from dataclasses import replace

from copilot_pipe.catalog.routing import Router
from copilot_pipe.chat.chat_state import read_chat_usage
from copilot_pipe.chat.command import Invocation
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.clients.summary_model import summary_route
from copilot_pipe.compaction.plan import ContextBudget
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text, on_or_off
from copilot_pipe.features.reports.differences import setting_differences
from copilot_pipe.features.reports.overhead import next_overhead
from copilot_pipe.features.reports.spending_tables import SPENT_LABELS, spending_table
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Endpoint, Payer
from copilot_pipe.sdk.copilot_api import copilot_login

BAR_CELLS = 20


async def context_command(invocation: Invocation) -> None:
    reply = invocation.context.reply
    async with invocation.open_chat() as chat:
        reply.say(await context_report(invocation, chat))
        spent = await in_thread(read_chat_usage, chat.store)
    kinds = [kind for kind in SPENT_LABELS if kind in spent.parts or kind == "agent"]
    rows = [(reply.render(Text(SPENT_LABELS[kind])), spent.parts[kind]) for kind in kinds]
    reply.text(spending_table(reply, Text(Say.this_chat), rows))
    if read := spent.total.input_tokens:
        reply.say(Text(Say.cached_share, percent=round(100 * spent.total.cached_tokens / read)))


async def next_budget(invocation: Invocation, chat: OpenChat) -> tuple[ContextBudget, Text]:
    """The chat as its next request would have it, and a word on the share of the tools."""
    try:
        budget = replace(chat.budget, overhead=await next_overhead(invocation, chat))
    except PipeError as failure:
        return chat.budget, Text(Say.overhead_unknown, detail=failure.text)
    except OSError as error:
        return chat.budget, Text(Say.overhead_unknown, detail=Text(Say.disk_failed, detail=error))
    return budget, Text(Say.overhead_share, size=budget.size_of(()))


async def context_report(invocation: Invocation, chat: OpenChat) -> Text:
    router, route = invocation.worker.router(chat.context), chat.route
    budget, overhead = await next_budget(invocation, chat)
    size, window, summary = budget.size, budget.window, budget.summary
    filled = min(round(BAR_CELLS * size / window), BAR_CELLS)
    summariser, reason = await summary_route(router, route)
    shown = zip(budget.messages[budget.start :], chat.messages[budget.start :], strict=True)
    stubs = sum(read is not written for read, written in shown)
    remarks = [
        overhead,
        summary and Text(Say.summary_covers, count=summary.covers),
        stubs and Text(Say.results_are_cleared, count=stubs),
        summariser is not route and Text(Say.summary_model, model=code_span(summariser.model.id)),
        reason,
        *setting_differences(chat),
    ]
    return Text(
        Say.context,
        model=code_span(route.model.id),
        source=code_span(route.source.label),
        payer=await payer_text(route, router),
        bar="█" * filled + "░" * (BAR_CELLS - filled),
        percent=round(100 * size / window),
        size=size,
        window=window,
        assumed="" if route.profile.window else Text(Say.window_assumed),
        state=on_or_off(chat.config.infinite_sessions["enabled"]),
        decided_by=chat.decision.decided_by,
        ignored=chat.decision.remark or "",
        summary="".join(f"\n- {chat.context.reply.render(text)}" for text in remarks if text),
    )


async def payer_text(route: Route, router: Router) -> Text:
    if route.payer is Payer.ADMIN or isinstance(route.source, Endpoint):
        return Text(Say.payer_user if route.payer is Payer.USER else Say.payer_admin)
    async with router.runtimes.lease(router.settings) as runtime:
        login = route.source.login or await copilot_login(runtime, route)
    return Text(Say.payer_seat, login=code_span(login))
