"""One call from the host, and what can be told from it."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from copilot_pipe.core.chat_format import read_system
from copilot_pipe.core.errors import RequestError
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.core.languages.english import Say

HostCallback = Callable[[Json], Awaitable[Any]]
MAX_MESSAGES = 20_000
MAX_MESSAGE_CHARACTERS = 8_000_000
HOST_SUMMARY_TASK = "context_compaction"
WAKING_JOB = "copilot_job"  # Only the pipe's own request has this in its state.


def attachment_names(entries: Iterable[Json]) -> dict[str, str]:
    """Give the names by id. The browser wrote these entries, so only the id may find a file."""
    files = (as_object(entry.get("file")) | entry for entry in entries)
    return {
        str(file["id"]): str(file.get("name") or file.get("filename") or file["id"])
        for file in files
        if file.get("id") and (file.get("type", "file") in ("file", "image") or is_inline(file))
    }


def is_inline(entry: Json) -> bool:
    """In a temporary chat the browser uploads nothing, and sends the text that it extracted."""
    return entry.get("type") == "text" and bool(entry.get("id") and as_text(entry.get("content")))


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
    received_at: float = field(default_factory=time.monotonic)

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
            raise RequestError(Say.bad_messages)
        if len(messages) > MAX_MESSAGES:
            raise RequestError(Say.too_many_messages, limit=MAX_MESSAGES)
        for number, content in enumerate((message.get("content") for message in messages), 1):
            texts = [content, *(part.get("text") for part in as_objects(content))]
            if sum(len(as_text(text)) for text in texts) > MAX_MESSAGE_CHARACTERS:
                raise RequestError(
                    Say.message_too_large, number=number, limit=MAX_MESSAGE_CHARACTERS
                )
        return messages

    @property
    def system(self) -> str:
        return read_system(self.messages)

    @property
    def question(self) -> Json:
        """The user's latest message as the page holds it, where the host tells us."""
        return as_object(self.metadata.get("user_message"))

    @property
    def attachments(self) -> dict[str, str]:
        return attachment_names([*self.files, *as_objects(self.question.get("files"))])

    @property
    def question_id(self) -> str:
        return as_text(self.metadata.get("user_message_id"))

    @property
    def entry(self) -> str:
        """The menu entry that the message was sent to. It is blank on the host's task model."""
        model = as_text(self.body.get("model"))
        if not self.task:
            return as_text(self.metadata.get("model_id")) or model
        chosen = as_text(as_object(self.metadata.get("model")).get("id"))
        entry = as_text(as_object(self.metadata.get("task_body")).get("model")) or chosen
        return entry if entry == model or (entry == chosen and self.is_for_chosen_model) else ""

    @property
    def typed(self) -> str:
        """The user's latest message as the chat shows it, where the host tells us."""
        return as_text(self.question.get("content"))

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
        is_in_chat = bool(self.chat_id) and not self.chat_id.startswith("channel:")
        return is_in_chat and bool(self.metadata.get("message_id")) and not self.task

    @property
    def is_continuation(self) -> bool:
        return self.is_displayed and bool(self.metadata.get("assistant_message_id"))

    @property
    def waking_job(self) -> str:
        """The job whose end has sent this message. It is blank if the user has."""
        return as_text(getattr(getattr(self.http, "state", None), WAKING_JOB, ""))

    @property
    def task_branch(self) -> list[Json]:
        """The messages of the chat that a task is about."""
        form = as_object(self.metadata.get("task_body"))
        return as_objects(form.get("branch") or form.get("messages"))

    @property
    def is_api_call(self) -> bool:
        """Whether a program reads our reply just as we give it."""
        return not self.chat_id and not self.task

    @property
    def wants_json(self) -> bool:
        """Whether a program will parse the text of a reply in which the agent may use its tools."""
        wanted = as_object(self.body.get("response_format")).get("type")
        is_agents = self.is_api_call and not self.caller_tools
        return is_agents and wanted in ("json_object", "json_schema")

    @property
    def caller_tools(self) -> list[Json]:
        """Tools that the caller runs itself. When it names any, the host adds none."""
        return [] if self.tools or self.is_displayed else as_objects(self.body.get("tools"))

    @property
    def model_metadata(self) -> Json:
        """The settings in the host of the model that the chat has chosen."""
        return as_object(as_object(as_object(self.metadata.get("model")).get("info")).get("meta"))

    @property
    def is_for_chosen_model(self) -> bool:
        """Side by side, the host describes the first model to every reply."""
        model = as_object(self.metadata.get("model"))
        base = as_object(model.get("info")).get("base_model_id")
        return self.body.get("model") in (model.get("id"), base)

    @property
    def has_browser(self) -> bool:
        socket = str(self.metadata.get("session_id") or "")
        attached = bool(self.call and socket) and not socket.startswith("automation:")
        return attached and self.is_displayed

    @property
    def is_unasked_summary(self) -> bool:
        """Whether this is the host's own compaction, and the user did not ask for it."""
        asked = self.http is not None and self.http.url.path.endswith("/compact")
        return self.task == HOST_SUMMARY_TASK and not asked

    @property
    def params(self) -> Json:
        return self.metadata.get("params") or {}

    @property
    def language(self) -> str:
        on_page = as_object(self.metadata.get("variables")).get("{{USER_LANGUAGE}}")
        of_browser = self.http.headers.get("accept-language") if self.http else None
        in_profile = as_object(as_object(self.user.get("settings")).get("ui")).get("language")
        return str(on_page or of_browser or in_profile or "en")
