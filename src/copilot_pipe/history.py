"""History: the visible chat as plain messages, and a digest of each of its prefixes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .errors import PipeError
from .request import ChatRequest, Json

IMAGE_TOKENS = 1_000
# Before 0.12 the page refuses every further message after an error in a reply without text.
BLANK_REPLY = "\u200b"
COMMAND = re.compile(r"[/／](?:(context|help|doctor)|(compact)(?:\s+(.*))?)", re.I | re.S)
ATTACHED_FILES = re.compile(r"<attached_files>.*?</attached_files>\s*", re.S)
IMAGE_URL = re.compile(r"data:(image/[\w.+-]+)[^,]*;base64,")


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Json


def call_arguments(arguments: object) -> Json:
    """Some tools take bare text, but a card and most providers need an object."""
    return arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}


@dataclass(frozen=True)
class Message:
    role: str  # user, assistant or tool
    text: str = ""
    images: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    # What the next turn will show of a message that the host added retrieved text to.
    shown_as: str | None = None

    @property
    def tokens(self) -> int:
        """A guess that errs on the large side."""
        size = len(self.text.encode()) + sum(len(str(call.arguments)) for call in self.calls)
        return size // 3 + IMAGE_TOKENS * len(self.images) + 4


@dataclass
class History:
    system: str = ""
    messages: list[Message] = field(default_factory=list)
    digests: list[str] = field(default_factory=lambda: [""])  # digests[n] covers messages[:n]

    def extend(self, messages: Iterable[Message]) -> None:
        for message in messages:
            text = message.text if message.shown_as is None else message.shown_as
            calls = [(call.name, call.arguments) for call in message.calls]
            facts = [self.digests[-1], message.role, text.strip(), message.images, calls]
            self.messages.append(message)
            self.digests.append(hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32])


def content_parts(content: object) -> tuple[str, tuple[str, ...]]:
    """Text and images. An image that is only an address stays text: we fetch nothing."""
    if not isinstance(content, list):
        return well_formed(str(content or "")), ()
    texts, images = [], []
    for part in (p if isinstance(p, dict) else {"text": str(p)} for p in content):
        image = part.get("image_url") or ""
        url = image.get("url", "") if isinstance(image, dict) else image
        if IMAGE_URL.match(url):
            images.append(url)
        elif text := part.get("text") or url:
            texts.append(text)
        elif part.get("type") not in ("text", "input_text", "output_text"):
            raise PipeError("bad_part", kind=part.get("type"))
    return well_formed("\n".join(texts)), tuple(images)


def well_formed(text: str) -> str:
    """A browser can send half of an emoji, which the runtime's JSON parser rejects."""
    return text.encode(errors="replace").decode()


def read_call(call: Json) -> Call:
    function = call.get("function") or {}
    given = function.get("arguments")
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
    except json.JSONDecodeError:
        arguments = given
    return Call(str(call.get("id")), str(function.get("name")), call_arguments(arguments))


def typed_text(request: ChatRequest, text: str) -> str:
    """The last message without what the host put around it for this turn alone."""
    typed: object = request.typed
    if not typed and request.metadata.get("sources"):
        typed = request.metadata.get("base_user_prompt")
    return typed if isinstance(typed, str) and typed and typed in text else text


def match_command(text: str) -> tuple[str, str] | None:
    found = COMMAND.fullmatch(ATTACHED_FILES.sub("", text).strip())
    return ((found[1] or found[2]).lower(), (found[3] or "").strip()) if found else None


def read_command(request: ChatRequest) -> tuple[str, str] | None:
    """The command and its argument, if the last thing that the user sent is one."""
    sent = [message.get("content") for message in request.messages if message["role"] == "user"]
    text = content_parts(sent[-1])[0] if sent else ""
    return None if request.task else match_command(typed_text(request, text))


def read_history(request: ChatRequest) -> History:
    raw = request.messages
    last_user = max((i for i, entry in enumerate(raw) if entry["role"] == "user"), default=-1)
    system: list[str] = []
    messages: list[Message] = []
    in_command = False
    for index, entry in enumerate(raw):
        role = str(entry["role"])
        text, images = content_parts(entry.get("content"))
        message = Message(role, text, images)
        if role in ("system", "developer"):
            system.append(text)
            continue
        if role == "user":
            typed = typed_text(request, text) if index == last_user else text
            in_command = not request.task and match_command(typed) is not None
            files = "".join(ATTACHED_FILES.findall(text)[-1:]).strip()
            message = replace(message, shown_as=files + ATTACHED_FILES.sub("", typed).strip())
        elif role == "tool":
            message = Message(role, text, call_id=str(entry.get("tool_call_id")))
        else:
            calls = tuple(map(read_call, entry.get("tool_calls") or ()))
            text = text.strip(BLANK_REPLY)
            message = Message("assistant", text, calls=calls)
        if not in_command and (text.strip() or images or message.calls or role == "tool"):
            messages.append(message)
    history = History("\n\n".join(system))
    history.extend(messages)
    return history
