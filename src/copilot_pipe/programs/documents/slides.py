"""Reading PowerPoint files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .common import (
    Lines,
    Parts,
    chosen,
    csv_line,
    letters,
    packed,
    roman,
    text_in,
    unread,
    xml,
)


def point_label(kind: str, count: int) -> str:
    """PowerPoint names a numbering by its parts, as in alphaLcParenR."""
    number = letters(count) if "alpha" in kind else roman(count) if "roman" in kind else str(count)
    ending = "." if "Period" in kind else ")" * ("Paren" in kind)
    return f"{'(' * ('Both' in kind)}{number.upper() if 'Uc' in kind else number}{ending} "


def read_paragraphs(frame: Any) -> Lines:
    counts: dict[int, int] = {}
    for line in (line for line in frame.paragraphs if line.text.strip()):
        numbering, level, label = line._p.find("{*}pPr/{*}buAutoNum"), line.level, ""
        counts = {n: count for n, count in counts.items() if n < level + (numbering is not None)}
        if numbering is not None:
            counts[level] = counts.get(level, int(numbering.get("startAt", 1)) - 1) + 1
            label = point_label(numbering.get("type"), counts[level])
        links = dict.fromkeys(filter(None, (run.hyperlink.address for run in line.runs)))
        text = line.text.replace("\v", "\n") + "".join(f" <{address}>" for address in links)
        yield "  " * level + label + text


def read_chart(chart: Any) -> Lines:
    space = chart._chartSpace
    yield f"[Chart{': ' * bool(title := text_in(space))}{title}]"
    for place, series in enumerate(space.iter("{*}ser")):
        for kind in ("cat", "xVal", "val", "yVal")[bool(place) :]:
            if values := [one.text for one in series.iterfind(f"{{*}}{kind}//{{*}}v")]:
                name = series.findtext("{*}tx//{*}v") if kind in ("val", "yVal") else ""
                yield csv_line([name, *values])


def read_shapes(shapes: Any) -> Lines:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from read_shapes(shape.shapes)
        elif getattr(shape, "has_table", False):
            yield from (csv_line(cell.text for cell in row.cells) for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield from read_chart(shape.chart)
        elif shape.has_text_frame:
            yield from read_paragraphs(shape.text_frame)
        elif not hasattr(shape, "begin_x"):  # A connector is only a line.
            yield unread(shape.element)


def read_slides(parts: Parts, page: str, look: Callable[[int], Lines]) -> Lines:
    import pptx

    for number, slide in chosen(pptx.Presentation(packed(parts)).slides, page):
        yield f"## Slide {number}" + (" (hidden)" if slide.element.get("show") == "0" else "")
        yield from look(number)
        yield from read_shapes(slide.shapes)
        for newer in slide.element.iterfind(".//{*}spTree//{*}Choice"):
            yield f"[Equation or other object, layout not read: {text_in(newer)}]"
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text:
            yield f"Notes: {notes.text}"
        for link in slide.part.rels.values():
            if link.reltype.endswith("/comments"):
                for comment in xml(link.target_part.blob).iter("{*}cm"):
                    yield f"[Comment: {' '.join(comment.itertext())}]"
