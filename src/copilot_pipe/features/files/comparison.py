"""Comparing two texts within limits of time and memory. Stop ends a comparison."""

from __future__ import annotations

import asyncio
from pathlib import Path

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.encodings import checked_text
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.workspace.originals import LARGEST_COMPARED_FILE

COMPARISON_SECONDS = 10
LARGEST_COMPARISON = 12 * LARGEST_COMPARED_FILE  # Texts grow in UTF-8, and each line gets a sign.
# `difflib` can take minutes, and no thread can be ended. `diff` exits with 1 for a difference.
DIFF_PROGRAM = "diff -U2 old new || [ $? = 1 ]"


async def compare_texts(state_dir: Path, old: bytes, new: bytes, language: str) -> list[str]:
    """Give the lines of a unified diff, without its header. A `ToolError` says why not."""
    if max(len(old), len(new)) > LARGEST_COMPARED_FILE:
        raise ToolError("The file is too large to compare.")
    try:
        async with asyncio.timeout(COMPARISON_SECONDS), scratch_folder(state_dir) as folder:
            for name, content in (("old", old), ("new", new)):
                text = await in_thread(checked_text, "The file", content, language)
                await finish_despite_stop(in_thread((folder / name).write_text, text, "utf-8"))
            unconfined = Confinement(SandboxFolders(folder, folder))
            diff = OwnProgram(
                DIFF_PROGRAM, unconfined, LARGEST_COMPARISON, interpreter=("/bin/sh",)
            )
            code, output = await diff.run()
    except TimeoutError:
        raise ToolError(f"The comparison was ended after {COMPARISON_SECONDS} seconds.") from None
    if code:
        raise ToolError(f"The comparison failed: {output.strip()[-200:]}")
    return await in_thread(lambda: output.replace("\r", "").split("\n")[2:-1])
