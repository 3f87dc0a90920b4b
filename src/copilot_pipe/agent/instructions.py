"""The instructions that a repository holds for agents."""

from __future__ import annotations

import contextlib
import glob
import io
import re
from pathlib import Path, PurePosixPath

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.messages import Call
from copilot_pipe.workspace.agents_file import (
    INSTRUCTIONS_FILE,
    LONGEST_INSTRUCTIONS,
    instructions_text,
)
from copilot_pipe.workspace.paths import read_inside
from copilot_pipe.workspace.scanning import REBUILDABLE_NAMES

REPOSITORY_FILES = (INSTRUCTIONS_FILE, ".github/copilot-instructions.md")
NAMED_FOLDER = re.compile(r"""(?:\bcd|\s-C) +["']?([\w./-]+)|(?<![\w.:/-])([\w./-]+)/""")
MOST_REPOSITORIES = 8


def named_folders(call: Call) -> list[PurePosixPath]:
    """Give the folders that a call works in, each after those that hold it."""
    given = call.arguments
    script = str(given.get("command") or given.get("input") or "")[:LONGEST_INSTRUCTIONS]
    named = [given.get(key) for key in ("path", "cwd", "directory")]
    named += map("".join, NAMED_FOLDER.findall(script))
    paths = (PurePosixPath(path[:500]) for path in named if isinstance(path, str))
    folders = dict.fromkeys(one for path in paths for one in (*reversed(path.parents), path))
    return [one for one in folders if REBUILDABLE_NAMES.isdisjoint(one.parts)][:MOST_REPOSITORIES]


def read_in_workspace(root: Path, paths: list[str], language: str) -> dict[str, str]:
    """Read the given paths, and the instructions of each top-level folder. It blocks."""
    unpacked = [path for name in REPOSITORY_FILES for path in glob.glob(f"*/{name}", root_dir=root)]
    found = {}
    for path in (*REPOSITORY_FILES, *paths, *sorted(unpacked)[:MOST_REPOSITORIES]):
        with contextlib.suppress(OSError, ToolError), read_inside(root, path) as file:
            found[well_formed(path)] = instructions_text(file, language)
    return found


async def repository_instructions(context: ToolContext, call: Call) -> dict[str, str]:
    """Give the texts by path. Most folders have none, so a failed read means nothing."""
    paths = [str(folder / name) for folder in named_folders(call) for name in REPOSITORY_FILES]
    language = context.request.language
    if context.workspace.is_checked_out:
        return await in_thread(read_in_workspace, await context.workspace.path(), paths, language)
    found = {}
    for path in paths:
        with contextlib.suppress(ToolError):
            if context.terminal:
                await context.terminal.read(path, file := io.BytesIO(), LONGEST_INSTRUCTIONS)
                file.seek(0)
                found[path] = await in_thread(instructions_text, file, language)
    return found
