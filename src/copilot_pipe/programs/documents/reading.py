"""Choosing a file's reader, and giving the lines that were asked for."""

from __future__ import annotations

import io
import shutil
import time
import zipfile
from functools import partial

from .common import (
    LOCKED,
    OVERVIEW,
    Block,
    Drawing,
    Lines,
    Unreadable,
    cause,
    office_kind,
    office_parts,
    with_members,
)
from .formulas import with_values
from .images import MOST_IMAGES, by_libreoffice, office_drawing
from .other_formats import by_pandoc, read_mail, read_open_document, read_outlook_mail, read_rtf
from .pdf import read_pdf
from .sheets import Book, read_binary_workbook, read_old_workbook, read_workbook
from .slides import read_slides
from .word import read_word

COUNTING_SECONDS, LARGEST_ZIP_MEMBER, LARGEST_DRAWN_SHEET = 1, 200_000, 500_000
# The old Office formats share one container, and differ in the names of its streams.
OLD_STREAMS = {"EncryptedPackage": "locked", "__substg1.0_": "msg", "WordDocument": "doc"}
OLD_STREAMS |= {"PowerPoint Document": "ppt"}
PAGED_AS_A_WHOLE = ("docx", "odt", "rtf")  # Only a renderer knows where their pages end.


def kind_of(name: str, content: bytes) -> str:
    """The content decides, because a file's suffix is often wrong."""
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        kinds = (kind for mark, kind in OLD_STREAMS.items() if mark.encode("utf-16-le") in content)
        return next(kinds, "xls")
    if content.startswith(b"PK"):
        return office_kind(zipfile.ZipFile(io.BytesIO(content))) or "zip"
    if content.startswith(b"{\\rtf"):
        return "rtf"
    suffix = name.lower().rpartition(".")[2]
    return suffix if suffix in ("eml", "pdf") else ""


def plain_member(content: bytes) -> str:
    try:
        return "" if b"\0" in content else content.decode()
    except UnicodeDecodeError:
        return ""


def read_zip(archive: zipfile.ZipFile) -> Lines:
    yield from (f"{item.filename} ({item.file_size} bytes)" for item in archive.infolist())
    for item in (item for item in archive.infolist() if item.file_size):
        if item.flag_bits & 1:
            raise Unreadable(LOCKED)
        text = plain_member(archive.read(item)) if item.file_size < LARGEST_ZIP_MEMBER else ""
        yield f"## {item.filename}\n{text or '[Not read here. Unpack it to view it.]'}"


def read_attached(name: str, content: bytes) -> Lines:
    try:
        if kind_of(name, content):
            yield from read_any(name, content, "")
        else:
            yield plain_member(content) or "[Not read here. Unpack it to view it.]"
    except Exception as error:  # One attachment must not hide the others.
        yield f"[It cannot be read: {cause(error)}.]"


def look_at(content: bytes, kind: str, page: str, number: int) -> Lines:
    """A slide or a sheet comes with its image if it alone was chosen."""
    if page not in ("", OVERVIEW):
        yield Drawing(partial(office_drawing, content, kind, number))


def read_excel(content: bytes, page: str) -> Lines:
    def draw(number: int) -> tuple[str, list[str]]:
        sheets = ((n, s) for n, s in book.sheets.items() if len(s.content) > LARGEST_DRAWN_SHEET)
        starts = {name: sheet.only(*sheet.blocks[0][2:]) for name, sheet in sheets if sheet.blocks}
        words, images = office_drawing(with_members(content, starts), "xlsx", number)
        return words + " Its charts show only a large sheet's first rows." * bool(starts), images

    def look(number: int) -> Lines:
        if page not in ("", OVERVIEW):
            yield Drawing(partial(draw, number))

    computed = with_values(content, parts := office_parts(zipfile.ZipFile(io.BytesIO(content))))
    if computed.content is not content:
        parts = office_parts(zipfile.ZipFile(io.BytesIO(content := computed.content)))
    yield from (f"[{note}]" for note in computed.notes)
    book = Book(parts)
    yield from [Drawing(partial(draw, 0))] * (page == OVERVIEW)
    yield from read_workbook(book, page, computed.has_values, look)


