"""Everything that the user sees of one message."""

from __future__ import annotations

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Sequence
from typing import Any, Literal

from copilot_pipe.core.chat_format import chat_call
from copilot_pipe.core.concurrency import TaskSet
from copilot_pipe.core.errors import PipeError, log
from copilot_pipe.core.json_values import Json, as_object, as_objects, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import redact
from copilot_pipe.core.messages import INTERRUPTED, Call, ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.chat_rows import (
    host_mark_interrupted,
    host_show_attachments,
    host_stored_reply,
    host_update_reply,
    result_item,
)
from copilot_pipe.openwebui.history import BLANK_REPLY
from copilot_pipe.openwebui.host import host_abilities
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.spend.usage import Usage, added_usage

HIDDEN_STATUS = {"description": "", "done": True, "hidden": True}
AFTER_STOP = TaskSet()  # work that must wait until the host has stored a stopped reply
PartKind = Literal[
    "content", "reasoning_content", "tool_calls", "item", "event", "attachments", "usage", "error"
]
Part = tuple[PartKind, Any]
EVENT_KINDS = ("event", "attachments")  # parts that go to the page beside the reply


class Reply:
    """The work writes here without waiting; `parts` hands it on as fast as the host reads."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.usage = Usage()
        self.secrets: list[str] = []
        self.show_thinking = True
        self.finish_reason = "stop"
        self.failure: PipeError | None = None
        self.texts: list[str] = []
        self.is_over = False
        self.open_dialogs = 0
        self.first_text_at: float | None = None
        self.files: dict[str, Json] = {}
        self.embeds: dict[str, str] = {}
        self.closing_texts: dict[str, str] = {}
        self._earlier: Json = {}  # the stored reply that this one continues
        self._shown = self._attachments()
        self._notices: list[str] = []
        self._busy = False
        self._needs_break = False
        # Where JSON is wanted, other text is held back: it may only announce a call.
        self._prose: list[str] | None = [] if request.wants_json else None
        self._open_cards: dict[str, Json] = {}

        self._pending: deque[Part] = deque()
        self._wake = asyncio.Event()
        self._emitting = TaskSet()

    async def take_over(self) -> None:
        """On Continue: keep the reply's usage and files, and take away what said that it
        had ended.
        """
        if not self.request.is_continuation:
            return
        self._earlier = await host_stored_reply(self.request)
        self.files = {str(file.get("url")): file for file in as_objects(self._earlier.get("files"))}
        self.embeds = {embed: embed for embed in self._earlier.get("embeds") or ()}
        self._shown = self._attachments()
        await host_update_reply(self.request, {"error": None})
        # Only now: an older host stores a status unlocked, and the update would overwrite it.
        self.event("status", HIDDEN_STATUS)
        if self._earlier.get("error"):  # the one event with which the page lets an error go
            cleared = {"id": self.request.metadata["message_id"], "error": None}
            self.event("chat:outlet", {"messages": [cleared]})
        self.show_thinking = False  # a block of it would split the text that is carried on

    def render(self, text: Text) -> str:
        return well_formed(redact(text.render(self.request.language), self.secrets))

    def text(self, text: str) -> None:
        if self._prose is not None:
            if self._prose or not text.lstrip().startswith(("{", "[")):
                self._prose += [text] if self._prose or text.strip() else []
                return
            self._prose = None
        self.settle()
        self.texts.append(f"\n\n{text}" if self._needs_break else text)
        self._put("content", self.texts[-1])
        self._needs_break = False
        self.first_text_at = self.first_text_at or time.monotonic()

    def say(self, text: Text) -> None:
        self.text(self.render(text))

    def hand_calls_to_caller(self, calls: Sequence[Call]) -> None:
        self.finish_reason = "tool_calls"
        self._put("tool_calls", [chat_call(call) | {"index": n} for n, call in enumerate(calls)])

    def thinking(self, text: str) -> None:
        if self.show_thinking:
            self._put("reasoning_content", text)

    def event(self, kind: str, data: Json) -> None:
        if self.request.emit and self.request.is_displayed:
            self._put("event", {"type": kind, "data": data})

    def show_attachments(self) -> None:
        """Show and store the files and embeds so far."""
        if self.request.is_displayed and (self.files or self.embeds):
            self._put("attachments", None)

    def _attachments(self) -> dict[str, list[Any]]:
        return {"files": list(self.files.values()), "embeds": list(self.embeds.values())}

    async def _emit(self, kind: PartKind, value: Any) -> None:
        if kind == "attachments":
            attachments = self._attachments()
            await host_show_attachments(self.request, attachments, self._shown)
            self._shown = attachments
        elif self.request.emit:
            await self.request.emit(value)

    def progress(self, text: Text) -> None:
        """A status that goes away when the wait is over."""
        self._busy = True
        self.event("status", {"description": self.render(text), "done": False})

    def downloading(self) -> None:
        self.progress(Text(Say.downloading))

    def settle(self) -> None:
        if self._busy:
            self._busy = False
            self.event("status", HIDDEN_STATUS)

    def notice(self, text: Text) -> None:
        """A status that stays. The host shows only the last, so they are joined at the end."""
        if (words := self.render(text)) not in self._notices:
            self._notices.append(words)

    def open_card(self, call: Call) -> None:
        if not self.request.is_displayed:
            self._needs_break = self.first_text_at is not None
            self._prose = self._prose and []
            return
        item = self._open_cards[call.id] = {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.arguments, ensure_ascii=False),
            "status": "completed",  # or the host would leave it out of the history
        }
        self._put("item", item)

    def attach(self, output: ToolOutput) -> None:
        """Show a result's images and widgets with the reply, where it has no card."""
        self.files |= {file["url"]: file for file in output.files}
        self.embeds |= {embed: embed for embed in output.embeds}

    def close_card(self, call_id: str, result: ToolOutput) -> None:
        if not (call := self._open_cards.pop(call_id, None)):
            return
        status = "failed" if result.failed else "completed"
        # The page marks a card by its call. An older host would show a second one instead.
        if result.failed and host_abilities().marks_failed_cards:
            self._put("item", {**call, "status": status})
        self._put("item", result_item(call["call_id"], result))

    def _put(self, kind: PartKind, value: object) -> None:
        self._pending.append((kind, value))
        self._wake.set()

    async def parts(self, work: Coroutine[Any, Any, None]) -> AsyncGenerator[Part, None]:
        """Run the work, and give what it writes. Closing this stops the work."""
        task = asyncio.create_task(self._complete(work))
        task.add_done_callback(lambda _: self._wake.set())
        try:
            while self._pending or not task.done():
                if not self._pending:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                kind, value = self._pending.popleft()
                if isinstance(value, str):  # text that arrived while the host was busy is joined
                    texts = [value]
                    while self._pending and self._pending[0][0] == kind:
                        texts.append(self._pending.popleft()[1])
                    value = "".join(texts)
                if kind in EVENT_KINDS:
                    # The host stores events. Stop must neither cut that off nor wait for it
                    # before it ends the work.
                    await asyncio.shield(self._emitting.add(self._emit(kind, value)))
                else:
                    yield kind, value
        finally:
            self.is_over = True
            if task.cancel():
                await asyncio.shield(self._report_stop(task))

    @property
    def unsent(self) -> list[Part]:
        """After Stop: what `parts` could no longer give."""
        return [part for part in self._pending if part[0] not in EVENT_KINDS]

    async def _report_stop(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        await self._emitting.finish()
        if self.usage.parts:
            await host_update_reply(self.request, {"usage": self._shown_usage()})
        if self._open_cards:
            AFTER_STOP.add(host_mark_interrupted(self.request))
        self.notice(Text(Say.stopped))
        self._conclude()
        for kind, value in self._pending:
            if kind in EVENT_KINDS:
                await self._emit(kind, value)

    async def _complete(self, work: Coroutine[Any, Any, None]) -> None:
        """The one boundary where exceptions become words. The host would lose the partial reply."""
        failure = None
        try:
            await work
        except PipeError as error:
            failure = error
        except OSError as error:
            failure = PipeError(Say.disk_failed, detail=error).with_status(500)
        except Exception as error:
            log.exception("The Copilot pipe failed")
            detail = f"{type(error).__name__}: {error}"
            failure = PipeError(Say.unexpected, detail=detail).with_status(500)
        self._conclude()
        if failure:
            self.failure = failure
            if self.request.is_displayed and host_abilities().blocks_after_bare_error:
                self._put("content", BLANK_REPLY)
                self.event("message", {"content": BLANK_REPLY})  # for after a reload
            words = self.render(failure.text)
            # The host reads `detail`; OpenAI's clients read `message`.
            self._put("error", {"detail": words, "message": words, **failure.labels})

    def _conclude(self) -> None:
        prose, self._prose = self._prose, None
        if prose:
            self.text("".join(prose))
        for call_id in list(self._open_cards):  # the host would run a call that has no result
            self.close_card(call_id, ToolOutput(INTERRUPTED, failed=True))
        for text in self.closing_texts.values():
            self.text(f"\n\n{text}")
        self.show_attachments()
        if self._notices:
            self._busy = False
            self.event("status", {"description": " ".join(self._notices), "done": True})
        self.settle()
        if self.usage.parts:
            self._put("usage", self._shown_usage())

    def _shown_usage(self) -> Json:
        ours = self.usage.for_host(displayed=self.request.is_displayed)
        return added_usage(as_object(self._earlier.get("usage")), ours)
