"""Everything that the user sees of one message."""

from __future__ import annotations

import asyncio
import json
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from copilot_pipe.core.advice import beyond_reach
from copilot_pipe.core.chat_format import chat_call
from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.core.json_values import Json, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import THINKING_TAGS, Secrets, as_markdown, fenced, without_blocks
from copilot_pipe.core.messages import Call, ToolOutput
from copilot_pipe.core.plain_text import with_quotes
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.output_items import (
    LIVE_OUTPUT,
    NOTICE_ITEM,
    Part,
    PartKind,
    interrupted_result,
    latest_lines,
    result_item,
    text_item,
)
from copilot_pipe.openwebui.request import ChatRequest

HIDDEN_STATUS = {"description": "", "done": True, "hidden": True}


class Reply:
    """The work writes here without waiting. `ReplyStream` hands the parts on to the host."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.pending: deque[Part] = deque()
        self.has_news, self.count = asyncio.Event(), 0  # The count is that of all parts so far.
        self.write_journal: Callable[[], Awaitable[None]] | None = None
        self.show_thinking = True
        # The host takes thinking out of the text only if the reply's first thinking came in tags.
        self.first_thinking: Literal["", "field", "tags"] = ""
        self.is_payer = True  # False means that the admin's key is known to be in use.
        self.finish_reason = "stop"
        self.texts: list[str] = []
        self.is_over = False
        self.open_dialogs = 0
        self.open_cards: dict[str, Json] = {}
        self.printed: dict[str, str] = {}  # Each card has its running command's output.
        self._live: Json = {}  # This item shows the latest lines.
        self.sources: list[Json] = []
        self.stored_files: dict[tuple[str, str], str] = {}  # A name and a digest lead to an id.
        self.first_text_at: float | None = None
        self.files: dict[str, Json] = {}
        self.embeds: dict[str, str] = {}
        self.closing_texts: dict[str, str] = {}
        self.secrets = Secrets()
        self._notices: list[str] = []
        self._last_kind = ""
        self._busy = False
        self._needs_break = False
        # Where JSON is wanted, other text is held back: it may only announce a call.
        self._prose: list[str] | None = [] if request.wants_json else None

    def put(self, kind: PartKind, value: object) -> None:
        self.pending.append((kind, value))
        self.count += 1
        self._last_kind = self._last_kind if kind == "event" else kind
        self.has_news.set()

    def render(self, text: Text) -> str:
        beyond = beyond_reach(is_admin=self.request.is_admin, is_payer=self.is_payer)
        return well_formed(self.secrets.redact(text.render(self.request.language, beyond)))

    def text(self, text: str) -> None:
        if self._prose is not None:
            if self._prose or not text.lstrip().startswith(("{", "[")):
                self._prose += [text] if self._prose or text.strip() else []
                return
            self._prose = None
        self.settle()
        if self._last_kind == "reasoning_content" and self.texts and self.request.is_displayed:
            text = text.removeprefix("\n")  # The host puts it back when it joins the two texts.
        self.texts.append(f"\n\n{text}" if self._needs_break else text)
        self.put("content", self.texts[-1])
        self._needs_break = False
        self.first_text_at = self.first_text_at or time.monotonic()

    def say(self, text: Text) -> None:
        self.text(self.render(text))

    def hand_calls_to_caller(self, calls: Sequence[Call]) -> None:
        self.finish_reason = "tool_calls"
        self.put("tool_calls", [chat_call(call) | {"index": n} for n, call in enumerate(calls)])

    def thinking(self, text: str) -> None:
        if self.show_thinking:
            self.first_thinking = self.first_thinking or "field"
            self.put("reasoning_content", text)

    async def as_shown(self, text: str) -> str:
        """Give an answer's text as the host will store it."""
        if self.first_thinking == "field":
            return text
        shown = await in_thread_if_large(len(text), lambda: without_blocks(text, *THINKING_TAGS))
        self.first_thinking = self.first_thinking if shown == text else "tags"
        return shown

    def event(self, kind: str, data: Json) -> None:
        if self.request.emit and self.request.is_displayed:
            self.put("event", {"type": kind, "data": data})

    def show_attachments(self) -> None:
        """Show and store the files and embeds so far."""
        if self.request.is_displayed and (self.files or self.embeds):
            self.put("attachments", None)

    def progress(self, text: Text) -> None:
        """Show a status that goes away when the wait is over."""
        self._busy = True
        self.event("status", {"description": self.render(text), "done": False})

    def downloading(self) -> None:
        self.progress(Text(Say.downloading))

    def settle(self) -> None:
        if self._busy:
            self._busy = False
            self.event("status", HIDDEN_STATUS)

    def notice(self, text: Text) -> None:
        """Say this where the reply ends, to the user alone."""
        if (words := with_quotes(self.render(text))) not in self._notices:
            self._notices.append(words)

    def aside(self, text: Text, replacing: str = "") -> str:
        """Show Markdown here and now, to the user alone. Give the id that replaces it later."""
        item = text_item(NOTICE_ITEM, self.render(text))
        self.put("item", item := item | {"id": replacing or item["id"]})
        return str(item["id"])

    def start_over(self) -> bool:
        """Forget the notices so far, unless the reply has shown something already."""
        if is_empty := not self._last_kind:
            self._notices.clear()
        return is_empty

    def open_card(self, call: Call) -> None:
        if not self.request.is_displayed:
            self._needs_break = self.first_text_at is not None
            self._prose = self._prose and []
            return
        item = self.open_cards[call.id] = {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": call.id,
            "name": call.name,
            "arguments": json.dumps(call.arguments, ensure_ascii=False),
            "status": "completed",  # Otherwise the host would leave the call out of the history.
        }
        self.put("item", item)

    def show_printed(self, call_id: str, printed: str) -> None:
        self.printed[call_id] = printed
        if lines := latest_lines(printed):
            item = text_item(LIVE_OUTPUT, fenced(lines, "text"))
            if item["content"] != self._live.get("content"):
                self._live = item | {"id": self._live.get("id", item["id"])}
                self.put("item", self._live)

    def attach(self, output: ToolOutput) -> None:
        """Show a result's images and widgets with the reply, where it has no card."""
        self.files |= {file["url"]: file for file in output.files}
        self.embeds |= {embed: embed for embed in output.embeds}

    def close_card(self, call_id: str, result: ToolOutput) -> None:
        if not (call := self.open_cards.pop(call_id, None)):
            return
        if result.failed:  # The page marks a card by its call.
            self.put("item", {**call, "status": "failed"})
        # The host cannot remove an item, so the next result takes the place of the latest lines.
        item, live, self._live = result_item(call["call_id"], result), self._live, {}
        self.put("item", item | {"id": live.get("id", item["id"])})

    def conclude(self, *, has_failed: bool) -> None:
        prose, self._prose = self._prose, None
        if prose:
            self.text("".join(prose))
        for call_id in list(self.open_cards):  # The host would run a call that has no result.
            self.close_card(call_id, interrupted_result(self.printed.get(call_id, "")))
        for text in self.closing_texts.values():
            self.text(f"\n\n{text}")
        self.show_attachments()
        if self._notices and self.request.is_displayed:
            self._show_notices(is_unfinished=has_failed or self.finish_reason == "length")
        self.settle()

    def show_stopped(self) -> None:
        self.conclude(has_failed=True)
        words = " ".join([*self._notices, self.render(Text(Say.stopped))])
        self.event("status", {"description": words, "done": True})

    def _show_notices(self, *, is_unfinished: bool) -> None:
        """Continue cannot remove an item, so one after unfinished text would split that text."""
        words, self._busy = " ".join(self._notices), False
        self.event("status", {"description": words, "done": True, "hidden": not is_unfinished})
        if is_unfinished:  # The status stands above the reply, and so can be out of view.
            return self.event("notification", {"type": "warning", "content": words})
        quote = "\n>\n".join(f"> {as_markdown(notice)}" for notice in self._notices)
        self.put("item", text_item(NOTICE_ITEM, quote))
