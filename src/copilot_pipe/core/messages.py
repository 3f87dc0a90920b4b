"""Messages, prompts and answers, in a form that belongs to no provider."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from copilot_pipe.core.json_values import Json, parse_json

IMAGE_URL = re.compile(r"data:(image/[\w.+-]{1,100})[^,]{0,200};base64,")
INTERRUPTED = "Error: interrupted before it finished."
UNANSWERED = (
    "The user has not answered, so the reply ended here. This was neither allowed nor refused."
)
CUT_OFF = "cut_off_after"  # A call that the token limit has cut has only this argument.
# A stored chat shows an approval only as this result of that tool, so neither may be reworded.
PLAN_TOOL, PLAN_APPROVED = "propose_plan", "The user approved the plan. Carry it out."


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True)
class Trace:
    """Reasoning and signatures that a model wants back. Only their `origin` may be sent them."""

    origin: str
    data: Json


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str = ""
    images: tuple[str, ...] = ()  # Images are data URLs.
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    trace: Trace | None = None
    shown_as: str | None = None  # The chat keeps this text, if that differs. See `as_stored`.
    failed: bool = False  # The call that this result answers was refused or raised an error.
    name: str = ""  # An API caller can say who speaks.


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json
    # A tool with a grammar takes bare text, which its calls hold as "input".
    grammar: Json | None = None
    strict: bool | None = None

    @cached_property
    def text(self) -> str:
        return f"{self.name}{self.description}{self.parameters}"


@dataclass(frozen=True)
class ToolOutput:
    text: str
    images: tuple[str, ...] = ()
    failed: bool = False
    files: Sequence[Json] = ()  # Files and embeds are for the user, in the host's form.
    embeds: Sequence[str] = ()
    is_waiting: bool = False  # The call has waited for a command that is still running.


@dataclass(frozen=True)
class Prompt:
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    parameters: Json = field(default_factory=dict)  # The names are OpenAI's.
    needs_tools: bool = False  # An API caller brought the tools, and cannot do without them.


@dataclass(frozen=True)
class Answer:
    message: Message
    finish: Literal["stop", "length", "content_filter"] = "stop"


# Several providers refuse a chat that ends with the assistant, or answer it from the start.
CONTINUE = Message(
    "user", "Continue your last reply from exactly where it stopped, without repeating it."
)


def last_question(messages: Sequence[Message]) -> int:
    """The place of the user's latest message, or 0."""
    return next((n for n in reversed(range(len(messages))) if messages[n].role == "user"), 0)


def split_image(url: str) -> tuple[str, str]:
    """A data URL's media type and base64 data."""
    head, _, data = url.partition(",")
    return head.removeprefix("data:").partition(";")[0], data


def call_arguments(given: object) -> Json:
    """Arguments as an object, also when they came as JSON text or as bare text."""
    parsed = parse_json(given) if isinstance(given, str) else given
    return parsed if isinstance(parsed, dict) else {"input": given} if given else {}


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:24]}"
