"""Conversation: answering a message from a live or a seeded session, and the host's tasks."""

from __future__ import annotations

import asyncio
from collections import Counter

from .chat import Chat
from .compaction import ASSUMED_WINDOW
from .errors import PipeError, TooLongError
from .history import Message, match_command
from .route import prompt_limit
from .session_config import Equipment, SessionConfig
from .sessions import ToolHandlers
from .summaries import SMALLEST_BUDGET, estimate, remember_overflow, summarise_oldest
from .texts import Text
from .turn import Turn
from .usage import Usage

# Several providers refuse a chat that ends with the assistant, or answer it from the start.
CONTINUE_PROMPT = "Continue your last reply from exactly where it stopped, without repeating it."
MAX_REFUSED_SUMMARIES = 3
SKIPPED_AFTER_COMMAND = (
    "title_generation",
    "tags_generation",
    "follow_up_generation",
    "query_generation",
)


def split_prompt(messages: list[Message]) -> tuple[list[Message], Message | None]:
    if not messages:
        raise PipeError("empty_message")
    return (messages[:-1], messages[-1]) if messages[-1].role == "user" else (messages, None)


async def converse(chat: Chat, config: SessionConfig, handlers: ToolHandlers) -> None:
    last = chat.history.messages[-1:]
    if last and last[0].role == "assistant" and not last[0].calls:
        chat.history.extend([Message("user", CONTINUE_PROMPT)])
    if last and last[0].images and not chat.route.model.sees_images:
        chat.reply.notice(Text("no_vision"))
    if chat.policy.enabled and not chat.route.model.window:
        await chat.say_once(Text("assumed_window", window=ASSUMED_WINDOW))
    try:
        while True:
            try:
                await run_turn(chat, config, handlers)
                break
            except TooLongError as error:
                await make_room(chat, error)
        await report_outlook(chat)
    finally:
        await chat.record_usage()


async def run_turn(chat: Chat, config: SessionConfig, handlers: ToolHandlers) -> None:
    earlier, prompt = split_prompt(chat.context())
    key = (chat.store.folder, chat.request.model_id)
    holds = chat.holds(len(chat.history.messages) - 1)
    session = await chat.pool.take(key, holds, config) if prompt else None
    chat.reused_session = session is not None
    session = session or await chat.pool.seed(config, earlier)
    session.handlers = handlers
    ticket = chat.ticket(may_compact=chat.policy.enabled)
    turn = Turn(session, ticket, chat.history, chat.settings.admin.TIMEOUT)
    try:
        await turn.answer(prompt)
    except BaseException:
        turn.is_reusable = False
        raise
    finally:
        chat.summary = turn.summary or chat.summary
        if turn.is_reusable:
            session.holds = chat.holds(len(chat.history.messages))
            chat.pool.keep(key, session)
        else:
            chat.pool.discard(session)
        if turn.summary:
            await chat.adopt(turn.summary)


async def make_room(chat: Chat, error: TooLongError) -> None:
    """Summarise the oldest messages if the policy allows it; otherwise name the ways forward."""
    limit = prompt_limit(error.window) if error.window else chat.policy.limit
    if chat.reply.usage.overhead > limit * chat.policy.start_at:
        raise PipeError("tools_fill_window")
    await remember_overflow(chat, error, chat.context())
    if not chat.policy.enabled:
        raise PipeError("too_long_off", detail=error.detail, valve=chat.policy.valve)
    messages = chat.history.messages
    end = len(messages) - (messages[-1].role == "user")
    if estimate(messages[chat.summary.covers if chat.summary else 0 : end]) < SMALLEST_BUDGET // 4:
        raise error  # a summary would cost a request and free nothing
    for attempts_left in reversed(range(MAX_REFUSED_SUMMARIES)):
        try:
            sizes = await summarise_oldest(chat, end)
        except TooLongError:
            if not attempts_left:
                raise
        else:
            if not sizes:
                raise error
            chat.reply.notice(Text("compacted", before=sizes[0], after=sizes[1]))
            return


async def report_outlook(chat: Chat) -> None:
    usage, policy = chat.reply.usage, chat.policy
    size = usage.chat_size or estimate(chat.context())
    if chat.route.limit and not policy.enabled and size >= policy.limit * policy.start_at:
        window = chat.route.model.window
        await chat.say_once(Text("near_window", size=size, window=window, valve=policy.valve))
    if policy.enabled and usage.overhead > policy.limit / 2:
        await chat.say_once(Text("tools_crowd_window", size=usage.overhead))
    if "left" in usage.premium:
        chat.reply.notice(Text("premium", **usage.premium))


async def answer_task(chat: Chat) -> None:
    """Titles, tags and the like: one request, in a session of its own with nothing added."""
    if chat.request.is_unasked_summary and not chat.policy.enabled:
        raise PipeError("host_summary_declined", valve=chat.policy.valve)
    if chat.request.task in SKIPPED_AFTER_COMMAND and match_command(chat.request.typed):
        return chat.reply.text("{}")  # commands are free
    earlier, prompt = split_prompt(chat.context())
    session = await chat.pool.seed(chat.config(chat.history.system, Equipment()), earlier)
    ticket = chat.ticket(may_compact=False, retries=0)
    ticket.max_requests = 1
    try:
        await Turn(session, ticket, chat.history, chat.settings.admin.TIMEOUT).answer(prompt)
    finally:
        chat.pool.discard(session)
        spent = Usage()
        spent.parts["tasks"] = Counter(chat.reply.usage.total)
        await asyncio.to_thread(chat.store.record_usage, spent)
