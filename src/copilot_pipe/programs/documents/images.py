"""Pages, slides and sheets as images, by LibreOffice or else by the pinned renderers."""

from __future__ import annotations

import base64
import io
import itertools
import json
import math
import os
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .common import Unreadable, require

IMAGE_PIXELS, MOST_IMAGES = 1600, 4
TILES, TILE_COLUMNS, TILE_GAP, LABEL_PIXELS = 12, 3, 8, 22  # An overview's image has these tiles.
OFFICE_SECONDS = 40
FONT_FOLDERS = ("/usr/share/fonts", "/usr/local/share/fonts")
EXPORTS = {"p": "impress", "s": "calc", "t": "writer"}
GIVEN = "It is given as an image."
APPROXIMATE = {
    "pptx": "All text is drawn in Carlito, which lacks Chinese; charts and their labels are rough.",
    "docx": "Fonts are substituted, and text that no font of the server has is missing.",
    "xlsx": "It lacks Chinese, conditional formats, scaled numbers and most scripted charts.",
}
Draw = Callable[[int, int], Any]  # A page's index and a size in pixels give a PIL image.


def image_url(image: Any) -> str:
    image.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def contact_sheet(draw: Draw, pages: range) -> Any:
    from PIL import Image, ImageDraw

    width = IMAGE_PIXELS // TILE_COLUMNS
    tiles = [draw(page, width - TILE_GAP) for page in pages]
    height = max(tile.height for tile in tiles) + LABEL_PIXELS
    size = width * min(len(tiles), TILE_COLUMNS), height * math.ceil(len(tiles) / TILE_COLUMNS)
    sheet = Image.new("RGB", size, "#ccc")
    for place, tile in enumerate(tiles):
        left, top = place % TILE_COLUMNS * width, place // TILE_COLUMNS * height
        sheet.paste(tile, (left + TILE_GAP // 2, top + LABEL_PIXELS))
        ImageDraw.Draw(sheet).text(
            (left + 4, top + 2), str(pages[place] + 1), "black", font_size=16
        )
    return sheet


def drawn(draw: Draw, count: int, number: int) -> tuple[str, list[str]]:
    """The number 0 asks for an overview."""
    if number > count:
        raise Unreadable(f"page must be from 1 to {count}")
    if number:
        return GIVEN, [image_url(draw(number - 1, IMAGE_PIXELS))]
    pages = range(min(count, TILES * MOST_IMAGES))
    sheets = (contact_sheet(draw, pages[start : start + TILES]) for start in pages[::TILES])
    return f"The overview shows {len(pages)} of {count}.", list(map(image_url, sheets))


def pdf_pages(content: bytes, *, is_sheet: bool = False) -> tuple[Draw, int]:
    import pypdfium2

    document = pypdfium2.PdfDocument(content)
    document.init_forms()

    def draw(index: int, pixels: int) -> Any:
        width, height = (page := document[index]).get_size()
        # A sheet's page is as large as its cells, so only its first corner is legible.
        kept = (min(width, 1_400), min(height, 1_000)) if is_sheet else (width, height)
        crop = 0, height - kept[1], width - kept[0], 0
        return page.render(min(pixels / max(kept), 2.5), crop=crop).to_pil()

    return draw, len(document)


def pdf_drawing(content: bytes, number: int) -> tuple[str, list[str]]:
    return drawn(*pdf_pages(content), number)


def by_libreoffice(content: bytes, kind: str, target: str) -> bytes:
    """Give nothing where it is missing or fails."""
    if not (program := shutil.which("soffice")):
        return b""
    (source := Path(f"document.{kind}")).write_bytes(content)
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    line = [program, profile, "--headless", "--convert-to", target, "--outdir", "made", str(source)]
    try:
        subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, timeout=OFFICE_SECONDS)
        return Path("made", f"document.{target.partition(':')[0]}").read_bytes()
    except (subprocess.TimeoutExpired, FileNotFoundError):
        return b""


def libreoffice_pdf(content: bytes, kind: str, number: int) -> bytes:
    family = "p" if kind in ("pptx", "odp") else "s" if kind.startswith(("xl", "ods")) else "t"
    options = dict.fromkeys(("SinglePageSheets", "ExportHiddenSlides"), ("boolean", "true"))
    if family == "p":
        options["PageRange"] = "string", str(number or f"1-{TILES * MOST_IMAGES}")
    typed = json.dumps({key: {"type": t, "value": value} for key, (t, value) in options.items()})
    return by_libreoffice(content, kind, f"pdf:{EXPORTS[family]}_pdf_Export:{typed}")


def carlito() -> Path:
    require("rinoh-typeface-carlito")
    found = find_spec("rinoh_typeface_carlito")  # Importing it would need all of rinohtype.
    return Path(str(found and found.origin)).parent


def laid_out_deck(content: bytes) -> Any:
    require("betteroffice-pptx")
    import betteroffice_pptx

    deck = betteroffice_pptx.Presentation.open(content)
    for bold, italic in itertools.product((False, True), repeat=2):
        font = carlito() / f"Carlito-{'Bold' * bold + 'Italic' * italic or 'Regular'}.ttf"
        deck.register_font("Calibri", font.read_bytes(), bold=bold, italic=italic)
    return deck


def from_png(png: Any) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(png.bytes))


def slide_pages(content: bytes) -> tuple[Draw, int]:
    def draw(index: int, pixels: int) -> Any:
        layout = deck.render_slide(index)
        return from_png(deck.render_png(index, scale=pixels / max(layout.width, layout.height)))

    return draw, len(deck := laid_out_deck(content))


def sheet_pages(content: bytes) -> tuple[Draw, int]:
    require("betteroffice-xlsx")
    import betteroffice_xlsx

    book = betteroffice_xlsx.Workbook.open(content)
    render = partial(book.render_png, max_width=IMAGE_PIXELS, max_height=IMAGE_PIXELS * 3 // 4)

    def draw(index: int, pixels: int) -> Any:
        (image := from_png(render(index))).thumbnail((pixels, pixels))
        return image

    return draw, book.sheet_count


def word_pages(content: bytes) -> tuple[Draw, int]:
    require("rdocx")
    import rdocx

    folders = [carlito(), *map(Path, filter(os.path.isdir, FONT_FOLDERS))]
    return pdf_pages(rdocx.Document.from_bytes(content).to_pdf(font_dirs=folders))


def office_drawing(content: bytes, kind: str, number: int) -> tuple[str, list[str]]:
    is_sheet, is_deck = kind.startswith(("xl", "ods")), kind in ("pptx", "odp")
    if pdf := libreoffice_pdf(content, kind, number):
        (draw, count), remark = pdf_pages(pdf, is_sheet=is_sheet), "LibreOffice drew it."
        number = min(number, 1) if is_deck else number
    elif kind in APPROXIMATE:
        renderers = {"pptx": slide_pages, "xlsx": sheet_pages, "docx": word_pages}
        (draw, count), remark = renderers[kind](content), f"Approximate: {APPROXIMATE[kind]}"
    else:
        raise Unreadable(f"only LibreOffice draws .{kind}, and it is missing or has failed")
    words, images = drawn(draw, count, number)
    size = "A large sheet shows only its first corner, and rows may be too low. " * is_sheet
    size += f"Pages: {count}. " * bool(number and not (is_sheet or is_deck))
    return f"{words} {size}{remark}", images
