"""Reading a file of instructions for agents, wherever it lies. Everything here blocks."""

from __future__ import annotations

import re
from typing import BinaryIO

from copilot_pipe.core.encodings import checked_text
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.workspace.trees import FileEntry, Tree, TreeStore

INSTRUCTIONS_FILE = "AGENTS.md"
LONGEST_INSTRUCTIONS = 20_000
INSTRUCTIONS_BYTES = 4 * LONGEST_INSTRUCTIONS  # No character has more than four.


def instructions_text(file: BinaryIO, language: str) -> str:
    """Decode a file of instructions, and cut it to the longest allowed."""
    # Reading goes on to a line's end, because half a character would spoil the guess.
    content = file.read(INSTRUCTIONS_BYTES) + file.readline(INSTRUCTIONS_BYTES)
    text = re.sub(r"\r\n?", "\n", checked_text(INSTRUCTIONS_FILE, content, language))
    remark = "\n[The rest is left out.]" if len(text) > LONGEST_INSTRUCTIONS else ""
    return text[:LONGEST_INSTRUCTIONS].strip("\ufeff \r\n") + remark


def read_instructions(trees: TreeStore, tree: Tree, language: str) -> str:
    if not isinstance(entry := tree.get(INSTRUCTIONS_FILE), FileEntry):
        return ""
    with trees.object_path(entry.digest).open("rb") as file:
        try:
            return instructions_text(file, language)
        except (ToolError, ImportError) as error:  # The version must be saved all the same.
            log.warning("A workspace's instructions cannot be read: %s", error)
            return "[It cannot be read as text.]"
