"""What the readers of all wire formats share: turning a reply's events into an answer."""

from __future__ import annotations

import itertools
import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from copilot_pipe.core.json_values import (
    Json,
    as_amount,
    as_count,
    as_object,
    as_text,
    dump_json,
    parse_json,
    well_formed,
)
from copilot_pipe.core.markup import THINKING_TAGS, without_opening_thought
from copilot_pipe.core.messages import (
    CUT_OFF,
    Answer,
    Call,
    Message,
    Trace,
    call_arguments,
    new_call_id,
)
from copilot_pipe.core.tokens import text_tokens
from copilot_pipe.core.usage import Tokens
from copilot_pipe.providers.refusals import Refusal
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import trace_origin
from copilot_pipe.providers.wires.order import AnswerPart

# Providers give these reasons for an early end.
AT_LIMIT = re.compile(r"length|max_(output_)?tokens|context_window", re.I)
FILTERED = re.compile(r"content_filter|refusal|sensitive|safety|recitation|guardrail", re.I)
BROKEN_OFF = re.compile(r"error|abort|insufficient|malformed|failed", re.I)
THINKING_TOKENS_PER_SECOND = 50  # The guess prices hidden thinking that is cut short.

Piece = tuple[Literal["text", "thinking"], str]


# https://github.com/vercel/ai/pull/12425
def openai_tokens(usage: Json, input_name: str, output_name: str) -> Tokens:
    """xAI and Gemini bill reasoning without counting it as output. Their total has it."""

    def count(name: str, within: str = "") -> int:
        return as_count(as_object(usage.get(f"{within}_details")).get(name) or usage.get(name))

    read, written = count(input_name), count(output_name)
    # Gateways to Anthropic keep its names, and some leave these counts out of the prompt's.
    hits, writes = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    total = count("total_tokens")
    if hits + writes > read or total >= read + written + hits + writes:
        read += hits + writes
    cached = count("cached_tokens", input_name) or count("prompt_cache_hit_tokens") or hits
    reasoning = count("reasoning_tokens", output_name)
    uncounted = reasoning if reasoning > written else 0
    if read and total:
        uncounted = max(total - read - written, 0)
    stored = count("cache_write_tokens", input_name) or writes
    return Tokens(read, written + uncounted, cached, reasoning or uncounted, stored)


@dataclass
class CallDraft:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    characters: int = 0

    def add(self, arguments: object) -> None:
        """A piece of JSON text or, from some providers, the object itself."""
        if arguments:
            self.arguments.append(as_text(arguments) or json.dumps(arguments))
            self.characters += len(self.arguments[-1])


