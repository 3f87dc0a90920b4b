"""Making summaries. Each is bought once, if it helps, and if the gate or the user says so."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from copilot_pipe.compaction.clearing import plan_clearing, plan_early_clearing
from copilot_pipe.compaction.conversation import Conversation
from copilot_pipe.compaction.gate import InfiniteSessionConfig
from copilot_pipe.compaction.plan import (
    LEAST_WORTH_SUMMARISING,
    SHORTEST_SUMMARY,
    ContextBudget,
    Occasion,
    Summary,
    plan_summary,
)
from copilot_pipe.compaction.prompt import (
    SUMMARY_TASK_TOKENS,
    Stage,
    next_stage,
    summary_prompt,
    summary_text,
)
from copilot_pipe.compaction.store import paid_summary
from copilot_pipe.core.concurrency import in_thread, in_thread_if_large
from copilot_pipe.core.disk import file_lock
from copilot_pipe.core.errors import SummaryError, TooLongError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Answer
from copilot_pipe.core.text import Text
from copilot_pipe.core.tokens import TokenScale, prompt_tokens, shorten_to_tokens, text_tokens
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.client import BYTES_PER_MESSAGE, ModelClient
from copilot_pipe.providers.routes import Route

SMALL_WINDOW = 32_000
SHARE_FOR_TRANSCRIPT = 0.87  # The rest of the window is for the summary and for a wrong estimate.
LOWEST_TRUSTED_RATE = 0.8
SHRINK_AFTER_REFUSAL = 0.6
MAX_REFUSED_SUMMARIES = 3
LONGEST_FOCUS = 500  # The unit is tokens.


class Audience(Protocol):
    def progress(self, text: Text) -> None: ...
    def notice(self, text: Text) -> None: ...


@dataclass(frozen=True)
class Shrinkage:
    before: int
    after: int
    is_free: bool = False  # Results were cleared, and nothing was summarised.


@dataclass(repr=False)
class Compactor:
    """One reply's, for its chat and its sub-agents."""

    gate: InfiniteSessionConfig
    client: ModelClient  # The conversation has to fit this client's window.
    summary_client: Callable[[], Awaitable[ModelClient]]
    audience: Audience
    has_failed: bool = False  # After one summary has failed, the reply buys no other.

    async def compact(
        self, conversation: Conversation, occasion: Occasion, focus: str = ""
    ) -> Shrinkage | None:
        """Clear or summarise for the occasion. None if nothing is allowed, due or of use."""

        def budget() -> ContextBudget:
            return conversation.budget(self.client.route)

        def plan() -> Awaitable[int | None]:
            work = 2 * BYTES_PER_MESSAGE * len(conversation.history.messages)
            return in_thread_if_large(work, lambda: plan_summary(budget(), self.gate, occasion))

        is_allowed = occasion is Occasion.ASKED or (self.gate["enabled"] and not self.has_failed)
        if not is_allowed:
            return None
        end = await plan()
        if not focus and (cleared := await self._clear(conversation, occasion, end is not None)):
            return cleared
        if end is None:
            return None
        before, history, store = budget().size, conversation.history, conversation.store
        earlier_focus = conversation.summary.focus if conversation.summary else ""
        focus = shorten_to_tokens(focus, LONGEST_FOCUS) or earlier_focus
        self.audience.progress(Text(Say.compacting))
        # Forks have the same first message, and so take turns instead of paying twice.
        async with file_lock(store.lock(history.digests[1])) if store else contextlib.nullcontext():
            if store and (
                paid := await in_thread(paid_summary, store, history, budget().start, end, focus)
            ):
                await conversation.adopt(paid)
                end = await plan() if budget().size > budget().limit // 2 else None
            if end is not None:
                await self._summarise_in_stages(conversation, end, focus)
        return Shrinkage(before, budget().size)

    async def _clear(
        self, conversation: Conversation, occasion: Occasion, is_summary_due: bool
    ) -> Shrinkage | None:
        route, messages = self.client.route, conversation.history.messages
        if not (conversation.can_recall and any(message.calls for message in messages)):
            return None
        # Ollama has a cache of which it reports nothing.
        has_cache = conversation.measure.may_have_cache or route.profile.cuts_prompts
        budget = conversation.budget(route)

        def plan() -> int | None:
            if is_summary_due:
                return plan_clearing(budget, self.gate, occasion)
            is_early = occasion is Occasion.BEFORE_REQUEST
            return plan_early_clearing(budget, has_cache=has_cache) if is_early else None

        if (end := await in_thread_if_large(2 * BYTES_PER_MESSAGE * len(messages), plan)) is None:
            return None
        await conversation.clear(end, is_asked=occasion is Occasion.ASKED)
        return Shrinkage(budget.size, conversation.budget(route).size, is_free=True)

    async def _summarise_in_stages(self, conversation: Conversation, end: int, focus: str) -> None:
        """Stages go on until half of the limit is free. The rest is kept word for word."""
        client = await self.summary_client()
        longest = max(client.route.limit // 8, SHORTEST_SUMMARY)
        length = min(conversation.budget(self.client.route).summary_length(end), longest)
        begun, refusals, shrunk = 0, 0, 1.0
        while True:
            budget = conversation.budget(self.client.route)
            window = budget.window if client is self.client else client.route.window
            limit = window * SHARE_FOR_TRANSCRIPT
            # The summary may have been made for a larger window than the one that must read it now.
            earlier = shorten_to_tokens(budget.summary.text, window // 2) if budget.summary else ""
            room = int(limit * shrunk / max(budget.scale.rate, LOWEST_TRUSTED_RATE))
            room = max(
                room - text_tokens(earlier + focus) - SUMMARY_TASK_TOKENS, LEAST_WORTH_SUMMARISING
            )
            stage = await in_thread(next_stage, budget.messages, budget.start, begun, end, room)
            prompt = summary_prompt(
                earlier, stage.transcript, focus, length, summary_parameters(client.route)
            )
            scale = budget.scale if client is self.client else TokenScale()
            try:
                answer = (await client.ask(ModelRequest(prompt, "compaction", scale=scale))).answer
            except TooLongError as error:
                refusals += 1
                if refusals >= MAX_REFUSED_SUMMARIES:
                    raise SummaryError(Say.compact_too_long, detail=error.detail) from None
                if not (error.window and error.window < window):  # Else the window was the cause.
                    shrunk = min(shrunk, prompt_tokens(prompt) / limit) * SHRINK_AFTER_REFUSAL
                continue
            text = self._kept_text(answer, int(length / budget.scale.rate), stage)
            digest = conversation.history.digests[stage.covers]
            await conversation.adopt(Summary(stage.covers, digest, text, focus=focus))
            begun = stage.begun
            splits_calls = stage.covers < end and budget.messages[stage.covers].role == "tool"
            is_roomy = conversation.budget(self.client.route).size <= budget.limit // 2
            if stage.covers >= end or (is_roomy and not splits_calls):
                return

    def _kept_text(self, answer: Answer, tokens: int, stage: Stage) -> str:
        if not (text := summary_text(answer)):
            raise SummaryError(Say.no_summary)
        if stage.is_clipped:
            self.audience.notice(Text(Say.clipped))
        kept = shorten_to_tokens(text, tokens)
        if kept != text or answer.finish == "length":
            self.audience.notice(Text(Say.summary_cut))
        return kept


def summary_parameters(route: Route) -> Json:
    """The chat's own parameters could cut a summary short. A small model can ramble, though."""
    parameters: Json = {} if route.is_byok_model else {"reasoning_effort": "low"}
    if route.window < SMALL_WINDOW:
        parameters["max_tokens"] = max(route.window // 16, SHORTEST_SUMMARY)
    return parameters
