"""Preparing a file for its reader: a workbook gets its values, and plain faults are named."""

from __future__ import annotations

import hashlib
import io
import itertools
import shutil
import zipfile
from dataclasses import dataclass, field
from typing import BinaryIO

from .common import cause, office_kind, office_parts
from .faults import deck_faults, workbook_faults
from .formulas import with_values
from .sheets import Book

MOST_FAULTS, MOST_MEMBERS = 20, 50


@dataclass
class Inspection:
    originals: list[str]  # These are the digests of the files that the user has attached.
    notes: list[str] = field(default_factory=list)
    lacks_values: bool = False

    def prepared(self, content: bytes, label: str = "") -> bytes:
        notes = list[str]()
        try:
            kind = office_kind(archive := zipfile.ZipFile(io.BytesIO(content)))
            is_original = hashlib.sha256(content).hexdigest() in self.originals
            if kind == "pptx":
                notes += itertools.islice(deck_faults(content), MOST_FAULTS)
            elif kind == "xlsx":
                computed = with_values(content, office_parts(archive), is_original=is_original)
                content, notes = computed.content, [*computed.notes]
                self.lacks_values |= not computed.has_values
                book = Book(office_parts(zipfile.ZipFile(io.BytesIO(content))))
                notes += itertools.islice(workbook_faults(book), MOST_FAULTS)
        except Exception as error:  # The libraries raise anything on a damaged file.
            notes.append(f"It could not be checked: {cause(error)}.")
        self.notes += (label + note for note in notes)
        return content

    def write(self, source: BinaryIO, members: list[str], target: str) -> bool:
        """Tell whether a file was written to go in the source's place. A folder has members."""
        if not members:
            prepared = self.prepared(content := source.read())
            if prepared is not content:
                with open(target, "wb") as file:
                    file.write(prepared)
            return prepared is not content
        archive, changed = zipfile.ZipFile(source), {}
        for name in members[:MOST_MEMBERS]:
            if (
                prepared := self.prepared(content := archive.read(name), f"{name}: ")
            ) is not content:
                changed[name] = prepared
        self.notes += [f"Only {MOST_MEMBERS} files were checked."] * (len(members) > MOST_MEMBERS)
        if not changed:
            return False
        with zipfile.ZipFile(target, "w") as copy:
            for item in archive.infolist():
                name = item.filename
                reader = io.BytesIO(changed[name]) if name in changed else archive.open(item)
                with reader, copy.open(item, "w") as writer:
                    shutil.copyfileobj(reader, writer)
        return True
