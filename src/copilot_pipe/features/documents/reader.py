"""Which files `view` reads as documents, and what it asks of the document program."""

from __future__ import annotations

import re
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.agent.runner import LONGEST_RESULT
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import as_text, well_formed
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.documents.program import DocumentFailure, DocumentProgram
from copilot_pipe.workspace.paths import read_inside

DOCUMENT_NAME = re.compile(
    r"\.(pdf|zip|(do[ct]|xl[st]|p[po]t|pps)[xmb]?|o[dt][tsp]|rtf|epub|eml|msg)$", re.I
)


class View(BaseModel):
    path: str
    view_range: list[int] = Field(default_factory=list)
    page: int | str = Field(
        0, description='A page, slide or sheet, with its image. "all" gives an overview'
    )
    encoding: str = ""

    @property
    def lines(self) -> list[int]:
        first, last, *_ = *(self.view_range or [1]), -1
        return [max(first, 1), last]


def is_document(root: Path, path: str) -> bool:
    """Many systems export HTML or CSV under an Office file's name, and that is text. It blocks."""
    if not DOCUMENT_NAME.search(path):
        return False
    with read_inside(root, path) as file:
        is_binary = file.read(5).startswith((b"PK", b"\xd0\xcf", b"{\\rtf"))
    return is_binary or path.lower().endswith((".pdf", ".eml"))


async def read_document(program: DocumentProgram, root: Path, given: View) -> ToolOutput:
    (first, last), page = given.lines, str(given.page or "").strip()
    page = {"0": "", "all": "all"}.get(page.lower(), page)
    order = {"name": given.path, "first": first, "last": last, "page": page, "room": LONGEST_RESULT}
    try:
        with await in_thread(read_inside, root, given.path) as file:
            async with program.running({"view": order}, file) as (answer, _):
                text, images = as_text(answer.get("text")), answer.get("images") or ()
    except DocumentFailure as failure:
        raise ToolError(f"{given.path} cannot be read: {failure}.") from None
    return ToolOutput(well_formed(text) or "It holds no text there.", tuple(map(str, images)))
