"""The folder of records that the pipe keeps for one user's chat.

Files are replaced whole or appended to, so workers share them without a lock.
"""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.core.disk import Record, read_record, short_digest, write_record


class Note(BaseModel):
    at: float = 0


@dataclass(frozen=True)
class ChatStore:
    """Every method blocks; call it in a thread."""

    folder: Path
    workspace: Path
    is_new: bool = False  # No model has answered in it yet.
    chat_id: str = ""  # A chat that the host does not save has no id.
    guest: str = ""  # A guest is a user in somebody else's chat.

    def read(self, name: str, kind: type[Record]) -> Record | None:
        return read_record(self.folder / f"{name}.json", kind)

    def write(self, name: str, record: BaseModel) -> None:
        write_record(self.folder / f"{name}.json", record)

    def names(self, prefix: str) -> set[str]:
        """The rest of each record's name that starts so."""
        found = (name for name in os.listdir(self.folder) if name.startswith(prefix))
        return {name.removeprefix(prefix).removesuffix(".json") for name in found}

    def first_time(self, occasion: str) -> bool:
        name = f"said-{short_digest(occasion)}"
        if first := not self.read(name, Note):
            self.write(name, Note(at=time.time()))
        return first

    def siblings(self, prefix: str) -> Iterator[Path]:
        """Find records in all of the owner's chats. A guest sees only those of this chat."""
        chats = glob.escape(self.folder.name) if self.guest else "*"
        state_dir, user = self.folder.parents[2], self.folder.parent.name
        for kind in ("chats", "unsaved"):
            root = state_dir / kind / user
            # `Path.glob` would fail if a chat were swept away meanwhile.
            found = glob.iglob(f"{chats}/{prefix}*.json", root_dir=root, include_hidden=True)
            yield from map(root.joinpath, found)

    def lock(self, subject: str) -> Path:
        """The file that this user's replies lock to take turns at something."""
        return self.folder.parents[2] / "locks" / short_digest(self.folder.parent.name + subject)
