"""Running the document program, in the sandbox where there is one."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.chat.worker import Worker
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, parse_json
from copilot_pipe.features.documents.libraries import (
    DOCUMENT_PINS,
    DocumentLibraries,
    has_libreoffice,
    library_folder,
    usable_libraries,
)
from copilot_pipe.features.sandbox.access import Sandboxes
from copilot_pipe.features.sandbox.launcher import SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.openwebui.server import HostServer
from copilot_pipe.workspace.paths import save_inside

DOCUMENT_SECONDS = 60
LARGEST_DOCUMENT = 600_000_000  # The program writes no larger file.
DOCUMENT_MODULES = {
    "common": (Path(__file__).parents[2] / "programs/documents/common.py").read_text(),
    "cells": (Path(__file__).parents[2] / "programs/documents/cells.py").read_text(),
    "word": (Path(__file__).parents[2] / "programs/documents/word.py").read_text(),
    "sheets": (Path(__file__).parents[2] / "programs/documents/sheets.py").read_text(),
    "formulas": (Path(__file__).parents[2] / "programs/documents/formulas.py").read_text(),
    "slides": (Path(__file__).parents[2] / "programs/documents/slides.py").read_text(),
    "images": (Path(__file__).parents[2] / "programs/documents/images.py").read_text(),
    "pdf": (Path(__file__).parents[2] / "programs/documents/pdf.py").read_text(),
    "other_formats": (
        Path(__file__).parents[2] / "programs/documents/other_formats.py"
    ).read_text(),
    "reading": (Path(__file__).parents[2] / "programs/documents/reading.py").read_text(),
    "faults": (Path(__file__).parents[2] / "programs/documents/faults.py").read_text(),
    "delivery": (Path(__file__).parents[2] / "programs/documents/delivery.py").read_text(),
    "start": (Path(__file__).parents[2] / "programs/documents/start.py").read_text(),
}
DOCUMENT_START = "import sys; sys.path.append(''); from documents.start import main; main()"


class DocumentFailure(ToolError):
    """Its text is a clause that gives the cause."""


def write_modules(folder: Path) -> None:
    for name, source in {"__init__": "", **DOCUMENT_MODULES}.items():
        save_inside(folder, f"documents/{name}.py", source.encode())


@dataclass(frozen=True, repr=False)
class DocumentProgram:
    context: ToolContext
    server: HostServer
    sandboxes: Sandboxes
    libraries: DocumentLibraries

    @contextlib.asynccontextmanager
    async def running(self, order: Json, file: BinaryIO) -> AsyncIterator[tuple[Json, Path]]:
        """Give its answer, and the folder in which it ran. What it asks for is fetched first."""
        settings, refused = self.context.settings, dict[str, str]()
        while True:
            paths = await in_thread(usable_libraries, settings.state_dir)
            known = dict.fromkeys(paths, "") | refused
            places = {"paths": list(filter(None, paths.values())), "libraries": known}
            async with scratch_folder(settings.state_dir) as folder:
                answer = await self._run(order | places, file, folder)
                if (name := answer.get("needs")) not in DOCUMENT_PINS.keys() - known.keys():
                    yield answer, folder
                    return
            if reason := await self.libraries.fetch(self.context, self.server, str(name)):
                refused[str(name)] = reason

    async def _run(self, order: Json, file: BinaryIO, folder: Path) -> Json:
        sandbox = await self.sandboxes.find(self.context.settings)
        libraries = library_folder(self.context.settings.state_dir) if order["paths"] else None
        # LibreOffice does not start without a socket of its own.
        has_localhost = sandbox.has_localhost and await in_thread(has_libreoffice)
        folders = SandboxFolders(folder, folder, libraries, has_localhost=has_localhost)
        program = OwnProgram(DOCUMENT_START, sandbox.confine(folders), LARGEST_DOCUMENT)
        await in_thread(write_modules, folder)
        file.flush()
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        try:
            async with asyncio.timeout(DOCUMENT_SECONDS):
                code, output = await program.run(json.dumps(order), stdin=file)
        except TimeoutError:
            code, output = 1, f"it took more than {DOCUMENT_SECONDS} seconds"
        if code:
            raise DocumentFailure(output.strip().rpartition("\n")[2][:500] or "the reader crashed")
        return as_object(await in_thread(parse_json, output))


def document_program(context: ToolContext, worker: Worker) -> DocumentProgram:
    shared = worker.shared(Sandboxes), worker.shared(DocumentLibraries)
    return DocumentProgram(context, worker.host.server, *shared)
