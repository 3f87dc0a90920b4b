"""What was pushed for a user, which decides what may be pushed over. All of it blocks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from copilot_pipe.core.disk import write_durably
from copilot_pipe.core.json_values import digest_of


@dataclass(frozen=True)
class PushRecord:
    folder: Path
    url: str

    def has(self, branch: str, *commits: str) -> bool:
        return any(self._mark(branch, commit).exists() for commit in commits)

    def is_shared(self, branch: str) -> bool:
        """Someone else has pushed to it, so rewriting it could lose their work."""
        return self._mark(branch, "shared").exists()

    def branches_of(self, commits: Iterable[str]) -> list[str]:
        marks = (self._mark("", commit) for commit in commits)
        return [mark.read_text() for mark in marks if mark.exists()]

    def add(self, branch: str, commit: str, *, is_shared: bool) -> None:
        if is_shared:
            write_durably(self._mark(branch, "shared"), b"")
        else:
            self._mark(branch, "shared").unlink(missing_ok=True)
        write_durably(self._mark(branch, commit), b"")
        write_durably(self._mark("", commit), branch.encode())

    def _mark(self, branch: str, commit: str) -> Path:
        return self.folder / "pushed" / digest_of(self.url, branch, commit)
