"""Running a reply's work, and giving what it writes to the host however it ends."""

from __future__ import annotations

import asyncio
import contextlib
import traceback
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import Any

from copilot_pipe.core.concurrency import TaskSet, cancel_all, finish_despite_stop
from copilot_pipe.core.errors import PipeError, ServerError, log
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.plain_text import with_quotes
from copilot_pipe.core.usage import Usage
from copilot_pipe.openwebui.chat_rows import HostChats
from copilot_pipe.openwebui.history import ANSWER_FOLLOWS
from copilot_pipe.openwebui.journal import Journal
from copilot_pipe.openwebui.later import HostLater, place_of_reply
from copilot_pipe.openwebui.output_items import Part, PartKind, as_interrupted, joined
from copilot_pipe.openwebui.reply import HIDDEN_STATUS, Reply

EVENT_KINDS = ("event", "attachments")  # These parts go beside the reply.
Work = Coroutine[Any, Any, None]
STORING_POLLS = 50
UNSAVED_STOP_SECONDS = 0.5  # By then the host has told the page its own view of a stopped reply.


class ReplyStream:
    def __init__(self, reply: Reply, chats: HostChats, background: TaskSet) -> None:
        self.reply, self.request = reply, reply.request
        self.failure: PipeError | None = None
        self.usage, self._chats, self._background = Usage(), chats, background
        self._earlier: Json = {}  # The stored reply that this one continues.
        self._shown = self._attachments()
        self._from_tools: dict[str, list[Any]] = {}  # The host's tools attached these themselves.
        self._sent: list[Part] = []
        self._emitting = TaskSet()

    async def take_over(self) -> None:
        """On Continue, keep the reply's usage and files, and remove what said that it had ended."""
        if not self.request.is_continuation:
            return
        reply = self.reply
        self._earlier = earlier = await self._chats.stored_reply(self.request)
        reply.files = {str(file.get("url")): file for file in as_objects(earlier.get("files"))}
        reply.embeds = {embed: embed for embed in earlier.get("embeds") or ()}
        self._shown, self.usage.earlier = self._attachments(), as_object(earlier.get("usage"))
        # https://github.com/open-webui/open-webui/issues/26892
        await self._chats.update_reply(self.request, {"error": None, "done": False})
        reply.event("status", HIDDEN_STATUS)
        if earlier.get("error") or not self.request.is_saved:
            # Only this event makes the page clear an error.
            cleared = {"id": self.request.metadata["message_id"], "error": None}
            reply.event("chat:outlet", {"messages": [cleared]})
        if thoughts := [
            o for o in as_objects(earlier.get("output")) if o.get("type") == "reasoning"
        ]:
            is_field = as_object(thoughts[0].get("attributes")).get("type") == "reasoning_content"
            reply.first_thinking = "field" if is_field else "tags"
        reply.show_thinking = False  # A block of it would split the text that is carried on.
        if any(
            as_text(m.get("content")).endswith(ANSWER_FOLLOWS) for m in self.request.messages[-1:]
        ):
            reply.text("\n\n")  # The host has trimmed the command's answer, and would glue ours on.

    @contextlib.asynccontextmanager
    async def journaled(self, state_dir: Path, later: HostLater) -> AsyncIterator[None]:
        if not (self.request.is_saved and self.request.is_displayed):
            yield
            return
        reply = self.reply
        journal = Journal(state_dir, place_of_reply(self.request), self._shown_so_far)
        reply.write_journal = journal.write
        following = asyncio.create_task(journal.follow(lambda: reply.count))
        try:
            yield
        finally:
            await finish_despite_stop(cancel_all([following]))
            self._background.add(journal.close(later, is_cut=reply.is_over))

    async def parts(self, work: Work) -> AsyncGenerator[Part, None]:
        """Run the work, and give what it writes. Closing this stops the work."""
        pending, has_news = self.reply.pending, self.reply.has_news
        task = asyncio.create_task(self._complete(work))
        task.add_done_callback(lambda _: has_news.set())
        try:
            while pending or not task.done():
                if not pending:
                    has_news.clear()
                    await has_news.wait()
                    continue
                kind, value = pending.popleft()
                if isinstance(value, str):  # Text that arrived while the host was busy is joined.
                    texts = [value]
                    while pending and pending[0][0] == kind:
                        texts.append(pending.popleft()[1])
                    value = "".join(texts)
                if kind in EVENT_KINDS:
                    # The host stores events. Stop must neither cut that off nor wait for it
                    # before it ends the work.
                    await asyncio.shield(self._emitting.add(self._emit(kind, value)))
                else:
                    self._remember(kind, value)
                    yield kind, value
        finally:
            self.reply.is_over = True
            if task.cancel():
                await asyncio.shield(self._report_stop(task))

    async def all_parts(self, work: Work) -> list[Part]:
        """Run a reply that does not stream."""
        try:
            return [part async for part in self.parts(work)]
        except asyncio.CancelledError:  # The host would keep none of a stopped one.
            unsent = [part for part in self.reply.pending if part[0] not in EVENT_KINDS]
            if self.request.is_displayed and (output := joined([*self._sent, *unsent])[2]):
                await self._show_output([*as_objects(self._earlier.get("output")), *output])
            raise

    async def _complete(self, work: Work) -> None:
        """Turn an exception into an error part, because the host would lose the partial reply."""
        try:
            await work
        except PipeError as error:
            self.failure = error
        except OSError as error:
            self.failure = ServerError(Say.disk_failed, detail=error)
        except Exception as error:
            log.error(
                "The Copilot pipe failed. %s", self.reply.secrets.redact(traceback.format_exc())
            )
            detail = f"{type(error).__name__}: {error}"
            self.failure = ServerError(Say.unexpected, detail=detail)
        self.reply.conclude(has_failed=bool(self.failure))
        if self.usage.parts:
            self.reply.put("usage", self._shown_usage())
        if self.failure:
            words = with_quotes(self.reply.render(self.failure.text))  # An error is not Markdown.
            # The host reads `detail`; OpenAI's clients read `message`.
            self.reply.put("error", {"detail": words, "message": words, **self.failure.labels})

    async def _report_stop(self, task: asyncio.Task[None]) -> None:
        await asyncio.wait([task])
        await self._emitting.finish()
        if self.usage.parts and self.request.is_displayed:
            usage = {"usage": self._shown_usage()}
            await self._chats.update_reply(self.request, usage)
            await self._chats.emit_unstored(self.request, "chat:completion", usage)
        if self.reply.open_cards:
            self._background.add(self._mark_interrupted(self._shown_so_far()))
        self.reply.show_stopped()
        for kind, value in self.reply.pending:
            if kind in EVENT_KINDS:
                await self._emit(kind, value)

    def _remember(self, kind: PartKind, value: Any) -> None:
        last_kind, last = self._sent[-1] if self._sent else ("", {})
        if kind == last_kind == "item" and last["id"] == value["id"]:
            self._sent.pop()
        self._sent.append((kind, value))

    def _shown_so_far(self) -> Callable[[], list[Json]]:
        """Give a function that joins the reply as it is now, as if it were cut off here."""
        parts = [*self._sent, *(part for part in self.reply.pending if part[0] not in EVENT_KINDS)]
        earlier, printed = as_objects(self._earlier.get("output")), dict(self.reply.printed)
        return lambda: as_interrupted([*earlier, *joined(parts)[2]], printed)

    async def _mark_interrupted(self, shown: Callable[[], list[Json]]) -> None:
        """After Stop the host shows a running call as a success, and drops it from the history."""
        if not self.request.is_saved and not self.request.is_continuation:
            await asyncio.sleep(UNSAVED_STOP_SECONDS)
            return await self._show_output(shown())
        for _ in range(STORING_POLLS):
            await asyncio.sleep(0.1)
            if (stored := await self._chats.stored_reply(self.request)).get("done"):
                items = as_objects(stored.get("output"))
                return await self._show_output(as_interrupted(items, self.reply.printed))

    async def _show_output(self, output: list[Json]) -> None:
        await self._chats.update_reply(self.request, {"output": output, "done": True})
        await self._chats.emit_unstored(self.request, "chat:completion", {"output": output})

    async def _emit(self, kind: PartKind, value: Any) -> None:
        if kind == "attachments":
            await self._show_attachments()
        elif kind == "event" and self.request.emit:
            await self.request.emit(value)

    async def _show_attachments(self) -> None:
        """The page replaces a reply's list with each event, while the host would store them all."""
        request, shown, self._shown = self.request, self._shown, self._attachments()
        stored = await self._chats.stored_reply(request)
        for kind, ours in self._shown.items():
            theirs = [item for item in stored.get(kind) or () if item not in shown[kind] + ours]
            if ours != shown[kind] or (ours and theirs != self._from_tools.get(kind, [])):
                self._from_tools[kind], items = theirs, theirs + ours
                await self._chats.update_reply(request, {kind: items})
                page_adds = kind == "files" and request.chat_id.startswith("temporary:")
                sent = [item for item in items if not (page_adds and item in shown[kind])]
                await self._chats.emit_unstored(request, kind, {kind: sent})

    def _attachments(self) -> dict[str, list[Any]]:
        return {"files": [*self.reply.files.values()], "embeds": [*self.reply.embeds.values()]}

    def _shown_usage(self) -> Json:
        return self.usage.for_host(displayed=self.request.is_displayed)
