"""Who made each version of a project's files. Open WebUI keeps the versions, but not that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.core.disk import path_name, read_record, short_digest, write_record

MOST_REVISIONS = 20


class Revision(BaseModel):
    id: str  # The host's upload has this id.
    user: str = ""
    automation: str = ""

    @property
    def receipt(self) -> str:
        """A save's result has these words, by which a branch and its copies know their own."""
        return f"(version {short_digest(self.id)[:8]})"


class Revisions(BaseModel):
    by_name: dict[str, list[Revision]] = {}  # The oldest comes first.


@dataclass(frozen=True)
class ProjectHistory:
    """Every method blocks. Only the holder of `lock` may change the history."""

    state_dir: Path
    project_id: str

    @property
    def lock(self) -> Path:
        return self.state_dir / "locks" / f"project-{path_name(self.project_id)}"

    @property
    def _path(self) -> Path:
        return self.state_dir / "projects" / f"{path_name(self.project_id)}.json"

    def revisions(self) -> dict[str, list[Revision]]:
        return (read_record(self._path, Revisions) or Revisions()).by_name

    def unknown(self, latest: Mapping[str, Revision]) -> dict[str, Revision]:
        known = {name: revisions[-1].id for name, revisions in self.revisions().items()}
        return {name: one for name, one in latest.items() if known.get(name) != one.id}

    def add(self, latest: Mapping[str, Revision], *, is_first: bool = False) -> None:
        if not (added := self.unknown(latest)):
            return
        by_name = self.revisions()
        for name, revision in added.items():
            earlier = [] if is_first else by_name.get(name, [])
            if earlier and revision.automation and earlier[-1].automation == revision.automation:
                earlier.pop()  # An automation's runs count as one change.
            if len(earlier) >= MOST_REVISIONS:  # The oldest then holds the work of several.
                earlier[:2] = [Revision(id=earlier[1].id)]
            by_name[name] = [*earlier, revision]
        write_record(self._path, Revisions(by_name=by_name))
