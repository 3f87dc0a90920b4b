"""Commands: `/context` and `/compact`. Neither they nor their answers reach the model."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict

from .chat import Chat
from .compaction import ASSUMED_WINDOW
from .errors import PipeError, TooLongError
from .summaries import estimate, summarise_oldest
from .texts import Text
from .usage import USAGE_FIELDS

BAR_CELLS = 20


def code_span(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"


async def show_context(chat: Chat) -> None:
    ledger = await asyncio.to_thread(chat.store.read_ledger)
    sizes = [entry["size"] for entry in ledger if entry["digest"] == chat.history.digests[-1]]
    size = (sizes and sizes[-1]) or estimate(chat.context()) + await chat.overhead()
    window = chat.route.model.window or ASSUMED_WINDOW
    filled = min(round(BAR_CELLS * size / window), BAR_CELLS)
    wanted = getattr(chat.settings.user, chat.policy.valve) == "on"
    report = Text(
        "context",
        model=code_span(chat.route.model.id),
        source=code_span(chat.route.label),
        payer=Text("payer_user" if chat.route.is_users_own else "payer_admin"),
        bar="█" * filled + "░" * (BAR_CELLS - filled),
        percent=round(100 * size / window),
        size=size,
        window=window,
        assumed=Text("window_assumed") if not chat.route.model.window else "",
        state=Text("on" if chat.policy.enabled else "off"),
        decided_by=chat.policy.decided_by,
        ignored=Text("needs_own_key") if wanted and not chat.policy.enabled else "",
        summary=Text("summary_covers", count=chat.summary.covers) if chat.summary else "",
    )
    totals: dict[str, Counter[str]] = defaultdict(Counter, agent=Counter())
    for entry in ledger:
        for kind, counts in entry["parts"].items():
            totals[kind].update(counts)
    lines = [chat.reply.render(report)]
    for kind, counts in (*totals.items(), ("total", sum(totals.values(), Counter()))):
        numbers = " | ".join(f"{counts[name]:,}" for name in ("requests", *USAGE_FIELDS))
        lines.append(f"| {chat.reply.render(Text(f'spent_{kind}'))} | {numbers} |")
    chat.reply.text("\n".join(lines))


async def compact(chat: Chat, focus: str) -> None:
    """The user asked for this summary, so the gate does not apply."""
    count = len(chat.history.messages)
    # The page keeps a bare "/compact" for the host's own feature, so we tell people to add a word.
    focus = "" if focus.lower() == "now" else focus
    try:
        sizes = await summarise_oldest(chat, count, focus)
        chat.reply.usage.last_input = sizes[1] if sizes else 0
    except TooLongError as error:
        raise PipeError("compact_too_long", detail=error.detail) from None
    finally:
        await chat.record_usage()
    if not sizes or not chat.summary:
        chat.reply.text(chat.reply.render(Text("nothing_to_compact")))
        return
    chat.reply.text(chat.reply.render(Text("compacted", before=sizes[0], after=sizes[1])))
    if kept := count - chat.summary.covers:
        chat.reply.text(" " + chat.reply.render(Text("kept_messages", count=kept)))
