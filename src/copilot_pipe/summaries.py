"""Summaries on demand: for `/compact`, and for a chat that is already past its window.

The runtime's own compaction sends the whole chat, which then no longer fits. Here the oldest part
that does fit is summarised, and the rest is kept word for word.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace

from .chat import Chat
from .errors import TooLongError
from .history import History, Message
from .route import prompt_limit
from .session_config import Equipment
from .store import Summary, short_digest
from .texts import Text
from .turn import SUMMARY_PROMPT_TOKENS, Turn

SMALLEST_BUDGET = 1_000
SHARE_OF_REFUSED = 0.7
REFUSAL_SECONDS = 86_400  # its cause may have been a passing one, such as too many tools


def estimate(messages: list[Message]) -> int:
    return sum(message.tokens for message in messages)


def refusal_note(chat: Chat) -> str:
    return f"refused-{short_digest(chat.route.label + chat.route.model.id)}"


async def remember_overflow(chat: Chat, error: TooLongError, refused: list[Message]) -> None:
    """A refusal is the best evidence of how much a summary request may hold."""
    limit = prompt_limit(error.window) if error.window else estimate(refused) * SHARE_OF_REFUSED
    note = {"limit": int(limit), "until": time.time() + REFUSAL_SECONDS}
    await asyncio.to_thread(chat.store.write, refusal_note(chat), note)


async def summary_budget(chat: Chat) -> int:
    refused = await asyncio.to_thread(chat.store.read, refusal_note(chat))
    limit = chat.policy.limit
    if refused and time.time() < refused["until"]:
        limit = min(limit, refused["limit"])
    return max(limit - SUMMARY_PROMPT_TOKENS, SMALLEST_BUDGET)


def choose_cut(messages: list[Message], start: int, end: int, budget: int) -> int:
    """The furthest place within the budget, or the nearest beyond it, that splits no tool call."""
    cut, size = start, 0
    for position in range(start + 1, end + 1):
        size += messages[position - 1].tokens
        if size > budget and cut > start:
            break
        if position == len(messages) or messages[position].role != "tool":
            cut = position
    return cut


def clip(messages: list[Message], budget: int) -> list[Message]:
    """Shorten the longest messages, for when a single one is more than the model can read."""
    share = budget // max(sum(m.tokens > budget // len(messages) for m in messages), 1)
    clipped = []
    for message in messages:
        if message.tokens > share:
            half = max(len(message.text) * share // message.tokens // 2, 1)
            text = f"{message.text[:half]}\n[…]\n{message.text[-half:]}"
            message = replace(message, text=text, images=())
        clipped.append(message)
    return clipped


async def summarise_oldest(chat: Chat, end: int, focus: str = "") -> tuple[int, int] | None:
    """One request. Gives the chat's tokens before and after; None if nothing is left to do."""
    budget = await summary_budget(chat)
    start = chat.summary.covers if chat.summary else 0
    carried = estimate(chat.context(start)[:1])
    cut = choose_cut(chat.history.messages, start, end, budget - carried)
    if cut == start:
        return None
    # Not `context(cut)`, which would repeat a question that the earlier summary covers.
    part = chat.context(start)[:1] + chat.context(cut)[start - cut :]
    if estimate(part) > budget:
        part = clip(part, budget)
        chat.reply.notice(Text("clipped"))

    if len(part) == 1:  # the runtime summarises nothing less than an exchange
        part.append(Message("assistant", "(No reply yet.)"))

    chat.reply.progress(Text("compacting"))
    unlimited = replace(chat, policy=replace(chat.policy, enabled=False))
    config = unlimited.config("You summarise conversations faithfully.", Equipment())
    session = await chat.pool.seed(config, part)
    ticket = chat.ticket(may_compact=True, retries=0)
    turn = Turn(session, ticket, History(), chat.settings.admin.TIMEOUT)
    try:
        text = (await turn.summarise(focus)).text
    except TooLongError as error:
        await remember_overflow(chat, TooLongError(error.detail), part)
        raise
    finally:
        chat.pool.discard(session)
    before = estimate(chat.context())
    await chat.adopt(Summary(cut, chat.history.digests[cut], text))
    scale = turn.summarised_tokens / estimate(part) or 1  # the runtime's count corrects our guess
    left = chat.context() if cut < len(chat.history.messages) else chat.context()[:1]
    overhead = await chat.overhead()
    return overhead + round(before * scale), overhead + round(estimate(left) * scale)
