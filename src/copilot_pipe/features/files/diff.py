"""`/diff`: the latest change to this branch's files. It asks no model."""

from __future__ import annotations

import posixpath
import time
from dataclasses import dataclass
from pathlib import Path

from copilot_pipe.chat.command import Invocation
from copilot_pipe.config.parsing import unquoted
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.text import Text
from copilot_pipe.features.files.comparison import compare_texts
from copilot_pipe.features.files.listing import change_line
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.workspace.originals import LARGEST_COMPARED_FILE
from copilot_pipe.workspace.trees import Entry, FileEntry, TreeStore
from copilot_pipe.workspace.versions import Version, trees_of

DIFF_SECONDS = 20  # No further comparison starts after this long.
LONGEST_DIFF = 20_000
MOST_DIFF_LINES = 60  # One file gets this many, unless it is the only one.
LONGEST_DIFF_LINE = 300


def compared_content(trees: TreeStore, entry: Entry | None) -> bytes:
    """Read one byte more than can be compared. It blocks."""
    if not isinstance(entry, FileEntry):
        return f"{entry}\n".encode(errors="replace") if entry else b""
    with trees.object_path(entry.digest).open("rb") as file:
        return file.read(LARGEST_COMPARED_FILE + 1)


@dataclass(repr=False)
class DiffPage:
    reply: Reply
    trees: TreeStore
    state_dir: Path
    _room: int = LONGEST_DIFF

    async def render(self, version: Version) -> str:
        before = await in_thread(self.trees.load, version.before)
        after = await in_thread(self.trees.load, version.tree)
        most_lines = MOST_DIFF_LINES if len(version.changes) > 1 else LONGEST_DIFF
        page, deadline = list[str](), time.monotonic() + DIFF_SECONDS
        for path, change in version.outline.items():
            page.append(change_line(self.reply, path, change))
            if change == "cloned":
                continue
            found: list[str] | Say = Say.diff_not_kept
            if self._room <= 0 or time.monotonic() > deadline:
                found = Say.diff_left_out
            elif path in before or change == "added":
                found = await self._compare(before.get(path), after.get(path))
            if isinstance(found, Say):
                page[-1] += self.reply.render(Text(found))
            else:
                page += self._excerpt(found, most_lines)
        if (more := version.changed - len(version.changes)) > 0:
            page.append(self.reply.render(Text(Say.more_files, count=more)))
        return "\n\n".join(page)

    async def _compare(self, old: Entry | None, new: Entry | None) -> list[str] | Say:
        try:
            first, second = [await in_thread(compared_content, self.trees, e) for e in (old, new)]
        except FileNotFoundError:
            return Say.diff_not_kept
        return await compare_texts(self.state_dir, first, second, self.reply.request.language)

    def _excerpt(self, lines: list[str], most: int) -> list[str]:
        shown = []
        for line in lines[:most]:
            line = line[:LONGEST_DIFF_LINE] + "…" * (len(line) > LONGEST_DIFF_LINE)
            self._room -= len(line) + 1
            if self._room > 0:
                shown.append(line)
        parts = [fenced("\n".join(shown), "diff")] if shown else []
        if more := len(lines) - len(shown):
            parts.append(self.reply.render(Text(Say.diff_more_lines, count=more)))
        return parts


async def diff_command(invocation: Invocation) -> None:
    reply, state_dir = invocation.context.reply, invocation.context.settings.state_dir
    wanted = posixpath.normpath(unquoted(invocation.argument)).strip("/")
    async with invocation.open_workspace() as workspace:
        version = await workspace.latest_change("" if wanted == "." else wanted)
        trees = trees_of(workspace.store)
        if not version.outline:
            reply.say(Text(Say.diff_maybe_removed if version.is_removed else Say.diff_empty))
        elif version.before and not await in_thread(trees.has, version.before):
            reply.say(Text(Say.diff_removed))
        else:
            reply.text(await DiffPage(reply, trees, state_dir).render(version))
