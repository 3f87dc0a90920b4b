"""What one agent has said and read, the summary that stands for its start, and its size."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field, replace

from pydantic import BaseModel

from copilot_pipe.compaction.clearing import ClearingRecord, with_stubs
from copilot_pipe.compaction.plan import ContextBudget, Occasion, Summary, overflow_occasion
from copilot_pipe.compaction.store import save_summary
from copilot_pipe.config.parsing import SMALLEST_WINDOW
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import TooLongError
from copilot_pipe.core.messages import Prompt
from copilot_pipe.core.tokens import TokenScale, prompt_tokens
from copilot_pipe.providers.routes import Route

SHARE_OF_REFUSED = 0.8
REFUSAL_SECONDS = 86_400  # Its cause may have been a passing one, such as too many tools.
# A size further from ours is that of something else, such as the prompt and the answer together.
PLAUSIBLE_RATIOS = (0.6, 1.7)
MISSES_WITHOUT_CACHE = 3


class ChatMeasure(BaseModel):
    """What the chat's latest request to one model taught about its size."""

    overhead: int = 0
    estimated: int = 0
    reported: int = 0
    refused: int = 0  # The smallest size that was too long, where no window was named.
    refused_at: float = 0
    cache_hits: int = 0  # Both count requests.
    cache_misses: int = 0

    @property
    def may_have_cache(self) -> bool:
        """A chat's first request misses any cache, so one miss proves nothing."""
        return self.cache_hits > 0 or self.cache_misses < MISSES_WITHOUT_CACHE


@dataclass(repr=False)
class Conversation:
    """The chat's, or a sub-agent's. A sub-agent's has no store, and ends with its task."""

    history: Branch
    store: ChatStore | None = None
    summary: Summary | None = None
    measure: ChatMeasure = field(default_factory=ChatMeasure)
    cleared: int = 0  # The old results among this many first messages are stubs to the model.
    can_recall: bool = False  # Nothing is cleared that the model could not get back.

    @property
    def scale(self) -> TokenScale:
        return TokenScale(self.measure.estimated, self.measure.reported)

    def budget(self, route: Route) -> ContextBudget:
        limit, window, measure = route.limit, route.window, self.measure
        if time.time() - measure.refused_at < REFUSAL_SECONDS and measure.refused <= window:
            window = max(measure.refused - 1, SMALLEST_WINDOW)
            limit = min(limit, int(window * SHARE_OF_REFUSED))
        is_known = bool(route.profile.window)
        return ContextBudget(
            with_stubs(self.history.messages, self.cleared if self.can_recall else 0),
            self.summary,
            measure.overhead,
            self.scale,
            limit,
            window,
            is_known,
        )

    def note_size(self, scale: TokenScale) -> None:
        self.measure.estimated, self.measure.reported = scale.estimated, scale.reported

    def note_cache(self, *, was_hit: bool) -> None:
        self.measure.cache_hits += was_hit
        self.measure.cache_misses += not was_hit

    def note_overflow(self, error: TooLongError, prompt: Prompt, route: Route) -> Occasion:
        """Learn what a refusal tells of the size, and say what kind of summary it calls for."""
        estimate, (lowest, highest) = prompt_tokens(prompt), PLAUSIBLE_RATIOS
        if error.size and lowest < error.size / max(self.scale.count(estimate), 1) < highest:
            self.note_size(TokenScale(estimate, error.size))
        occasion = overflow_occasion(self.budget(route), error)
        # Where the provider names no window, its refusal is the best evidence of one.
        if occasion is Occasion.OVERFLOW and not error.window and route.is_byok_model:
            self.measure.refused, self.measure.refused_at = self.budget(route).size, time.time()
        return occasion

    async def clear(self, end: int, *, is_asked: bool) -> None:
        """The record lets every worker, and every later message, send the same bytes."""
        self.cleared, marker = max(self.cleared, end), self.history.summary_marks().markers[-1]
        if self.store:
            record = ClearingRecord(end=self.cleared, marker=marker, is_asked=is_asked)
            name = f"cleared-{self.history.digests[-1]}"
            await asyncio.shield(in_thread(self.store.write, name, record))

    async def adopt(self, summary: Summary) -> None:
        marks = self.history.summary_marks()
        self.summary = replace(summary, notes=marks.notes, marker=marks.markers[-1])
        if self.store:
            await asyncio.shield(in_thread(save_summary, self.store, self.summary))
