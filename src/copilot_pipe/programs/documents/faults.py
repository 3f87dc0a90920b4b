"""Faults of layout that need no eyes. Sizes on a slide are in pixels, at 96 to the inch."""

from __future__ import annotations

import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .cells import shown_width
from .common import Unreadable, is_wide, with_members, xml
from .images import laid_out_deck
from .sheets import Book

EMU_PER_PIXEL, TOLERANCE = 9_525, 8
CHECKED_BLOCKS, CELL_PADDING, DEFAULT_COLUMN = 10, 0.71, 9.14
FOOTERS = ("dt", "ftr", "sldNum")
Box = tuple[float, float, float, float]  # The order is left, top, right, bottom.


@dataclass(frozen=True)
class Item:
    name: str
    box: Box
    is_backdrop: bool = False  # Pictures and filled shapes may lie wholly behind other things.
    is_label: bool = False  # A text box may lie wholly on a chart.


def box_of(drawn: dict[str, Any]) -> Box:
    width, height = drawn.get("w", drawn.get("width")), drawn.get("h", drawn.get("height"))
    return drawn["x"], drawn["y"], drawn["x"] + width, drawn["y"] + height


def is_within(inner: Box, outer: Box) -> bool:
    margins = inner[0] - outer[0], inner[1] - outer[1], outer[2] - inner[2], outer[3] - inner[3]
    return min(margins) > -TOLERANCE


def collide(one: Item, other: Item) -> bool:
    a, b = one.box, other.box
    if min(min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])) < TOLERANCE:
        return False
    return not any(
        is_within(front.box, back.box)
        and (back.is_backdrop or (front.is_label and not back.is_label))
        for front, back in ((one, other), (other, one))
    )


def all_shapes(shapes: Any, *, is_grouped: bool = False) -> Iterator[tuple[Any, bool]]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from all_shapes(shape.shapes, is_grouped=True)
        elif not hasattr(shape, "begin_x") and shape.width is not None:
            yield shape, is_grouped


def slide_faults(slide: Any, page: Box, primitives: list[dict[str, Any]]) -> Iterator[str]:
    """The renderer knows where the lines of a text lie, and how far a table has grown."""
    laid_out = {(one.get("objectId"), one["kind"]): one for one in primitives}
    items = []
    for shape, is_grouped in all_shapes(slide.shapes):
        text = " ".join(shape.text_frame.text.split()) if shape.has_text_frame else ""
        name = f'"{text[:30]}{"…" * (len(text) > 30)}"' if text else shape.name
        if shape.is_placeholder and shape.has_text_frame and not text:
            if shape.element.ph.get("type") not in FOOTERS:
                yield f"the placeholder {name} is empty"
            continue
        kinds = ("textBox", "table", "chart", "image", "shape")
        drawn = next(filter(None, (laid_out.get((shape.shape_id, kind)) for kind in kinds)), {})
        if (is_grouped and not drawn) or shape.rotation % 180:
            continue
        edges = shape.left, shape.top, shape.left + shape.width, shape.top + shape.height
        box = box_of(drawn) if drawn else tuple(edge / EMU_PER_PIXEL for edge in edges)
        is_panel = shape.has_text_frame and not (shape.is_placeholder or shape.element.is_textbox)
        if lines := [box_of(line) for line in drawn.get("lines", ()) if line["width"]]:
            sides = list(zip(*lines, strict=True))
            ink = min(sides[0]), min(sides[1]), max(sides[2]), max(sides[3])
            # A box that does not wrap is as large as its text, whatever size it has.
            if not is_within(ink, box) and (is_panel or shape.text_frame.word_wrap is not False):
                yield f"the text {name} overflows its box"
            box = box if is_panel else ink
        if text or not shape.has_text_frame:  # A shape without text is decoration.
            is_picture = shape.element.tag.endswith("}pic")
            is_label = bool(text) and not shape.is_placeholder and not is_panel
            items.append(Item(name, box, is_picture or is_panel, is_label))
            if not is_within(box, page) and not is_within(page, box):
                yield f"{name} leaves the slide"
    for one, other in itertools.combinations(items[:200], 2):
        if collide(one, other):
            yield f"{one.name} overlaps {other.name}"


def with_measurable_text(content: bytes) -> bytes:
    """The renderer's font lacks Chinese. A dash is about as wide, and a line can break after it."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    slides = {
        n: archive.read(n).decode() for n in archive.namelist() if re.search(r"slides/\w+\.xml$", n)
    }
    dashed = {
        name: re.sub(r"[^\0-\u10ff]", lambda m: "—" if is_wide(m[0]) else m[0], text)
        for name, text in slides.items()
    }
    changed = {name: text.encode() for name, text in dashed.items() if text != slides[name]}
    return with_members(content, changed) if changed else content


def deck_faults(content: bytes) -> Iterator[str]:
    import pptx

    deck: Any = pptx.Presentation(io.BytesIO(content))
    page = 0, 0, deck.slide_width / EMU_PER_PIXEL, deck.slide_height / EMU_PER_PIXEL
    try:
        renderer = laid_out_deck(with_measurable_text(content))
    except Unreadable as reason:
        renderer = None
        yield f"Only boxes were checked, not where their text lies, because {reason}."
    for index, slide in enumerate(deck.slides):
        primitives = renderer.render_slide(index).to_dict()["primitives"] if renderer else []
        yield from (
            f"Slide {index + 1}: {fault}." for fault in slide_faults(slide, page, primitives)
        )


def workbook_faults(book: Book) -> Iterator[str]:
    from openpyxl.worksheet.cell_range import MultiCellRange

    for worksheet in book.book.worksheets:
        outline = xml((sheet := book.sheets[worksheet._worksheet_path]).only(0, 0))
        merged = MultiCellRange([one.get("ref") for one in outline.iter("{*}mergeCell")][:1_000])
        stated = next(iter(outline.xpath("*/@defaultColWidth")), DEFAULT_COLUMN)
        columns: list[dict[str, str]] = [one.attrib for one in outline.iter("{*}col")]
        needed: dict[str, float] = {}
        blocks = {*sheet.blocks[:CHECKED_BLOCKS], *sheet.blocks[-1:]}  # Totals come last.
        found = (one for block in blocks for _, row in book.rows(sheet, block) for one in row)
        for cell in (
            book.cell(one) for one in found if one["style_id"] and one["data_type"] in "nd"
        ):
            width = shown_width(cell.value, cell.number_format) * (cell.font.sz or 11) / 11
            own = next((c for c in columns if int(c["min"]) <= cell.column <= int(c["max"])), {})
            is_exempt = own.get("hidden") in ("1", "true") or cell.alignment.shrink_to_fit
            is_narrow = width + CELL_PADDING > float(own.get("width", stated))
            if is_narrow and not is_exempt and cell.coordinate not in merged:
                needed[cell.column_letter] = max(needed.get(cell.column_letter, 0), width)
        for letter, width in sorted(needed.items()):
            advice = f"It needs width {width + 2:.0f}."
            yield f"Sheet {worksheet.title}: column {letter} shows ###. {advice}"
