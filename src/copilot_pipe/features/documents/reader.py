"""Reading PDF, Word, Excel, PowerPoint and zip files, in the sandbox where there is one."""

from __future__ import annotations

import asyncio
import json
import re
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.agent.runner import LONGEST_RESULT
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.sandbox.access import Sandbox
from copilot_pipe.features.sandbox.launcher import SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.workspace.paths import read_inside

DOCUMENT_NAME = re.compile(r"\.(pdf|zip|(do[ct]|xl[st]|p[po]t|pps)[xmb]?|od[tsp])$", re.I)
DOCUMENT_SECONDS = 60
LARGEST_EXCERPT = 20_000_000  # The unit is bytes, and includes the images.
DOCUMENT_READER = (Path(__file__).parents[2] / "programs/read_document.py").read_text()


class View(BaseModel):
    path: str
    view_range: list[int] = Field(default_factory=list)
    page: int | str = Field(0, description="One sheet or slide, or a PDF page with its image")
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
        return file.read(2) in (b"PK", b"\xd0\xcf") or path.lower().endswith(".pdf")


async def read_document(root: Path, given: View, sandbox: Sandbox, state_dir: Path) -> ToolOutput:
    async with scratch_folder(state_dir) as folder:
        reader = OwnProgram(
            DOCUMENT_READER, sandbox.confine(SandboxFolders(folder, folder)), LARGEST_EXCERPT
        )
        try:
            with await in_thread(read_inside, root, given.path) as file:
                async with asyncio.timeout(DOCUMENT_SECONDS):
                    code, output = await reader.run(
                        *given.lines, given.page, LONGEST_RESULT, stdin=file
                    )
        except TimeoutError:
            code, output = 1, f"it took more than {DOCUMENT_SECONDS} seconds"
    if code:
        cause = output.strip().rpartition("\n")[2] or "the reader crashed"
        raise ToolError(f"{given.path} cannot be read: {cause}.")
    text, images = await in_thread(json.loads, output)
    return ToolOutput(str(text) or "It holds no text there.", tuple(map(str, images)))