def read_text_of(kind: str, content: bytes, page: str) -> Lines:
    look, file = partial(look_at, content, kind, page), io.BytesIO(content)
    has_pandoc = shutil.which("pandoc")
    readers = {
        "docx": lambda: read_word(office_parts(zipfile.ZipFile(file))),
        "pptx": lambda: read_slides(office_parts(zipfile.ZipFile(file)), page, look),
        "xls": lambda: read_old_workbook(content, page, look),
        "xlsb": lambda: read_binary_workbook(content, page, look),
        "rtf": lambda: read_rtf(content),
        "eml": lambda: read_mail(content, read_attached),
        "msg": lambda: read_outlook_mail(content, read_attached),
        "zip": lambda: read_zip(zipfile.ZipFile(file)),
    }
    if kind == "epub" or (kind == "odt" and has_pandoc):
        return iter([by_pandoc(content, kind)])
    return readers[kind]() if kind in readers else read_open_document(content, kind, page, look)


def read_any(name: str, content: bytes, page: str) -> Lines:
    if content.startswith(b"version https://git-lfs"):
        raise Unreadable("it is only a pointer of Git LFS, whose content was not fetched")
    kind = kind_of(name, content) or "pdf"
    if kind == "locked":
        raise Unreadable(LOCKED)
    if kind in ("doc", "ppt"):
        content, kind = by_libreoffice(content, kind, f"{kind}x"), f"{kind}x"
        if not content:
            raise Unreadable("it has the format of Office 2003. Ask for a .docx or .pptx")
    if kind == "pdf":
        yield from read_pdf(content, page)
    elif kind == "xlsx":
        yield from read_excel(content, page)
    elif page == OVERVIEW or (page and kind in PAGED_AS_A_WHOLE):
        if not (page == OVERVIEW or page.isdecimal()):
            raise Unreadable(f'page must be a number or "{OVERVIEW}"')
        yield Drawing(partial(office_drawing, content, kind, int(page) if page.isdecimal() else 0))
        yield "[View it without page for its text.]"
    else:
        yield from read_text_of(kind, content, page)


class Excerpt:
    """It takes the lines from `first` on while they fit, and then only counts."""

    def __init__(self, first: int, last: int, room: int) -> None:
        self.first, self.last, self.room = first, last, room
        self.lines, self.images = list[str](), list[str]()
        self.count, self.shown_to, self.deadline = 0, 0, float("inf")

    def add(self, item: str | Drawing | Block) -> None:
        if isinstance(item, str):
            for line in item.split("\n"):
                self._add_line(line)
        elif isinstance(item, Drawing):
            self._add_line("[]", item)
        elif self.shown_to or self.count + item.count < self.first:
            self.count += item.count
        else:
            for line in item.lines():
                self._add_line(line)

    def _add_line(self, line: str, drawing: Drawing | None = None) -> None:
        self.count += 1
        if self.count < self.first or self.shown_to:
            return
        is_full = (self.lines and len(line) > self.room) or (
            drawing and len(self.images) >= MOST_IMAGES
        )
        if is_full or self.count > self.last > 0:
            self.shown_to, self.deadline = self.count - 1, time.monotonic() + COUNTING_SECONDS
            return
        line = self._draw(drawing) if drawing else line
        self.lines.append(
            line if len(line) <= self.room else f"{line[: self.room]} [The line goes on.]"
        )
        self.room -= len(line) + 1

    def _draw(self, drawing: Drawing) -> str:
        try:
            words, images = drawing.draw()
        except Exception as error:  # The text is still of use.
            return f"[No image: {cause(error)}.]"
        self.images += images
        return f"[{words}]"


def excerpt(
    name: str, content: bytes, first: int, last: int, page: str, room: int
) -> tuple[str, list[str]]:
    taken = Excerpt(first, last, room)
    try:
        for item in read_any(name, content, page):
            taken.add(item)
            if time.monotonic() > taken.deadline:
                break
    except Exception as error:  # The libraries raise anything on a damaged file.
        if not taken.lines:
            raise Unreadable(cause(error)) from None
        taken.lines.append(f"[The rest cannot be read: {cause(error)}.]")
    if taken.shown_to and taken.shown_to != last:
        total = f"{'over ' * (time.monotonic() > taken.deadline)}{taken.count:,}"
        rest = f"Use view_range [{taken.shown_to + 1}, -1] for more."
        taken.lines.append(f"[It has {total} lines. {rest}]")
    return "\n".join(taken.lines), taken.images
