"""Reading workbooks. Only the rows that are shown are parsed, so that size costs little."""

from __future__ import annotations

import datetime
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from .cells import ELAPSED_TIME, cell_text
from .common import (
    Block,
    Lines,
    Parts,
    chosen,
    csv_line,
    packed,
    related,
    require,
    text_in,
    unread,
    xml,
)

BLOCK_ROWS, LISTED_FORMULAS = 200, 20
Row = tuple[int, list[dict[str, Any]]]


class SharedStrings:
    def __init__(self, content: bytes) -> None:
        starts = re.finditer(rb"<(?:\w+:)?si[ />]", content)
        self._content, self._places = content, [found.start() for found in starts]
        self._places.append(content.rfind(b"</"))

    def __getitem__(self, index: int) -> str:
        from openpyxl.cell.text import Text

        content, places = self._content, self._places
        whole = content[: places[0]] + content[places[index] : places[index + 1]]
        text: str = Text.from_tree(xml(whole + content[places[-1] :])[0]).content
        return text.replace("_x000D_", "").replace("x005F_", "")


class Sheet:
    """A worksheet's XML in three pieces: what precedes its rows, the rows, and what follows."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        opening = re.search(rb"<(\w+:|)sheetData\s*(/?)>", content)
        self.prefix, self.start = (opening[1], opening.end()) if opening else (b"", len(content))
        has_rows = opening and not opening[2]
        self.end = content.rfind(b"</%bsheetData>" % self.prefix) if has_rows else self.start
        self.head, self.tail = content[: self.start], content[self.end :]

    @cached_property
    def blocks(self) -> list[tuple[int, int, int, int]]:
        """Each has its first and last row's number and its span. Empty last rows are left out."""
        prefix, content = self.prefix, self.content
        last = max(
            content.rfind(b"</%b%b>" % (prefix, tag), 0, self.end) for tag in (b"v", b"t", b"f")
        )
        rows = re.compile(rb'<%brow\b(?:[^>]*? r="(\d+)")?' % prefix)
        numbers, places = [0], []
        for found in rows.finditer(content, self.start, max(last, self.start)):
            numbers.append(int(found[1] or numbers[-1] + 1))
            places.append(found.start())
        closing = b"</%brow>" % prefix
        places.append(content.find(closing, last) + len(closing))
        edges = itertools.pairwise([*range(0, len(places) - 1, BLOCK_ROWS), len(places) - 1])
        return [(numbers[a] + 1, numbers[b], places[a], places[b]) for a, b in edges]

    def only(self, start: int, end: int) -> bytes:
        return self.head + self.content[start:end] + self.tail


class Book:
    def __init__(self, parts: Parts) -> None:
        import openpyxl

        self.parts, main = parts, next(related(parts, "", "officeDocument"))
        self.sheets = {n: Sheet(parts[n]) for n in related(parts, main, "worksheet") if n in parts}
        outline = parts | {name: sheet.only(0, 0) for name, sheet in self.sheets.items()}
        self.strings = SharedStrings(b"")
        for name in related(parts, main, "sharedStrings"):
            self.strings, outline[name] = SharedStrings(parts.get(name, b"")), b"<sst/>"
        self.book = openpyxl.load_workbook(packed(outline), read_only=True, keep_links=False)

    def rows(self, sheet: Sheet, block: tuple[int, ...], *, as_values: bool = True) -> list[Row]:
        from openpyxl.worksheet._reader import WorkSheetParser

        closing = b"</%bsheetData></%bworksheet>" % (sheet.prefix, sheet.prefix)
        source = io.BytesIO(sheet.head + sheet.content[block[2] : block[3]] + closing)
        book = self.book
        formats = book._date_formats, book._timedelta_formats
        parser = WorkSheetParser(source, self.strings, as_values, book.epoch, *formats)
        parser.row_counter = block[0] - 1
        return list(parser.parse())

    def cell(self, found: dict[str, Any]) -> Any:
        from openpyxl.cell.read_only import ReadOnlyCell

        return ReadOnlyCell(self.book.worksheets[0], **found)

    def formulas(self, sheet: Sheet, block: tuple[int, ...]) -> dict[str, str]:
        if sheet.content.find(b"<%bf" % sheet.prefix, *block[2:]) < 0:
            return {}
        rows = self.rows(sheet, block, as_values=False)
        cells = (self.cell(one) for _, row in rows for one in row if one["data_type"] == "f")
        texts = {cell.coordinate: str(getattr(cell.value, "text", cell.value)) for cell in cells}
        return {name: "=(as above)" if text == "=" else text for name, text in texts.items()}

    def links(self, part: str) -> dict[str, str]:
        folder, _, name = part.rpartition("/")
        relations = xml(self.parts.get(f"{folder}/_rels/{name}.rels", b"<none/>"))
        targets, found = {link.get("Id"): link.get("Target") for link in relations}, {}
        for link in xml(self.sheets[part].only(0, 0)).iter("{*}hyperlink"):
            target = next((targets.get(v, "") for k, v in link.items() if k.endswith("}id")), "")
            place = link.get("location")
            found[link.get("ref").partition(":")[0]] = f"{target}#{place}" if place else target
        return found


def with_link(text: str, address: str | None) -> str:
    return f"{text} <{address}>".lstrip() if address and address != text else text


