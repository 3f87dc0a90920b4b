"""Comparing two texts within limits of time and memory. Stop ends a comparison."""

from __future__ import annotations

import asyncio
from pathlib import Path

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.encodings import decode_text
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.own_programs import OwnProgram, scratch_folder
from copilot_pipe.workspace.originals import LARGEST_COMPARED_FILE

COMPARISON_SECONDS = 10
LARGEST_COMPARISON = 12 * LARGEST_COMPARED_FILE  # Texts grow in UTF-8, and each line gets a sign.
# `difflib` can take minutes, and no thread can be ended. `diff` exits with 1 for a difference.
DIFF_PROGRAM = "diff -U2 old new || [ $? = 1 ]"


async def compare_texts(state_dir: Path, old: bytes, new: bytes, language: str) -> list[str] | Say:
    """Give the lines of a unified diff without its header, or the reason why there are none."""
    if max(len(old), len(new)) > LARGEST_COMPARED_FILE:
        return Say.diff_too_large
    try:
        async with asyncio.timeout(COMPARISON_SECONDS), scratch_folder(state_dir) as folder:
            for name, content in (("old", old), ("new", new)):
                if "\0" in (text := await in_thread(decode_text, content, language)):
                    return Say.diff_not_text
                await finish_despite_stop(in_thread((folder / name).write_text, text, "utf-8"))
            unconfined = Confinement(SandboxFolders(folder, folder))
            diff = OwnProgram(
                DIFF_PROGRAM, unconfined, LARGEST_COMPARISON, interpreter=("/bin/sh",)
            )
            code, output = await diff.run()
    except TimeoutError:
        return Say.diff_too_large
    except ToolError as error:
        code, output = 1, str(error)
    if code:
        log.warning("A comparison failed: %s", output.strip()[-200:])
        return Say.diff_failed
    return await in_thread(lambda: output.replace("\r", "").split("\n")[2:-1]) or Say.diff_no_line
