"""A file as the rows by which two of its versions are compared. Every function blocks."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO
from xml.etree import ElementTree

from copilot_pipe.core.encodings import checked_text
from copilot_pipe.core.errors import ToolError
from copilot_pipe.workspace.jobs import FileJob

LARGEST_COMPARED = 30_000_000  # A larger file, or a zip that unpacks to more, is one row.
TABLE_SEPARATORS = {".csv": ",", ".tsv": "\t"}
ZERO_DECIMALS = re.compile(r"(?<![\w.])(\d+)(?:\.0+|(\.\d*[1-9])0+)(?![\w.])")
WORKBOOK_PART = "xl/workbook.xml"
UNREADABLE_CONTENT = (
    *(ToolError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError),
    *(LookupError, ValueError, RuntimeError, EOFError),
)


@dataclass
class FileRows:
    counts: Counter[str] = field(default_factory=Counter)  # Each key comes from `row_key`.
    spellings: dict[str, str] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)

    def order_of(self, keys: set[str]) -> list[str]:
        return list(filter(keys.__contains__, self.order))


def moved_rows(before: FileRows, after: FileRows) -> set[str]:
    """Give the rows that have changed places among those that both versions have as often."""
    kept = {key for key, count in before.counts.items() if after.counts[key] == count}
    pairs = zip(before.order_of(kept), after.order_of(kept), strict=True)
    return {old for old, new in pairs if old != new}


def row_key(name: str, line: str) -> str:
    """Leave out what programs change when they read a file and write it back."""
    line, suffix = line.lstrip("\ufeff").rstrip(), os.path.splitext(name)[1].lower()
    if suffix == ".json":
        return line.strip().removesuffix(",")
    if not (separator := TABLE_SEPARATORS.get(suffix)):
        return line
    if '"' in line and len(line) < csv.field_size_limit():
        line = "\0".join(next(csv.reader(line.splitlines(), delimiter=separator)))
    else:
        line = line.replace(separator, "\0")
    return ZERO_DECIMALS.sub(r"\1\2", line).rstrip("\0")


def xml_elements(archive: zipfile.ZipFile, part: str, tag: str) -> Iterator[ElementTree.Element]:
    with archive.open(part) as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag.rpartition("}")[2] == tag:
                yield element
                element.clear()


def xml_text(element: ElementTree.Element) -> str:
    return "".join(part.text or "" for part in element.iterfind(".//{*}t"))


def stored_cell(cell: ElementTree.Element, strings: list[str]) -> str:
    if formula := cell.findtext("{*}f"):
        return f"={formula}"
    if cell.find("{*}f") is not None:  # The cell shares the formula of another.
        return "="
    if not (value := cell.findtext("{*}v")):
        return xml_text(cell)
    if cell.get("t") == "s":
        return strings[int(value)]
    is_fraction = cell.get("t", "n") == "n" and not value.isdigit()
    return f"{float(value):.15g}" if is_fraction else value


def workbook_lines(archive: zipfile.ZipFile) -> Iterator[str]:
    """Give the cells and comments. Rows have no number, since an insertion would change it."""
    parts, shared = archive.namelist(), "xl/sharedStrings.xml"
    strings = list(map(xml_text, xml_elements(archive, shared, "si"))) if shared in parts else []
    links = xml_elements(archive, "xl/_rels/workbook.xml.rels", "Relationship")
    targets = {link.attrib["Id"]: link.attrib["Target"] for link in links}
    for sheet in xml_elements(archive, WORKBOOK_PART, "sheet"):
        target = targets[{key[-3:]: value for key, value in sheet.items()}["}id"]]
        for row in xml_elements(archive, target[1:] if target[0] == "/" else f"xl/{target}", "row"):
            cells = ((c.get("r", "").rstrip("0123456789"), stored_cell(c, strings)) for c in row)
            if line := " | ".join(f"{column}: {value}" for column, value in cells if value):
                yield f"{sheet.get('name')} | {line}"
    for part in parts:
        if re.fullmatch(r"xl/comments.*\.xml", part):
            yield from map(xml_text, xml_elements(archive, part, "comment"))
        elif part.startswith("xl/media/"):
            yield f"(a picture, checksum {archive.getinfo(part).CRC:08x})"


def content_lines(name: str, file: BinaryIO, language: str) -> Iterable[str]:
    if file.seek(0, os.SEEK_END) > LARGEST_COMPARED:
        raise ToolError(f"{name} is too large.")
    file.seek(0)
    if (content := file.read()).startswith(b"PK\3\4"):
        parts = (archive := zipfile.ZipFile(file)).infolist()
        if WORKBOOK_PART in archive.namelist():
            if sum(part.file_size for part in parts) > LARGEST_COMPARED:
                raise ToolError(f"{name} is too large.")
            return workbook_lines(archive)
        return (f"({part.filename}, checksum {part.CRC:08x})" for part in parts)
    text = checked_text(name, content, language)
    if name.lower().endswith(".json") and "\n" not in text.strip():
        text = json.dumps(json.loads(text), indent=0, ensure_ascii=False)
    return text.splitlines()


def read_rows(job: FileJob, name: str, file: BinaryIO, language: str) -> FileRows:
    """A file that is no text, workbook or zip is one row, which any change replaces."""
    rows = FileRows()
    try:
        for line in content_lines(name, file, language):
            job.check()
            if key := row_key(name, line):
                rows.counts[key] += 1
                rows.spellings[key] = line
                rows.order.append(key)
    except UNREADABLE_CONTENT:
        digest = hashlib.sha256()
        file.seek(0)
        for chunk in job.chunks(file):
            digest.update(chunk)
        whole = f"(the whole file, {file.tell():,} bytes, checksum {digest.hexdigest()[:16]})"
        return FileRows(Counter([whole]), {whole: whole}, [whole])
    return rows


def only_appends(job: FileJob, old: BinaryIO, new: BinaryIO) -> bool:
    old.seek(0)
    new.seek(0)
    return all(new.read(len(chunk)) == chunk for chunk in job.chunks(old))
