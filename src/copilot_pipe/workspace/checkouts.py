"""The folders in which replies work, and what each of them holds. Every method blocks.

A chat has its own folder. A reply that finds it taken gets another beside it.
"""

from __future__ import annotations

import contextlib
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import despite_full_disk, try_lock, write_cache
from copilot_pipe.core.errors import log
from copilot_pipe.workspace.originals import Originals
from copilot_pipe.workspace.paths import HOME_FOLDER
from copilot_pipe.workspace.scanning import Scan
from copilot_pipe.workspace.trees import Tree
from copilot_pipe.workspace.versions import ORIGIN, RECOVERED, trees_of

# A reply that died leaves "working". One that was stopped during a long save leaves "unsaved".
FolderStatus = Literal["saved", "working", "unsaved"]


class CheckedOut(BaseModel):
    tree: str | None = None  # None means that the folder is turning from one tree into another.
    status: FolderStatus = "saved"
    keys: list[str] = []  # The folder's files are saved under these version keys.
    uploads: dict[str, str] = {}
    awaits: list[str] = []


class Stamps(BaseModel):
    """The last scan of a folder, so that the next need not read unchanged files."""

    tree: str = Field(default="", pattern=r"^[0-9a-f]*$")
    stamps: list[int | None] = []  # The order is that of the tree's paths.


@dataclass(frozen=True)
class Checkout:
    chat: ChatStore
    own: ChatStore  # The folder's own records and files are here.

    @classmethod
    def beside(cls, chat: ChatStore, name: str) -> Checkout:
        folder = chat.folder / f"beside-{name}"
        return cls(chat, ChatStore(folder, (folder / "files").resolve()))

    @classmethod
    def all_of(cls, chat: ChatStore) -> list[Checkout]:
        return [cls(chat, chat), *(cls.beside(chat, name) for name in chat.names("beside-"))]

    @property
    def path(self) -> Path:
        return self.own.workspace

    @property
    def originals(self) -> Originals:
        return Originals(self.path, self.own.folder / "originals")

    @property
    def is_beside(self) -> bool:
        return self.own is not self.chat

    def lock(self, resources: contextlib.ExitStack) -> bool:
        try:
            return try_lock(resources, self.own.folder / "workspace.lock")
        except FileNotFoundError:  # Its reply has just removed it.
            return False

    def state(self) -> CheckedOut:
        if state := self.own.read("checked-out", CheckedOut):
            return state
        if self.is_beside:
            return CheckedOut()
        if not (self.path.is_dir() and set(os.listdir(self.path)) - {HOME_FOLDER}):
            return CheckedOut(tree="")
        if self.chat.names("version-"):
            # The record is lost, so the files may be those of any reply.
            last = self.own.read("stamps", Stamps) or Stamps()
            return CheckedOut(tree=last.tree, status="working", keys=[RECOVERED])
        # Files that were there before any version are the state of every earlier message.
        return CheckedOut(tree="", status="unsaved", keys=[ORIGIN])

    def record(self, state: CheckedOut) -> None:
        with despite_full_disk():
            self.own.write("checked-out", state)

    def last_scan(self, digest: str) -> Scan:
        """Give the tree that the folder held, with the stamps that are known of it."""
        last = self.own.read("stamps", Stamps) or Stamps()
        try:
            tree = trees_of(self.chat).load(digest)
        except (FileNotFoundError, zlib.error) as error:
            log.warning("A version in %s is damaged (%s)", self.chat.folder, error)
            return Scan()
        stamped = zip(sorted(tree), last.stamps if last.tree == digest else (), strict=False)
        return Scan(tree=tree, stamps={path: stamp for path, stamp in stamped if stamp})

    def note_scan(self, digest: str, tree: Tree, stamps: dict[str, int]) -> None:
        record = Stamps(tree=digest, stamps=list(map(stamps.get, sorted(tree))))
        write_cache(self.own.folder / "stamps.json", record.model_dump_json())
