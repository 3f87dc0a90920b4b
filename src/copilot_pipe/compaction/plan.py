"""Whether a summary would help, and which messages it should stand for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from copilot_pipe.compaction.gate import InfiniteSessionConfig
from copilot_pipe.core.errors import PipeError, TooLongError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message, last_question
from copilot_pipe.core.tokens import TokenScale, message_tokens, shorten_to_tokens, text_tokens

SUMMARY_HEADING = "The earlier part of this conversation was replaced by this summary:"
SHORTEST_SUMMARY = 150
LONGEST_SUMMARY = 4_000
LEAST_WORTH_SUMMARISING = 500
ROOMY_SHARE = 0.3  # A chat that fills only this share of its limit has many turns of room.
WORTHWHILE_SHARE = 0.625  # A summary that could wait must free this share of the threshold.
ALMOST_ALL = 0.95
URGENT_SHARE = 0.1  # One that cannot wait must free this share of the limit.
WHOLE_QUESTION_SHARE = 0.4  # A question is repeated whole if it fills no more of the limit.


@dataclass(frozen=True)
class Summary:
    covers: int  # The summary stands for this many of the chat's first messages.
    digest: str
    text: str
    notes: tuple[str, ...] = ()  # The user added these.
    focus: str = ""  # The user asked it to keep this.
    marker: str = ""  # The chat took the summary at this branch marker.

    @property
    def message(self) -> Message:
        notes = (f"The user adds: {note}" for note in self.notes)
        return Message("user", "\n\n".join([SUMMARY_HEADING, self.text, *notes]))


class Occasion(Enum):
    AFTER_REPLY = "after the reply"
    BEFORE_REQUEST = "before a request"
    OVERFLOW = "the chat does not fit"
    TOO_MANY_IMAGES = "its images do not fit"
    ASKED = "the user asked"


@dataclass(frozen=True)
class ContextBudget:
    """A chat against its model's window. The sizes are tokens as the provider counts them."""

    messages: Sequence[Message]
    summary: Summary | None
    overhead: int  # The overhead is our own estimate.
    scale: TokenScale
    limit: int
    window: int
    is_window_known: bool

    @property
    def start(self) -> int:
        return self.summary.covers if self.summary else 0

    def read_by_model(self, summary: Summary | None) -> list[Message]:
        """The messages, less those that the summary stands for."""
        if not summary:
            return list(self.messages)
        return [summary.message, *self._repeated(summary.covers), *self.messages[summary.covers :]]

    def _repeated(self, covers: int) -> list[Message]:
        """Questions that still wait for their answer stay beside the summary, whole if they can.

        The latest may only say "continue", so those before it stay too.
        """
        repeated: list[Message] = []
        size = 0
        for place in open_questions(self.messages):
            question, is_covered = self.messages[place], place < covers
            size += message_tokens(question)
            is_short = size * self.scale.rate <= self.limit // 10
            fits = self.scale.count(self.overhead + size) <= self.limit * WHOLE_QUESTION_SHARE
            if not (is_short or fits):
                text = shorten_to_tokens(question.text, self.limit // 10) if is_covered else ""
                return [Message("user", text), *repeated] if text else repeated
            if is_covered:
                repeated.insert(0, replace(question, images=()))
        return repeated

    def size_of(self, messages: Iterable[Message]) -> int:
        return self.scale.count(self.overhead + sum(map(message_tokens, messages)))

    @property
    def size(self) -> int:
        return self.size_of(self.read_by_model(self.summary))

    def size_after(self, end: int) -> int:
        """The size with the first `end` messages summarised, not counting the summary's text."""
        return self.size_of(self.read_by_model(Summary(end, "", "", self.notes)))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.summary.notes if self.summary else ()

    @property
    def summary_excess(self) -> int:
        """By how much the summary is too long, if it was made for a larger window."""
        size = text_tokens(self.summary.text) * self.scale.rate if self.summary else 0
        return max(int(size) - self.limit // 8, 0)

    def summary_length(self, end: int) -> int:
        """The tokens that a summary may have, so that it shrinks the chat, to half if it can."""
        left = self.size_after(end)
        spare = self.limit // 2 - left if left < self.limit // 2 else (self.window - left) // 2
        length = min(LONGEST_SUMMARY, self.limit // 8, spare, (self.size - left) // 2)
        return max(length, SHORTEST_SUMMARY)

    def unanswerable(self) -> bool:
        """Whether the last message is a question that does not fit even alone."""
        least = self.size_after(len(self.messages) - 1) + SHORTEST_SUMMARY
        return self.messages[-1].role == "user" and least > self.window


def open_questions(messages: Sequence[Message]) -> list[int]:
    """The places of the user's messages since the last reply that ended, the latest first."""
    places = []
    for place in reversed(range(len(messages))):
        if messages[place].role == "user":
            places.append(place)
        elif messages[place].role == "assistant" and not messages[place].calls:
            break
    return places


def overflow_occasion(budget: ContextBudget, error: TooLongError) -> Occasion:
    """A refusal of a request's images, by their number or their bytes, is not about tokens."""
    read = budget.read_by_model(budget.summary)
    image_bytes = sum(len(image) for message in read for image in message.images)
    is_by_number = image_bytes and error.measure == "images"
    is_by_bytes = error.measure == "bytes" and image_bytes > sum(
        len(message.text) for message in read
    )
    return Occasion.TOO_MANY_IMAGES if is_by_number or is_by_bytes else Occasion.OVERFLOW


def latest_calls(messages: Sequence[Message]) -> int:
    return next((n for n in reversed(range(len(messages))) if messages[n].calls), 0)


def end_for_images(budget: ContextBudget) -> int | None:
    """The earliest end that takes an image out. An unanswered question keeps its own."""
    messages = budget.messages
    ends = [last_question(messages)]
    if messages[-1].role == "tool":
        ends += [latest_calls(messages), len(messages)]
    return next((end for end in ends if any(m.images for m in messages[budget.start : end])), None)


def end_when_asked(budget: ContextBudget) -> int:
    """The questions at the chat's end have had no reply, and stay whole as far as they fit."""
    messages = budget.messages
    end = len(messages)
    room = budget.window - budget.size_of([Summary(0, "", "", budget.notes).message])
    while end > budget.start and messages[end - 1].role == "user":
        room -= round(message_tokens(messages[end - 1]) * budget.scale.rate)
        # An earlier question's images may be the very ones that the provider refuses.
        if room < 2 * SHORTEST_SUMMARY or (end < len(messages) and messages[end - 1].images):
            break
        end -= 1
    return end


def possible_ends(budget: ContextBudget, occasion: Occasion) -> list[int]:
    """Where a summary could end, earliest first. Nothing unread is summarised while it fits."""
    messages, last = budget.messages, len(budget.messages)
    if occasion is Occasion.ASKED:
        return [end_when_asked(budget)]
    question = last_question(messages)
    ends = [question]
    previous = last_question(messages[:question])
    if messages[-1].role == "user" and budget.size_after(previous) <= budget.limit * ROOMY_SHARE:
        ends.insert(0, previous)
    if messages[-1].role == "tool":
        calls = max(latest_calls(messages), question)
        ends.append(calls)
        fits = budget.size_after(calls) + budget.summary_length(calls) <= budget.limit
        if occasion is Occasion.OVERFLOW and (not fits or not frees(budget, calls)):
            ends.append(last)
    return ends


def frees(budget: ContextBudget, end: int) -> int:
    """The tokens that summarising up to there takes out; 0 if too few to be worth a request."""
    if end < budget.start:
        return 0
    new = sum(map(message_tokens, budget.messages[budget.start : end])) + budget.summary_excess
    freed = budget.size - budget.size_after(end)
    return freed if min(new, freed) >= LEAST_WORTH_SUMMARISING else 0


def plan_summary(
    budget: ContextBudget, gate: InfiniteSessionConfig, occasion: Occasion
) -> int | None:
    """How many messages a new summary should stand for; None if none is due or none would help."""
    if not budget.messages or (occasion is not Occasion.ASKED and budget.unanswerable()):
        return None
    if occasion is Occasion.TOO_MANY_IMAGES:
        return end_for_images(budget)
    needed = 1.0
    if occasion in (Occasion.AFTER_REPLY, Occasion.BEFORE_REQUEST):
        start_at = gate["background_compaction_threshold"]
        wait_at = gate["buffer_exhaustion_threshold"]
        threshold = start_at if occasion is Occasion.AFTER_REPLY else wait_at
        if budget.size < budget.limit * threshold:
            return None
        can_wait = (
            occasion is Occasion.AFTER_REPLY or budget.size < (budget.limit + budget.window) / 2
        )
        needed = budget.limit * (start_at * WORTHWHILE_SHARE if can_wait else URGENT_SHARE)
    ends = [end for end in possible_ends(budget, occasion) if frees(budget, end) >= needed]
    halving = (
        end for end in ends if budget.size_after(end) + budget.limit // 8 <= budget.limit // 2
    )
    return next(halving, ends[-1] if ends else None)


def overflow_advice(
    error: TooLongError, budget: ContextBudget, gate: InfiniteSessionConfig, occasion: Occasion
) -> PipeError | None:
    """What to tell the user if no summary could help. None if one could."""
    overhead = budget.size_of(())
    threshold = budget.limit * gate["background_compaction_threshold"]
    if (budget.is_window_known or error.window) and overhead > max(threshold, budget.size / 2):
        return error.with_advice(Say.tools_fill_window)
    if plan_summary(budget, gate, occasion) is not None:
        return None
    if overhead > ALMOST_ALL * budget.size:  # No shorter message would help.
        return error.with_advice(Say.tools_fill_window)
    if budget.notes and not budget.unanswerable():
        return error.with_advice(Say.too_long_notes, size=budget.size)
    is_reply = budget.messages[-1].role == "assistant"
    return error.with_advice(
        Say.too_long_reply if is_reply else Say.too_long_message, size=budget.size
    )
