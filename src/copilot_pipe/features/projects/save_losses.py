"""What a save to a project would undo, judged by content and by the branch's own messages.

A save may drop a row without confirmation only if the branch or the same automation saved it, if a
call spelled out its change, or if it is from the user's own first version and the model read it
before any conflict.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.messages import Call, Message
from copilot_pipe.features.attachments.uploads import FileContext, open_upload
from copilot_pipe.features.projects.borrowing import SAVE_TOOL, UNSAVED_LOCAL
from copilot_pipe.features.projects.file_rows import (
    FileRows,
    moved_rows,
    only_appends,
    read_rows,
    row_key,
)
from copilot_pipe.features.projects.history import Revision
from copilot_pipe.openwebui.projects import automation_of

NOTHING_SAVED = "Nothing was saved"
LARGE_FILE_BYTES = 2_000_000  # Reading the earlier versions of such a file would take too long.
MOST_CHANGES_TRACED = 4
MOST_ROWS_TRACED = 5_000
PATCHED_FILE = re.compile(r"^\*\*\* \w+ File:(.*)((?:\n(?!\*\*\* \w+ File:).*)*)", re.M)
SED_REPLACEMENT = re.compile(r"\bs([/|#])([^/|#\n]+)\1([^/|#\n]*)\1(g?)")


@dataclass(frozen=True)
class SaveLosses:
    dropped: list[str]
    revived: list[str]  # Someone else has removed these rows, and the save would bring them back.

    def __bool__(self) -> bool:
        return bool(self.dropped or self.revived)


@dataclass
class SpelledEdits:
    """The changes to one file whose old text the model wrote out, and so has seen."""

    removed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    replacements: list[tuple[str, str, int]] = field(default_factory=list)

    def note(self, call: Call, mention: re.Pattern[str]) -> None:
        given = {key: str(value) for key, value in call.arguments.items()}
        if call.name == "edit":
            old, new = (given.get(key, "").split("\n") for key in ("old_str", "new_str"))
            self.removed += (Counter(old) - Counter(new)).elements()
            self.added += (Counter(new) - Counter(old)).elements()
            # An edit can begin and end in the middle of a line.
            ends = dict.fromkeys([(old[0], new[0]), (old[-1], new[-1])])
            self.replacements += [(before, after, 1) for before, after in ends if before]
        elif call.name == "apply_patch":
            files = PATCHED_FILE.findall("\n".join(given.values()))
            lines = "".join(hunks for path, hunks in files if mention.search(path)).splitlines()
            self.removed += [line[1:] for line in lines if line.startswith("-")]
            self.added += [line[1:] for line in lines if line.startswith("+")]
        elif "sed " in (command := given.get("command", "")):
            found = SED_REPLACEMENT.findall(command)
            self.replacements += [(old, new, -1 if every else 1) for _, old, new, every in found]

    def unique_in(self, rows: FileRows) -> SpelledEdits:
        lines = rows.spellings.values()
        unique = [one for one in self.replacements if sum(one[0] in line for line in lines) < 2]
        return replace(self, replacements=unique)

    def outcomes(self, line: str) -> Iterator[str]:
        """Give what the replacements make of a line, one by one and in turn."""
        latest = line
        for replacement in self.replacements:
            yield line.replace(*replacement)
            yield (latest := latest.replace(*replacement))


def answered_calls(messages: Sequence[Message]) -> Iterator[tuple[Call, Message]]:
    calls: dict[str, Call] = {}
    for message in messages:
        calls |= {call.id: call for call in message.calls}
        if message.call_id in calls:
            yield calls[message.call_id], message


def spelled_edits(messages: Sequence[Message], name: str) -> SpelledEdits:
    """Collect those since the branch last saved the file."""
    edits, mention = SpelledEdits(), re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])")
    for call, result in answered_calls(messages):
        if not result.failed and any(map(mention.search, map(str, call.arguments.values()))):
            edits = SpelledEdits() if call.name == SAVE_TOOL else edits
            edits.note(call, mention)
    return edits


def read_before_conflict(messages: Sequence[Message], name: str) -> str:
    """A look at the stored file after a conflict does not make an older file right."""

    def reports_no_conflict(text: str) -> bool:
        return not (name in text and (NOTHING_SAVED in text or UNSAVED_LOCAL in text))

    answered = answered_calls(messages)
    results = (one.text for call, one in answered if call.name != SAVE_TOOL or one.failed)
    return "\n".join(itertools.takewhile(reports_no_conflict, results))


@dataclass(repr=False)
class SaveReview:
    context: FileContext
    name: str
    revisions: list[Revision]  # The last is the one that the save would replace.
    _loaded: dict[int, FileRows | None] = field(default_factory=dict)

    async def losses(self, file: BinaryIO) -> SaveLosses:
        context, latest = self.context, len(self.revisions) - 1
        if not (upload := await open_upload(context, self.revisions[-1].id, is_granted=True)):
            return SaveLosses(["(the whole file, which cannot be read)"], [])
        with upload.content as old:
            is_large = upload.size > LARGE_FILE_BYTES
            if is_large and await context.workspace.run(lambda k: only_appends(k.job, old, file)):
                return SaveLosses([], [])
            stored = self._loaded[latest] = await self._read(old)
        saved = await self._read(file)
        dropped, added = await in_thread(self._unspelled, stored, saved)
        if dropped:
            dropped = await in_thread(dropped.__sub__, await self._own_rows())
        if dropped and self.revisions[0].user == context.request.user_id:
            dropped = await in_thread(self._unread, dropped, await self._rows(0))
        if not (dropped or is_large):
            dropped = await self._moved_back(stored, saved)
        # A run of an automation is a new chat, and may well make a removed row again.
        is_checked = added and not (is_large or automation_of(context.request))
        revived = await self._revived(added) if is_checked else Counter()
        return SaveLosses(
            await in_thread(list, map(stored.spellings.__getitem__, dropped.elements())),
            await in_thread(list, map(saved.spellings.__getitem__, revived.elements())),
        )

    def _unspelled(self, stored: FileRows, saved: FileRows) -> tuple[Counter[str], Counter[str]]:
        """Give the rows that go and those that come, without the spelled edits. It blocks."""
        edits = spelled_edits(self.context.messages, self.name)
        dropped, added = stored.counts - saved.counts, saved.counts - stored.counts
        dropped -= Counter(row_key(self.name, line) for line in edits.removed)
        # A fragment that several rows hold says nothing of those that the model has not read.
        blind, results = edits.unique_in(stored), answered_calls(self.context.messages)
        read = self._keys_in("\n".join(one.text for _, one in results)) if blind != edits else ()
        for key in list(itertools.islice(dropped.elements(), MOST_ROWS_TRACED)):
            lines = (edits if key in read else blind).outcomes(stored.spellings[key])
            outcomes = (row_key(self.name, line) for line in lines)
            if outcome := next((one for one in outcomes if added[one] > 0), ""):
                dropped[key] -= 1
                added[outcome] -= 1
        return +dropped, added - Counter(row_key(self.name, line) for line in edits.added)

    def _unread(self, dropped: Counter[str], first: FileRows | None) -> Counter[str]:
        if not first or len(dropped) > MOST_ROWS_TRACED:
            return dropped
        keys = self._keys_in(read_before_conflict(self.context.messages, self.name))
        return dropped - Counter({key: first.counts[key] for key in dropped if key in keys})

    def _keys_in(self, read: str) -> set[str]:
        # The tools put a number or a file's name before a line.
        lines = {*read.splitlines(), *re.findall(r"(?m)^(?:\s*\d+[.:\t] ?|[^:\n]+:)(.*)$", read)}
        return {row_key(self.name, line) for line in lines}

    def _changes(self, *, are_own: bool) -> list[tuple[int, int]]:
        """Give the places before and after the latest changes of this branch, or of others."""
        answered = answered_calls(self.context.messages)
        receipts = "".join(result.text for call, result in answered if call.name == SAVE_TOOL)
        automation, changes = automation_of(self.context.request), list[tuple[int, int]]()
        for place, one in enumerate(self.revisions):
            is_own = one.receipt in receipts or bool(automation and one.automation == automation)
            if is_own == are_own:
                goes_on = is_own and changes and changes[-1][1] == place - 1
                changes.append((changes.pop()[0] if goes_on else place - 1, place))
        return changes[-MOST_CHANGES_TRACED:]

    async def _own_rows(self) -> Counter[str]:
        own = Counter[str]()
        for before, after in self._changes(are_own=True):
            await in_thread(own.update, await self._surplus(after, before))
        return own

    async def _revived(self, added: Counter[str]) -> Counter[str]:
        removed = Counter[str]()
        for before, after in self._changes(are_own=False):
            await in_thread(removed.update, await self._surplus(before, after))
        return await in_thread(added.__and__, removed)

    async def _moved_back(self, stored: FileRows, saved: FileRows) -> Counter[str]:
        """Someone who only sorted rows, or swapped two values, has left no row of their own."""
        for places in self._changes(are_own=False):
            before, after = [await self._rows(place) for place in places]
            if not (before and after):
                continue
            moved = await in_thread(moved_rows, before, after)
            if before.order_of(moved) == saved.order_of(moved) != stored.order_of(moved):
                return Counter(moved) & stored.counts
        return Counter()

    async def _surplus(self, place: int, other: int) -> Counter[str]:
        """Give the rows that one revision has and another lacks, if both are still stored."""
        if (rows := await self._rows(place)) and (others := await self._rows(other)):
            return await in_thread(rows.counts.__sub__, others.counts)
        return Counter()

    async def _rows(self, place: int) -> FileRows | None:
        if place < 0:
            return FileRows()
        if place not in self._loaded:
            self._loaded[place] = None
            if found := await open_upload(self.context, self.revisions[place].id, is_granted=True):
                with found.content as content:
                    self._loaded[place] = await self._read(content)
        return self._loaded[place]

    async def _read(self, file: BinaryIO) -> FileRows:
        language = self.context.request.language
        return await self.context.workspace.run(
            lambda repository: read_rows(repository.job, self.name, file, language)
        )