def block_lines(
    book: Book, sheet: Sheet, block: tuple[int, ...], links: dict[str, str], has_values: bool
) -> list[str]:
    lines = [""] * (block[1] - block[0] + 1)
    formulas = {} if has_values else book.formulas(sheet, block)
    for number, row in book.rows(sheet, block):
        texts = [""] * max((one["column"] for one in row), default=0)
        for cell in map(book.cell, row):
            text, name = cell_text(cell.value, cell.number_format or ""), cell.coordinate
            # A program that does not calculate stores no value, or a zero.
            text = formulas[name] if name in formulas and not cell.value else text
            texts[cell.column - 1] = with_link(text, links.get(name))
        lines[number - block[0]] = csv_line(texts)
    return lines


def sheet_lines(book: Book, part: str, has_values: bool) -> Lines:
    sheet, links = book.sheets[part], book.links(part)
    for block in sheet.blocks:
        lines = partial(block_lines, book, sheet, block, links, has_values)
        yield Block(block[1] - block[0] + 1, lines)
    if count := sum(sheet.content.count(b"<%bf%b" % (sheet.prefix, end)) for end in (b" ", b">")):
        found = (item for block in sheet.blocks for item in book.formulas(sheet, block).items())
        listed = "; ".join(map(" ".join, itertools.islice(found, LISTED_FORMULAS)))
        yield f"[Formulas: {count}, starting with {listed}]"
    if merged := re.findall(rb'mergeCell ref="([\w:]+)"', sheet.tail):
        yield f"[Merged cells: {b' '.join(merged).decode()}]"
    for extra in (xml(book.parts[n]) for n in related(book.parts, part, "comments", "drawing")):
        for note in extra.iter("{*}comment"):
            yield f"[Comment on {note.get('ref')}: {text_in(note)}]"
        yield from map(unread, extra.iter("{*}graphicFrame", "{*}pic"))
        yield from filter(None, map(text_in, extra.iter("{*}p")))


def read_workbook(book: Book, page: str, has_values: bool, look: Callable[[int], Lines]) -> Lines:
    yield f"[Sheets: {csv_line(book.book.sheetnames)}]"
    for number, name in chosen(book.book.sheetnames, page):
        sheet = book.book[name]
        yield f"## Sheet {name}" + ("" if sheet.sheet_state == "visible" else " (hidden)")
        yield from look(number)
        if sheet in book.book.chartsheets:
            yield "[Chart, not read]"
        else:
            yield from sheet_lines(book, sheet._worksheet_path, has_values)


def row_blocks(count: int, row: Callable[[int], Iterator[str]]) -> Lines:
    def lines(numbers: range) -> list[str]:
        return [csv_line(row(number)) for number in numbers]

    for start in range(0, count, BLOCK_ROWS):
        numbers = range(start, min(start + BLOCK_ROWS, count))
        yield Block(len(numbers), partial(lines, numbers))


def read_old_workbook(content: bytes, page: str, look: Callable[[int], Lines]) -> Lines:
    import xlrd

    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=sys.stderr)

    def shown(sheet: Any, row: int) -> Iterator[str]:
        for column, cell in enumerate(sheet.row(row)):
            value, form = cell.value, book.format_map.get(book.xf_list[cell.xf_index].format_key)
            number_format = form.format_str if form else ""
            if isinstance(value, float) and ELAPSED_TIME.search(number_format):
                value = datetime.timedelta(days=value)
            elif cell.ctype == xlrd.XL_CELL_DATE:
                moment = xlrd.xldate_as_datetime(value, book.datemode)
                value = moment.time() if value < 1 else moment
            elif cell.ctype in (xlrd.XL_CELL_BOOLEAN, xlrd.XL_CELL_ERROR):
                is_error = cell.ctype == xlrd.XL_CELL_ERROR
                value = xlrd.error_text_from_code[value] if is_error else bool(value)
            address = getattr(sheet.hyperlink_map.get((row, column)), "url_or_path", None)
            yield with_link(cell_text(value, number_format), address)

    yield f"[Sheets: {csv_line(book.sheet_names())}. Charts and pictures in .xls are not read.]"
    for number, name in chosen(book.sheet_names(), page):
        sheet = book.sheet_by_name(name)
        yield f"## Sheet {sheet.name}" + (" (hidden)" if sheet.visibility else "")
        yield from look(number)
        yield from row_blocks(sheet.nrows, partial(shown, sheet))
        for (row, column), note in sheet.cell_note_map.items():
            yield f"[Comment on {xlrd.cellname(row, column)}: {note.text}]"


def read_binary_workbook(content: bytes, page: str, look: Callable[[int], Lines]) -> Lines:
    require("python-calamine")
    import python_calamine

    def shown(rows: list[list[Any]], row: int) -> Iterator[str]:
        return (cell_text(value, "") for value in rows[row])

    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
    unread_parts = "currencies, units, formulas, links, comments and charts"
    yield f"[Sheets: {csv_line(book.sheet_names)}. In .xlsb, {unread_parts} are not read.]"
    for number, name in chosen(book.sheet_names, page):
        yield f"## Sheet {name}"
        yield from look(number)
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        yield from row_blocks(len(rows), partial(shown, rows))