class StreamReader(ABC):
    """One reply. A subclass reads its format's events, and calls `say`, `think` and the like."""

    json_lines: ClassVar[bool] = False
    has_end_mark: ClassVar[bool] = False  # Only one format defines `[DONE]`.

    def __init__(self, route: Route) -> None:
        self.route = route
        self.tokens = Tokens()
        self.reported_usd: float | None = None
        self.reported_credits: float | None = None
        self.served_as = ""  # The model that the reply names.
        self.output_estimate = 0  # The unit is tokens.
        self.is_complete = False
        self.finish: Literal["stop", "length", "content_filter"] = "stop"
        self.failure: Refusal | None = None  # Raising waits for the usage that follows.
        self.texts: list[str] = []
        self.drafts: list[CallDraft] = []
        self.hidden_steps = 0  # A step is work without text, such as encrypted reasoning.
        self.parts: list[AnswerPart] = []
        self.thinking_since: float | None = None  # While it is set, a keep-alive is progress.
        self.opens_in_thought = route.profile.opens_in_thought  # The reply can show otherwise.
        self._lead: list[str] | None = [] if self.opens_in_thought else None
        self._break = ""  # The break comes before the next text.
        self._said = 0
        self._pieces: list[Piece] = []

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Take in one event of a stream, or a whole reply."""

    @abstractmethod
    def trace(self) -> Json:
        """What the model wants back with this answer."""

    def read(self, events: Iterable[Json | None]) -> None:
        for event in events:
            if event is None:
                self.is_complete |= self.has_end_mark
                continue
            # OpenRouter follows an answer that reached its limit with an error that only says so.
            is_over = self.finish == "length"
            self._read_cost(event)
            self.read_event(event)  # Reading comes first, as usage can stand beside an error.
            is_error = event.get("error") or "error" in (event.get("type"), event.get("object"))
            if is_error and not is_over:
                raise Refusal.in_reply(event.get("error") or event)
        if self._lead and self.is_complete and self.finish != "length":  # No thought came.
            lead, self._lead, self.opens_in_thought = self._lead, None, False
            self.say("".join(lead))

    def _read_cost(self, event: Json) -> None:
        """Copilot's credits, the dollars of OpenRouter and LiteLLM, and the model to price."""
        whole = as_object(event.get("response") or event.get("message")) | event
        self.served_as = self.served_as or well_formed(as_text(whole.get("model"))[:200])
        if (
            nano := as_amount(as_object(whole.get("copilot_usage")).get("total_nano_aiu"))
        ) is not None:
            self.reported_credits = nano / 1e9
        usage = as_object(whole.get("usage"))
        if (usd := as_amount(usage.get("cost"))) is not None:
            # On a key of one's own at OpenRouter, its cost is only the fee.
            # https://github.com/tailcallhq/forgecode/issues/1641
            upstream = as_object(usage.get("cost_details")).get("upstream_inference_cost")
            self.reported_usd = usd + ((usage.get("is_byok") and as_amount(upstream)) or 0)

    @property
    def characters(self) -> int:
        """Of the text, the thinking and the calls so far."""
        return self._said + sum(draft.characters for draft in self.drafts)

    def take_pieces(self) -> list[Piece]:
        """The text and thinking that were read since the last call, with each run joined."""
        runs, self._pieces = itertools.groupby(self._pieces, lambda piece: piece[0]), []
        pieces = [(kind, well_formed("".join(text for _, text in run))) for kind, run in runs]
        self._said += sum(len(text) for _, text in pieces)
        tokens = sum(max(text_tokens(text), 1) for _, text in pieces)
        if since := self.thinking_since:
            self.thinking_since = time.monotonic()
            tokens = max(tokens, int((self.thinking_since - since) * THINKING_TOKENS_PER_SECOND))
            self.hidden_steps += 1
        self.output_estimate += tokens
        return pieces

    def answer(self, used_ids: Collection[str]) -> Answer:
        calls: dict[str, Call] = {}
        for draft in self.drafts if self.finish != "content_filter" else ():
            is_usable = draft.id and draft.id not in used_ids and draft.id not in calls
            call_id = well_formed(draft.id[:200]) if is_usable else new_call_id()
            arguments = call_arguments(written := "".join(draft.arguments))
            is_last = self.finish == "length" and draft is self.drafts[-1]
            if is_last and not isinstance(parse_json(written), dict):
                arguments = {CUT_OFF: written[:200]}
            strict = parse_json(dump_json(arguments)) or {}
            calls[call_id] = Call(call_id, well_formed(draft.name) or "unnamed", strict)
        trace = Trace(trace_origin(self.route), data) if (data := self.trace()) else None
        text = well_formed("".join(self.texts))
        self.opens_in_thought |= without_opening_thought(text) != text
        message = Message("assistant", text, calls=tuple(calls.values()), trace=trace)
        return Answer(message, self.finish)

    def say(self, text: object) -> None:
        if not (text and isinstance(text, str)):
            return
        if self._lead is not None:
            thought, closing, rest = text.partition(THINKING_TAGS[1])
            self._lead.append(thought)
            self._pieces.append(("thinking", thought.removeprefix(THINKING_TAGS[0])))
            self._lead = None if closing else self._lead
            return self.say(rest.lstrip())
        self.texts.append(self._break + text)
        self._pieces.append(("text", self.texts[-1]))
        self._break = ""

    def think(self, text: object) -> None:
        if text and isinstance(text, str):
            self._pieces.append(("thinking", text))
            self._lead = self._lead or None  # This server sets thinking apart by itself.
            self._break = self._break[:1]  # The host too joins texts around thinking with one.

    def add_call(self, call_id: object, name: object, arguments: object) -> CallDraft:
        draft = CallDraft(as_text(call_id), as_text(name))
        draft.add(arguments)
        self.drafts.append(draft)
        self.parts.append(AnswerPart("call"))
        return draft

    def end_text(self) -> None:
        """The next text is a new message or block, and must not run on."""
        self._break = self._break or ("\n\n" if self.texts else "")

    def end(self, reason: object) -> None:
        self.is_complete, words = True, as_text(reason)
        if AT_LIMIT.search(words):
            self.finish = "length"
        elif FILTERED.search(words):
            self.finish = "content_filter"
        elif BROKEN_OFF.search(words):
            self.failure = Refusal(502, words)


def without_blanks(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
