"""Computing a workbook's formulas, and storing nothing but their values."""

from __future__ import annotations

import io
import re
import zipfile
from dataclasses import dataclass

from .common import Parts, Unreadable, office_parts, require, with_members

FORMULA = rb"(?:</(?:\w+:)?f>|<(?:\w+:)?f [^>]*/>)\s*"
# An empty value is a real one only for a formula that gives text.
NO_VALUE = re.compile(FORMULA + rb"(?:</(?:\w+:)?c>|<(?:\w+:)?v\s*/>|<(?:\w+:)?v></)")
ZERO_VALUE = re.compile(FORMULA + rb"<(?:\w+:)?v>0</")
STATED_SIZE = re.compile(rb"<(?:\w+:)?dimension [^>]*/>")
LISTED_ERRORS = 5


@dataclass(frozen=True)
class Computed:
    content: bytes
    has_values: bool = True
    notes: tuple[str, ...] = ()


def sheets_with_formulas(parts: Parts) -> list[bytes]:
    sheets = (content for name, content in parts.items() if "worksheets/" in name)
    return [content for content in sheets if b"</f>" in content or b":f>" in content]


def lacks_values(parts: Parts) -> bool:
    """Libraries store no value or a zero, and ask Excel to compute them on loading."""
    sheets = sheets_with_formulas(parts)
    for sheet in sheets:
        for found in NO_VALUE.finditer(sheet):
            if b't="str"' not in sheet[sheet.rfind(b"c r=", 0, found.start()) : found.start()]:
                return True
    is_left_to_excel = re.search(rb'fullCalcOnLoad="(1|true)', parts.get("xl/workbook.xml", b""))
    return bool(is_left_to_excel) and any(map(ZERO_VALUE.search, sheets))


def is_scripted(content: bytes) -> bool:
    """Office programs store no file modes in their archives, and Python and zip always do."""
    return any(item.external_attr >> 16 for item in zipfile.ZipFile(io.BytesIO(content)).infolist())


def recalculated(content: bytes) -> Computed:
    require("formualizer")
    import formualizer

    try:
        result = formualizer.recalculate_xlsx_bytes(content, error_location_limit=LISTED_ERRORS)
    except (OSError, ValueError, RuntimeError) as refusal:
        # Many programs state a wrong size, and a sheet needs none.
        parts = office_parts(zipfile.ZipFile(io.BytesIO(content)))
        sized = {name: part for name, part in parts.items() if STATED_SIZE.search(part, 0, 5_000)}
        if sized and "worksheet dimension" in str(refusal):
            bare = {name: STATED_SIZE.sub(b"", part, 1) for name, part in sized.items()}
            return recalculated(with_members(content, bare))
        raise Unreadable(f"the engine declined: {str(refusal)[:300]}") from None
    summary = result["summary"]
    if unknown := [function["name"] for function in summary.get("unknown_functions", ())]:
        # It would store #NAME? where Excel may well have a value.
        raise Unreadable(f"the engine does not know {', '.join(unknown[:20])}")
    notes = (
        f"Cells with {error}: {found['count']}, such as {', '.join(found['locations'])}."
        for error, found in summary.get("error_summary", {}).items()
    )
    return Computed(result["bytes"] if result["cache_cells_changed"] else content, True, (*notes,))


def with_values(content: bytes, parts: Parts, *, is_original: bool = False) -> Computed:
    """The values that Excel stored stay, unless a script has changed the file since."""
    if not sheets_with_formulas(parts):
        return Computed(content)
    is_lacking = lacks_values(parts)
    if not is_lacking and (is_original or not is_scripted(content)):
        return Computed(content)
    try:
        return recalculated(content)
    except Unreadable as reason:
        state = "have no values" if is_lacking else "keep values that may be outdated"
        note = f"Its formulas {state} until Excel computes them, because {reason}."
        return Computed(content, not is_lacking, (note,))
