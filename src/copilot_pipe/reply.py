"""Reply: everything that the user sees of one message, as the host's chunks and events."""

from __future__ import annotations

import asyncio
import json
import re
import time
import uuid
from collections import deque
from collections.abc import AsyncGenerator, Coroutine, Iterable
from typing import Any

from .errors import PipeError, log
from .history import BLANK_REPLY, Call
from .host import host_env, host_is_at_least, host_save_usage
from .request import HOST_SUMMARY_TASK, ChatRequest, Json
from .texts import Text
from .usage import Usage

# With no index, the browser would put an item before the last one instead of after it.
AFTER_ALL_ITEMS = 1_000_000
SHORTEST_SECRET = 8  # stand-in keys such as "ollama" also occur as plain words


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that the text cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


class Reply:
    """The work writes here without waiting; `stream` or `whole` hands it to the host."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.usage = Usage()
        self.secrets: list[str] = []
        self.show_thinking = True
        self.finish_reason = "stop"
        self.open_dialogs = 0
        self.dialog_lock = asyncio.Lock()
        self.first_text_at: float | None = None
        self.files: dict[str, Json] = {}
        self.embeds: dict[str, str] = {}
        self.closing_texts: dict[str, str] = {}
        self._notices: list[str] = []
        self._busy = False
        self._needs_break = False
        self._open_cards: dict[str, Json] = {}
        self._card_ids: set[str] = set()
        self._pending: deque[tuple[str, Any]] = deque()
        self._wake = asyncio.Event()
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.body.get("model"),
        }

    def render(self, text: Text) -> str:
        return redact(text.render(self.request.language), self.secrets)

    def text(self, text: str) -> None:
        self.settle()
        self._put("content", f"\n\n{text}" if self._needs_break else text)
        self._needs_break = False
        self.first_text_at = self.first_text_at or time.monotonic()

    def thinking(self, text: str) -> None:
        if self.show_thinking:
            self._put("reasoning_content", text)

    def event(self, kind: str, data: Json) -> None:
        if self.request.emit and self.request.is_displayed:
            self._put("event", {"type": kind, "data": data})

    def progress(self, text: Text) -> None:
        """A status that goes away when the wait is over."""
        self._busy = True
        self.event("status", {"description": self.render(text), "done": False})

    def downloading(self) -> None:
        self.progress(Text("downloading"))

    def settle(self) -> None:
        if self._busy:
            self._busy = False
            self.event("status", {"description": "", "done": True, "hidden": True})

    def notice(self, text: Text) -> None:
        """A status that stays. The host shows only the last, so they are joined at the end."""
        self._notices.append(self.render(text))

    def open_card(self, call: Call) -> None:
        if not self.request.is_displayed:
            self._needs_break = self.first_text_at is not None
            return
        # Some providers use one id for every call, and the host would merge those cards.
        card = f"call_{uuid.uuid4().hex[:24]}" if call.id in self._card_ids else call.id
        self._card_ids.add(card)
        item = self._open_cards[call.id] = {
            "type": "function_call",
            "id": f"fc_{card}",
            "call_id": card,
            "name": call.name,
            "arguments": json.dumps(call.arguments, ensure_ascii=False),
            "status": "completed",  # or the host would leave it out of the history
        }
        self._put("item", item)

    def close_card(self, call_id: str, result: str, *, failed: bool) -> None:
        if not (call := self._open_cards.pop(call_id, None)):
            return
        status = "failed" if failed else "completed"
        # The page marks a card by its call. An older host would show a second one instead.
        if failed and host_is_at_least(0, 12):
            self._put("item", {**call, "status": status})
        item = {"type": "function_call_output", "id": f"fco_{call['call_id']}", "status": status}
        output = [{"type": "input_text", "text": result}]
        self._put("item", {**item, "call_id": call["call_id"], "output": output})

    async def stream(self, work: Coroutine[Any, Any, None]) -> AsyncGenerator[Json, None]:
        parts = self._parts(work)
        try:
            async for kind, value in parts:
                if kind == "item":
                    added = {"type": "response.output_item.added", "item": value}
                    yield {**added, "output_index": AFTER_ALL_ITEMS}
                elif kind == "error":
                    yield {"error": value}
                elif kind == "usage":
                    yield self._chunk([]) | {"usage": value}
                else:
                    yield self._chunk([{"index": 0, "delta": {kind: value}, "finish_reason": None}])
            if self.finish_reason != "stop":  # the host adds that one
                yield self._chunk([{"index": 0, "delta": {}, "finish_reason": self.finish_reason}])
        finally:
            await parts.aclose()

    async def whole(self, work: Coroutine[Any, Any, None]) -> Json:
        message: Json = {"role": "assistant", "content": ""}
        output: list[Json] = []
        result: Json = {}
        async for kind, value in self._parts(work):
            if kind in ("error", "usage"):
                result[kind] = value
            elif kind == "item":
                if earlier := next((item for item in output if item["id"] == value["id"]), None):
                    earlier.update(value)
                else:
                    output.append(value)
            else:
                message[kind] = message.get(kind, "") + value
                add_output_text(output, "message" if kind == "content" else "reasoning", value)
        if "error" in result and self.request.task == HOST_SUMMARY_TASK:
            # After a plain error the host would cut the chat to a crude excerpt. An answer that
            # it cannot read makes it report the failure and keep every message.
            return {**result, "choices": [None]}
        if "error" in result and not output:
            return result
        if self.request.is_displayed:
            result["output"] = output
        choice = {"index": 0, "message": message, "finish_reason": self.finish_reason}
        return {**self._head, "object": "chat.completion", "choices": [choice], **result}

    def _chunk(self, choices: list[Json]) -> Json:
        return {**self._head, "object": "chat.completion.chunk", "choices": choices}

    def _put(self, kind: str, value: object) -> None:
        self._pending.append((kind, value))
        self._wake.set()

    async def _parts(
        self, work: Coroutine[Any, Any, None]
    ) -> AsyncGenerator[tuple[str, Any], None]:
        task = asyncio.create_task(self._complete(work))
        task.add_done_callback(lambda _: self._wake.set())
        try:
            while self._pending or not task.done():
                if not self._pending:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                kind, value = self._pending.popleft()
                # Text that arrived while the host was busy goes out as one chunk.
                while isinstance(value, str) and self._pending and self._pending[0][0] == kind:
                    value += self._pending.popleft()[1]
                if kind == "event" and self.request.emit:
                    await self.request.emit(value)
                else:
                    yield kind, value
        finally:
            if task.cancel():
                await asyncio.shield(self._report_stop(task))

    async def _report_stop(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        if self.usage.parts:
            await host_save_usage(self.request, self.usage.for_host(displayed=True))
        self.notice(Text("stopped"))
        self._conclude()
        for kind, value in self._pending:
            if kind == "event" and self.request.emit:
                await self.request.emit(value)

    async def _complete(self, work: Coroutine[Any, Any, None]) -> None:
        """The one boundary where exceptions become words. The host would lose the partial reply."""
        failure = None
        try:
            await work
        except PipeError as error:
            failure = error.text
        except OSError as error:
            failure = Text("disk_failed", detail=error)
        except Exception as error:
            log.exception("The Copilot pipe failed")
            failure = Text("unexpected", detail=f"{type(error).__name__}: {error}")
        self._conclude()
        if failure:
            if self.request.is_displayed and host_env() and not host_is_at_least(0, 12):
                self._put("content", BLANK_REPLY)
                self.event("message", {"content": BLANK_REPLY})  # for after a reload
            words = self.render(failure)
            # The host reads `detail`; OpenAI's clients read `message`.
            self._put("error", {"detail": words, "message": words})

    def _conclude(self) -> None:
        for call_id in list(self._open_cards):  # the host would run a call that has no result
            self.close_card(call_id, "Error: interrupted before it finished.", failed=True)
        for text in self.closing_texts.values():
            self.text(f"\n\n{text}")
        if self.files:
            self.event("files", {"files": list(self.files.values())})
        if self.embeds:
            self.event("embeds", {"embeds": list(self.embeds.values())})
        if self._notices:
            self._busy = False
            self.event("status", {"description": " ".join(self._notices), "done": True})
        self.settle()
        if self.usage.parts:
            self._put("usage", self.usage.for_host(displayed=self.request.is_displayed))


def add_output_text(output: list[Json], kind: str, text: str) -> None:
    if not output or output[-1]["type"] != kind:
        item = {"type": kind, "id": uuid.uuid4().hex, "status": "completed", "role": "assistant"}
        output.append({**item, "content": [{"type": "output_text", "text": ""}]})
    output[-1]["content"][0]["text"] += text
