"""Files that are kept elsewhere, and copied to the agent's computer for one reply."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.text import Text
from copilot_pipe.features.attachments.uploads import unused_name, usable_upload
from copilot_pipe.features.documents.program import document_program
from copilot_pipe.features.publishing.inspection import DeliveryContext
from copilot_pipe.openwebui.chat_rows import HostChats
from copilot_pipe.openwebui.projects import HostProjects
from copilot_pipe.openwebui.terminal import MissingOnTerminal
from copilot_pipe.workspace.borrowed import BEING_COPIED, NOT_COPIED, Stamp, copy_in, stamp_of
from copilot_pipe.workspace.versions import first_names

MOST_FILES_AT_ONCE = 500
MOST_BYTES_AT_ONCE = 100_000_000
MOST_NAMED_LOANS = 100
LONGEST_FETCH_NOTES = 2_000
SAVE_TOOL = "save_to_project"
UNSAVED_LOCAL = "is an unsaved local file"  # Stored chats are searched for these words.
ONLY_COPIES_GONE = (
    "\n[Only this chat's copy of {names} was removed or moved. The stored file is unchanged, and "
    "is back in the next message. Only the user can remove it, in Open WebUI where it is kept.]"
)


@dataclass(frozen=True, repr=False)
class ProjectContext(DeliveryContext):
    projects: HostProjects
    chats: HostChats


def project_context(context: ToolContext, worker: Worker) -> ProjectContext:
    host, documents = worker.host, document_program(context, worker)
    parts: dict[str, Any] = {"files": host.files, "documents": documents, "projects": host.projects}
    return ProjectContext(**vars(context) | parts, chats=host.chats)


@dataclass(frozen=True)
class OfferedFile:
    source: str | Path  # The id of an upload, or a file of another chat.
    size: int


@dataclass(repr=False)
class BorrowedFiles:
    """The copies are removed after the reply. One that the agent has changed stays in the chat."""

    context: ProjectContext
    offers: dict[str, OfferedFile] = field(default_factory=dict)
    due: set[str] = field(default_factory=set)  # The next call fetches these, named or not.
    fetched: dict[str, OfferedFile] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # An unchanged copy keeps its stamp.
    _places: dict[str, str] = field(default_factory=dict)  # Each offered's copy lies at this path.
    _gone: set[str] = field(default_factory=set)  # The model has been told of these.
    _notes: str = ""
    _room: int = MOST_BYTES_AT_ONCE
    _home: PurePosixPath | None = None  # On a terminal, the copies lie under this folder.
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def offer(self, folder: str, files: Mapping[str, OfferedFile]) -> None:
        for name, offered in sorted(files.items(), key=lambda file: file[1].size):
            self.offers[path := f"{folder}/{name}"] = offered
            if len(files) <= MOST_FILES_AT_ONCE and offered.size <= self._room:
                self._room -= offered.size
                self.due.add(path)

    def renew(self, path: str, offered: OfferedFile) -> None:
        self.offers[path] = offered
        self.due.add(path)

    def prompt(self) -> str:
        names = json.dumps(list(self.offers)[:MOST_NAMED_LOANS], ensure_ascii=False)
        more = len(self.offers) - MOST_NAMED_LOANS
        note = f"These files are on your computer too: {well_formed(names)}"
        note += f" and {more} more." if more > 0 else ""
        if waiting := len(self.offers) - len(self.due):
            note += f"\n{waiting} of them appear there only once a call has the file's name in it."
        return note if self.offers else ""

    async def fetch(self, mention: str) -> None:
        """Copy the files that are due, and those whose names occur in `mention`."""
        if not self.offers:
            return
        async with self._lock:
            named = {p for p in self.offers.keys() - self.fetched if p.split("/")[-1] in mention}
            wanted, self.due, workspace = sorted(self.due | named), set(), self.context.workspace
            size = sum(self.offers[path].size for path in wanted)
            if size and not (self.context.terminal or await workspace.has_space(size)):
                self._notes += f"\n[The workspace has no room to fetch {wanted}]"
                return
            if wanted:
                self.fetched |= {path: self.offers[path] for path in wanted}
                await self._fetch_all(wanted)

    async def notes(self) -> str:
        """Give what the model must know of the copies, once: also that a call has removed some."""
        async with self._lock:
            try:
                gone = await self._missing()
                if news := sorted(gone - self._gone):
                    self._notes += ONLY_COPIES_GONE.format(names=first_names(news))
                self._gone = gone
            except ToolError as error:  # The call's own result must still arrive.
                self._notes += f"\n[{error}]"
        notes, self._notes = self._notes, ""
        return shorten(well_formed(notes), LONGEST_FETCH_NOTES)

    async def stamp(self, path: str) -> Stamp | None:
        if not (terminal := self.context.terminal):
            async with self.context.workspace.exclusive() as root:
                return await in_thread(stamp_of, root, path)
        self._home = self._home or await terminal.folder()
        return await terminal.stamp(self._home / path)

    async def is_at(self, given: str, path: str) -> bool:
        """Tell whether a path that the model gave is this one."""
        terminal = self.context.terminal
        home = await terminal.folder() if terminal else await self.context.workspace.path()
        return home / given == home / path

    async def adopt(self, path: str, stamp: Stamp) -> None:
        """Treat one of the agent's files as a copy from now on."""
        async with self._lock:
            self.stamps[path] = stamp
            await in_thread(self.context.workspace.note_borrowed, dict(self.stamps))
            if not self.context.terminal:
                await self.context.workspace.keep_original(path)

    async def give_back(self) -> None:
        """Remove the copies from a terminal. A workspace does that itself, also after a crash."""
        if self._gone:
            self.context.reply.notice(
                Text(Say.only_copies_gone, names=first_names(sorted(self._gone)))
            )
        if self.stamps and not self.context.terminal:
            return await in_thread(self.context.workspace.note_borrowed, self.stamps)
        try:
            for path, stamp in self.stamps.items():
                if self.context.terminal and self._home and await self.stamp(path) == stamp:
                    await self.context.terminal.delete(self._home / path)
        except ToolError as error:
            self.context.reply.notice(Text(Say.copies_left, detail=error))

    async def _missing(self) -> set[str]:
        copied = [path for path in self._places if self.stamps.get(path) != NOT_COPIED]
        if not copied:
            return set()
        if not (self.context.terminal and self._home):
            root = await self.context.workspace.path()
            return await in_thread(lambda: {p for p in copied if not os.path.lexists(root / p)})
        missing = set(copied)
        for folder in {path.rpartition("/")[0] for path in copied}:
            with contextlib.suppress(MissingOnTerminal):
                names = await self.context.terminal.entries(self._home / folder)
                missing -= {f"{folder}/{name}" for name in names}
        return missing

    async def _fetch_all(self, wanted: list[str]) -> None:
        """The places are recorded first, so that no crash leaves a copy as the chat's own."""
        note_borrowed, places = self.context.workspace.note_borrowed, dict[str, str]()
        for path in wanted:
            with self._reporting(path):
                places[path] = self._places[path] = await self._free_place(path)
                self.stamps.setdefault(places[path], NOT_COPIED)
        try:
            announced = self.stamps | dict.fromkeys(places.values(), BEING_COPIED)
            await finish_despite_stop(in_thread(note_borrowed, announced))
            for path, place in places.items():
                with self._reporting(path):
                    await self._copy(path, place)
        finally:
            await finish_despite_stop(in_thread(note_borrowed, dict(self.stamps)))

    @contextlib.contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ToolError, OSError) as error:
            self._notes += f"\n[{path} was not fetched: {error}]"

    async def _free_place(self, wanted: str) -> str:
        """Find a path that holds none of the chat's own files, and belongs to no other offered."""
        (folder, _, name), path, tried = wanted.rpartition("/"), wanted, set[str]()
        others = {*self.offers, *self._places.values()} - {wanted, self._places.get(wanted)}
        while path in others or await self.stamp(path) not in (None, self.stamps.get(path)):
            tried.add(PurePosixPath(path).name)
            path = f"{folder}/{unused_name(name, tried)}"
        return path

    async def _open(self, wanted: str) -> BinaryIO:
        if isinstance(source := self.offers[wanted].source, Path):
            return await in_thread(lambda: source.open("rb"))
        if not (upload := await usable_upload(self.context, source, wanted, is_granted=True)):
            raise ToolError("it is missing or too large")
        return upload.content

    async def _copy(self, wanted: str, path: str) -> None:
        context = self.context
        with await self._open(wanted) as content:
            if await self.stamp(path) not in (None, self.stamps[path]):
                raise ToolError(f"a running command has written {path}")
            self.stamps[path] = BEING_COPIED
            try:
                if context.terminal and self._home:
                    await context.terminal.upload(self._home / path, content)
                else:
                    root = await context.workspace.path()
                    await context.workspace.run(lambda k: copy_in(k.job, content, root, path))
                    await context.workspace.keep_original(path)
            finally:  # A partial copy gets a stamp too, so that it is removed later.
                self.stamps[path] = await self.stamp(path) or NOT_COPIED
        if path != wanted:
            self._notes += f"\n[{wanted} {UNSAVED_LOCAL}. The stored one is now {path}.]"
