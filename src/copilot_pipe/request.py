"""Request: one call from the host, and what can be told from it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .errors import PipeError

Json = dict[str, Any]
HostCallback = Callable[[Json], Awaitable[Any]]
MAX_MESSAGES = 20_000
HOST_SUMMARY_TASK = "context_compaction"


@dataclass(frozen=True, repr=False)
class ChatRequest:
    body: Json
    user: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    tools: dict[str, Json] = field(default_factory=dict)
    files: list[Json] = field(default_factory=list)
    task: str | None = None
    http: Any = None
    emit: HostCallback | None = None
    call: HostCallback | None = None

    @property
    def model_id(self) -> str:
        """The id without the function's, which ends at the first dot."""
        return str(self.body.get("model", "")).split(".", 1)[-1]

    @cached_property
    def messages(self) -> list[Json]:
        messages = self.body.get("messages") or []
        if not isinstance(messages, list) or not all(
            isinstance(m, dict) and "role" in m for m in messages
        ):
            raise PipeError("bad_messages")
        if len(messages) > MAX_MESSAGES:
            raise PipeError("too_many_messages", limit=MAX_MESSAGES)
        return messages

    @property
    def typed(self) -> str:
        """The user's latest message as the chat shows it, where the host tells us."""
        content = (self.metadata.get("user_message") or {}).get("content")
        return content if isinstance(content, str) else ""

    @property
    def user_id(self) -> str:
        return str(self.user.get("id") or "anonymous")

    @property
    def is_admin(self) -> bool:
        return self.user.get("role") == "admin"

    @property
    def chat_id(self) -> str:
        return str(self.metadata.get("chat_id") or "")

    @property
    def is_saved(self) -> bool:
        return bool(self.chat_id) and not self.chat_id.startswith(
            ("temporary:", "local:", "channel:")
        )

    @property
    def is_displayed(self) -> bool:
        """Whether the host builds a chat message from our reply. API clients get it raw."""
        return bool(
            self.chat_id
            and self.metadata.get("message_id")
            and not self.task
            and not self.chat_id.startswith("channel:")
        )

    @property
    def has_browser(self) -> bool:
        socket = str(self.metadata.get("session_id") or "")
        attached = bool(self.call and socket) and not socket.startswith("automation:")
        return attached and self.is_displayed

    @property
    def is_unasked_summary(self) -> bool:
        """The host's own compaction, unless the user started it with the host's command."""
        asked = self.http is not None and self.http.url.path.endswith("/compact")
        return self.task == HOST_SUMMARY_TASK and not asked

    @property
    def params(self) -> Json:
        return self.metadata.get("params") or {}

    @property
    def language(self) -> str:
        profile = (self.user.get("settings") or {}).get("ui") or {}
        return str(
            (self.metadata.get("variables") or {}).get("{{USER_LANGUAGE}}")
            or (self.http.headers.get("accept-language") if self.http else None)
            or profile.get("language")
            or "en"
        )
