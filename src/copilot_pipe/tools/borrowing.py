"""Files that are kept elsewhere, and copied to the agent's computer for one reply."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.terminal import is_terminal_tool
from copilot_pipe.sdk.file_tools import FILE_TOOLS
from copilot_pipe.tools.publish import PUBLISH_TOOL
from copilot_pipe.tools.tool import ToolContext
from copilot_pipe.tools.uploads import open_to_read, unused_name, usable_upload
from copilot_pipe.workspace.borrowed import Stamp, copy_in, stamp_of

MOST_FILES_AT_ONCE = 500
MOST_BYTES_AT_ONCE = 100_000_000
MOST_NAMED_LOANS = 100
LONGEST_FETCH_NOTES = 2_000
SAVE_TOOL = "save_to_project"
COMPUTER_TOOLS = (*FILE_TOOLS, "bash", "move", "delete", PUBLISH_TOOL, SAVE_TOOL)


def uses_computer(context: ToolContext, tool: str) -> bool:
    return tool in COMPUTER_TOOLS or is_terminal_tool(context.request.tools.get(tool, {}))


@dataclass(frozen=True)
class Loan:
    source: str | Path  # It is the id of an upload, or a file of another chat.
    size: int


@dataclass(repr=False)
class BorrowedFiles:
    """The copies are removed after the reply. One that the agent has changed stays in the chat."""

    context: ToolContext
    loans: dict[str, Loan] = field(default_factory=dict)
    due: set[str] = field(default_factory=set)  # The next call fetches these, named or not.
    fetched: dict[str, Loan] = field(default_factory=dict)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # An unchanged copy keeps its stamp.
    _notes: str = ""
    _room: int = MOST_BYTES_AT_ONCE
    _home: PurePosixPath | None = None  # On a terminal, the copies lie under this folder.
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def offer(self, folder: str, files: Mapping[str, Loan]) -> None:
        for name, loan in sorted(files.items(), key=lambda file: file[1].size):
            self.loans[path := f"{folder}/{name}"] = loan
            if len(files) <= MOST_FILES_AT_ONCE and loan.size <= self._room:
                self._room -= loan.size
                self.due.add(path)

    def renew(self, path: str, loan: Loan) -> None:
        self.loans[path] = loan
        self.due.add(path)

    def prompt(self) -> str:
        names = json.dumps(list(self.loans)[:MOST_NAMED_LOANS], ensure_ascii=False)
        more = len(self.loans) - MOST_NAMED_LOANS
        note = f"These files are on your computer too: {well_formed(names)}"
        note += f" and {more} more." if more > 0 else ""
        if waiting := len(self.loans) - len(self.due):
            note += f"\n{waiting} of them appear there only once a call has the file's name in it."
        return note if self.loans else ""

    async def fetch(self, mention: str) -> None:
        """Copy the files that are due, and those whose names occur in `mention`."""
        if not self.loans:
            return
        async with self._lock:
            named = {p for p in self.loans.keys() - self.fetched if p.split("/")[-1] in mention}
            wanted, self.due, workspace = sorted(self.due | named), set(), self.context.workspace
            size = sum(self.loans[path].size for path in wanted)
            if size and not (self.context.terminal or await workspace.has_space(size)):
                self._notes += f"\n[The workspace has no room to fetch {wanted}]"
                return
            for path in wanted:
                self.fetched[path] = self.loans[path]
                try:
                    await self._fetch(path)
                except (ToolError, OSError) as error:
                    self._notes += f"\n[{path} was not fetched: {error}]"
            if wanted:
                await in_thread(workspace.note_borrowed, dict(self.stamps))

    def take_notes(self) -> str:
        """Give what the model must know of the fetched files, once."""
        notes, self._notes = self._notes, ""
        return shorten(well_formed(notes), LONGEST_FETCH_NOTES)

    async def stamp(self, path: str) -> Stamp | None:
        if not (terminal := self.context.terminal):
            async with self.context.workspace.exclusive() as root:
                return await in_thread(stamp_of, root, path)
        self._home = self._home or await terminal.folder()
        return await terminal.stamp(self._home / path)

    async def give_back(self) -> None:
        """Remove the copies from a terminal. A workspace does that itself, also after a crash."""
        if self.stamps and not self.context.terminal:
            return await in_thread(self.context.workspace.note_borrowed, self.stamps)
        try:
            for path, stamp in self.stamps.items():
                if self.context.terminal and self._home and await self.stamp(path) == stamp:
                    await self.context.terminal.delete(self._home / path)
        except ToolError as error:
            self.context.reply.notice(Text(Say.copies_left, detail=error))

    async def _fetch(self, wanted: str) -> None:
        context, source, path = self.context, self.loans[wanted].source, wanted
        if isinstance(source, str):
            if not (upload := await usable_upload(context, source, wanted, is_granted=True)):
                raise ToolError("it is missing or too large")
            source = upload[1]
        folder, _, name = wanted.rpartition("/")
        taken = {name}
        while await self.stamp(path) not in (None, self.stamps.get(path)):
            path = f"{folder}/{unused_name(name, taken)}"
            taken.add(PurePosixPath(path).name)
        try:
            with await in_thread(open_to_read, source) as content:
                if context.terminal and self._home:
                    await context.terminal.upload(self._home / path, content)
                else:
                    root = await context.workspace.path()
                    await context.workspace.run(lambda k: copy_in(k.job, content, root, path))
                    await context.workspace.keep_original(path)
        finally:  # A partial copy gets a stamp too, so that it is removed later.
            if stamp := await self.stamp(path):
                self.stamps[path] = stamp
        if path != wanted:
            self._notes += f"\n[{wanted} is an unsaved local file. The stored one is now {path}.]"
