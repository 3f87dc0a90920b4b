"""What all readers of the document program share."""

from __future__ import annotations

import csv
import io
import posixpath
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

GRAPHICS = {"chart": "Chart", "chartex": "Chart", "diagram": "SmartArt", "ole": "Embedded object"}
LOCKED = "it is locked with a password. Ask for a copy without one"
ROMAN_DIGITS = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
ROMAN_DIGITS |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
OVERVIEW = "all"  # This page stands for small images of all pages.
# The pipe fills this in. Each optional library has "", or the reason why it cannot be had.
LIBRARIES: dict[str, str] = {}


@dataclass(frozen=True)
class Drawing:
    """It is drawn only if its line is shown. It gives that line, and images."""

    draw: Callable[[], tuple[str, list[str]]]


@dataclass(frozen=True)
class Block:
    """These lines are made only if one of them is shown."""

    count: int
    lines: Callable[[], list[str]]


Lines = Iterator[str | Drawing | Block]
Parts = dict[str, bytes]


class Unreadable(Exception):
    pass


class Needs(BaseException):
    """The pipe fetches this library, and runs the program again."""


def require(*libraries: str) -> None:
    for name in libraries:
        if name not in LIBRARIES:
            raise Needs(name)
        if LIBRARIES[name]:
            raise Unreadable(f"the server lacks {name} ({LIBRARIES[name]})")


def cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"the server lacks the library {error.name}. /doctor tells an admin how to add it"
    if isinstance(error, MemoryError):
        return "it unpacks to more than fits into memory"
    if isinstance(error, Unreadable):
        return str(error)
    if "encrypted" in str(error):  # xlrd has one class for all its errors.
        return LOCKED
    return f"it is damaged or incomplete ({repr(error)[:200]})"


def chosen(items: Iterable[Any], page: str) -> list[tuple[int, Any]]:
    """The page is a number or a sheet's name. Without one, all are chosen."""
    numbered = list(enumerate(items, 1))
    found = [one for one in numbered if str(one[0]) == page]
    found = found or [one for one in numbered if one[1] == page]
    if page not in ("", OVERVIEW) and not found:
        raise Unreadable(f"page must be from 1 to {len(numbered)}")
    return found or numbered


def csv_line(cells: Iterable[object]) -> str:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n").rstrip(",")


def xml(content: bytes) -> Any:
    from lxml import etree

    return etree.fromstring(content, etree.XMLParser(resolve_entities=False))


def text_in(element: Any) -> str:
    return "".join(part.text or "" for part in element.iter("{*}t"))


def unread(graphic: Any) -> str:
    """Names a picture, a chart or the like, with its alternative text."""
    data = graphic.find(".//{*}graphicData")
    kind = "" if data is None else data.get("uri", "").rpartition("/")[2]
    words = " ".join(graphic.xpath(".//@descr")[:1])
    return f"[{GRAPHICS.get(kind, 'Picture')}, not read{words and ': '}{words}]"


def is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")


def roman(number: int) -> str:
    text = ""
    for digits, value in ROMAN_DIGITS.items():
        count, number = divmod(number, value)
        text += digits * count
    return text


def letters(number: int) -> str:
    return chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)


def office_parts(archive: zipfile.ZipFile) -> Parts:
    """Read the XML parts, and make Strict files, slide shows and templates look like usual ones."""
    parts = dict.fromkeys(archive.namelist(), b"")
    for name in (name for name in parts if name.endswith((".xml", ".rels"))):
        usual, content = rb"//schemas.openxmlformats.org/\1/2006/", archive.read(name)
        is_strict = b"//purl.oclc.org/" in content[:5_000]
        parts[name] = (
            re.sub(rb"//purl\.oclc\.org/ooxml/(\w+)/", usual, content) if is_strict else content
        )
    types = parts["[Content_Types].xml"]
    parts["[Content_Types].xml"] = re.sub(rb"(presentation)ml\.\w+\.main", rb"\1ml.\1.main", types)
    return parts


def office_kind(archive: zipfile.ZipFile) -> str:
    """Give the suffix that its content calls for, or ""."""
    names = set(archive.namelist())
    if "mimetype" in names:
        kinds = {b"text": "odt", b"spreadsheet": "ods", b"presentation": "odp", b"epub": "epub"}
        found = re.search(
            rb"(?:opendocument\.|/)(\w+)(-template|\+zip)?\s*$", archive.read("mimetype")
        )
        return kinds.get(found[1], "") if found else ""
    if not names >= {"[Content_Types].xml", "_rels/.rels"}:
        return ""
    main = next(related({"_rels/.rels": archive.read("_rels/.rels")}, "", "officeDocument"), "")
    kinds_of_folders = {"word": "docx", "ppt": "pptx", "xl": "xlsx"}
    return "xlsb" if main.endswith(".bin") else kinds_of_folders.get(main.partition("/")[0], "")


def with_members(content: bytes, members: Parts) -> bytes:
    """Give the archive with these members in place of its own."""
    source = zipfile.ZipFile(io.BytesIO(content))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for item in source.infolist():
            archive.writestr(item, members.get(item.filename) or source.read(item), compresslevel=1)
    return file.getvalue()


def packed(parts: Parts) -> io.BytesIO:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file


def related(parts: Parts, name: str, *kinds: str) -> Iterator[str]:
    folder, base = posixpath.split(name.lstrip("/"))
    for link in xml(parts.get(posixpath.join(folder, "_rels", f"{base}.rels"), b"<none/>")):
        if link.get("Type").rpartition("/")[2] in kinds:
            yield posixpath.normpath(posixpath.join(folder, link.get("Target"))).lstrip("/")
