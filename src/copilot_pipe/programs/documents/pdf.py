"""Reading PDF files."""

from __future__ import annotations

import io
import re
import unicodedata
from functools import partial
from typing import Any

from .common import LOCKED, OVERVIEW, Drawing, Lines, Unreadable, chosen, is_wide
from .images import pdf_drawing

SCAN_CHARACTERS, SHORTEST_PROSE = 100, 24
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")
JOINED_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\ufefc]+")  # Ligatures, and Arabic letters' shapes.


def is_prose(text: str) -> bool:
    letters = (1 + is_wide(one) for one in text if one.isalpha())
    return sum(letters) >= SHORTEST_PROSE


def page_text(page: Any) -> str:
    """The layout keeps a table's columns. It mixes columns of prose, loses rotated text, and
    reverses what is written from right to left.
    """
    text = page.extract_text() if "/Contents" in page else ""
    if text and not RIGHT_TO_LEFT.search(text):
        layout = page.extract_text(extraction_mode="layout")
        lines = [line for line in layout.split("\n") if line]
        pieces = (re.split(" {5,}", line.strip()) for line in lines)
        in_columns = sum(len(row) > 1 and all(map(is_prose, row)) for row in pieces)
        is_whole = len("".join(layout.split())) >= len("".join(text.split()))
        if is_whole and in_columns <= max(len(lines) / 3, 2):
            # Only a line with a wide gap needs its spaces. In others they come from justifying.
            text = "\n".join(line if "   " in line else " ".join(line.split()) for line in lines)
    return JOINED_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)


def read_pdf(content: bytes, wanted: str) -> Lines:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable(LOCKED)
    yield f"[Pages: {len(reader.pages)}. Drawings are not read; give page to see one as an image.]"
    if wanted == OVERVIEW:
        yield Drawing(partial(pdf_drawing, content, 0))
        return
    for name, field in (reader.get_fields() or {}).items():
        if "/FT" in field:
            label = f" ({field.alternate_name})" if field.alternate_name not in (None, name) else ""
            yield f"[Form field {name}{label}: {str(field.value or '').removeprefix('/')}]"
    for number, page in chosen(reader.pages, wanted):
        yield f"## Page {number}"
        yield (text := page_text(page))
        for note in (item.get_object() for item in page.annotations or ()):
            if "/Contents" in note:
                yield f"[Comment: {note['/Contents']}]"
            if "/A" in note and "/URI" in note["/A"] and note["/A"]["/URI"] not in text:
                yield f"[Link: {note['/A']['/URI']}]"
        pictures, length = len(page.images), len("".join(text.split()))
        if wanted or not length or (pictures and length < SCAN_CHARACTERS):
            yield Drawing(partial(pdf_drawing, content, number))
        elif pictures:
            yield f"[Pictures on this page, not read: {pictures}]"
