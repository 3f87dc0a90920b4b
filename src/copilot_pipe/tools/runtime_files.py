"""The runtime's tools for viewing, searching and editing, made to work on text in any encoding."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.sdk.file_tools import FileToolSession, PathCheck
from copilot_pipe.tools.shell.own_programs import scratch_folder
from copilot_pipe.tools.shell.searches import within_search_limits
from copilot_pipe.tools.text_files import LARGEST_TEXT, TextFile, with_endings_of
from copilot_pipe.workspace.paths import (
    OUTSIDE_WORKSPACE,
    all_inside,
    relative_inside,
    save_inside,
)

UPDATED_FILE = re.compile(
    r"\*\*\*\s*Update File:(.*)(?:\n\*\*\*\s*Move to:(.*))?((?:\n(?!\*\*\*).*)*)", re.I
)
# In UTF-8, no continuation byte follows ASCII, and one follows each leading byte.
NOT_UTF8 = r"(?-u)(^|[\x00-\x7F])[\x80-\xC1]|[\xC2-\xFF]([^\x80-\xBF]|$)"
NO_MATCHES = "No matches found."
MOST_CONVERTED_FILES = 100
GUESS_NOTE = "[If letters look wrong, view it with another encoding, such as cp1250.]\n"


def reason_to_refuse(root: Path, paths: list[str]) -> str:
    return "" if all_inside(root, paths) else OUTSIDE_WORKSPACE


@dataclass(repr=False)
class RuntimeFiles:
    """Each call is held to the folder `root`, and its paths have been checked."""

    open_session: Callable[[Path, PathCheck], FileToolSession]
    state_dir: Path
    language: str  # It is the user's, and makes some encodings more likely.
    _sessions: dict[Path, FileToolSession] = field(default_factory=dict)
    _encodings: dict[Path, str] = field(default_factory=dict)  # The model chose these in a view.

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    async def run(self, root: Path, tool: str, arguments: object) -> ToolOutput:
        if root not in self._sessions:
            self._sessions[root] = self.open_session(root, partial(reason_to_refuse, root))
        output = await within_search_limits(root, self._sessions[root].run_tool(tool, arguments))
        # The folder's place differs between the branches and forks that will read this.
        is_content = tool == "view" and not output.failed
        return output if is_content else replace(output, text=output.text.replace(f"{root}/", ""))

    async def view_text(self, root: Path, arguments: Json, encoding: str) -> ToolOutput:
        # Models fill these in before they have seen the file.
        encoding = re.sub(r"(?i)^(utf.?8.*|auto)$", "", encoding)
        path = arguments["path"]
        chosen = encoding or self._encodings.get(root / path, "")
        if not (file := await in_thread(TextFile.read, root, path, self.language, chosen)).note:
            return await self.run(root, "view", arguments)
        self._encodings[root / path] = chosen
        _, output = await self._on_copies(root, [path], "view", arguments)
        hint = "" if chosen or file.encoding.startswith("utf") else GUESS_NOTE
        return replace(output, text=file.note + hint + output.text)

    async def search(self, root: Path, tool: str, arguments: Json) -> ToolOutput:
        # Otherwise $ would match at the end of no line that Windows wrote.
        arguments |= {"pattern": re.sub(r"(?<!\\)\$$", r"\\r?$", str(arguments.get("pattern", "")))}
        output = await self.run(root, tool, arguments)
        places = {key: arguments.pop(key) for key in ("paths", "glob", "type") if key in arguments}
        others = await self.run(root, tool, places | {"pattern": NOT_UTF8})
        if output.failed or others.failed or others.text == NO_MATCHES:
            return output
        names = others.text.splitlines()
        notes, converted = await self._on_copies(root, names, tool, arguments)
        garbled = re.compile(f"({'|'.join(map(re.escape, notes))})($|[:-])")
        found = [line for line in output.text.split("\n") if not (notes and garbled.match(line))]
        found = [line for line in (*found, converted.text) if line != NO_MATCHES] or [NO_MATCHES]
        if len(names) > MOST_CONVERTED_FILES:
            found.append("[More files are not UTF-8 and were not searched. Narrow the paths.]")
        return replace(output, text="".join(notes.values()) + "\n".join(found))

    async def _on_copies(
        self, root: Path, names: list[str], tool: str, arguments: Json
    ) -> tuple[dict[str, str], ToolOutput]:
        """Run the tool on UTF-8 copies, and also give each file's note about its encoding."""
        notes: dict[str, str] = {}

        def copy() -> None:
            for name in names[:MOST_CONVERTED_FILES]:
                # A binary file, or any file without chardet, is left to the runtime.
                with contextlib.suppress(OSError, ToolError, ImportError):
                    chosen = self._encodings.get(root / name, "")
                    file = TextFile.read(root, relative_inside(root, name), self.language, chosen)
                    save_inside(copies, file.path, file.text.encode(), replace=True)
                    notes[name] = file.note

        async with scratch_folder(self.state_dir) as copies:
            await finish_despite_stop(in_thread(copy))
            output = await self.run(copies, tool, arguments)
            self._sessions.pop(copies).close()
        return notes, output

    async def edit(self, root: Path, tool: str, arguments: Json | str) -> ToolOutput:
        """The runtime gets each file as UTF-8, and afterwards the file has its encoding again."""
        originals: dict[Path, tuple[TextFile, Path]] = {}  # The path is a move's target.

        def put(path: Path, content: bytes) -> None:
            if path.read_bytes() != content:
                path.write_bytes(content)

        def convert(changes: list[tuple[str, str, str]]) -> None:
            for name, target, added in changes:
                if (path := (root / name.strip()).resolve()).is_file():
                    chosen = self._encodings.get(root / name.strip(), "")
                    file = TextFile.read(root, name.strip(), self.language, chosen)
                    if len(file.content) >= LARGEST_TEXT or file.encode(file.text) != file.content:
                        raise ToolError(f"Editing could damage {file.path}. Use a script.")
                    file.encode(added)  # This refuses a character that the encoding lacks.
                    originals[path] = file, root / target.strip()
            for path, (file, _) in originals.items():
                put(path, file.text.encode())

        def convert_back() -> None:
            for path, (file, target) in originals.items():
                if (path := path if path.exists() else target).is_file():
                    text = path.read_bytes().decode(errors="ignore")
                    if tool == "apply_patch" and text != file.text:
                        text = with_endings_of(file.text, text)
                    put(path, file.encode(text))

        if isinstance(arguments, str):
            changes = UPDATED_FILE.findall(arguments)
        else:
            changes = [(str(arguments.get("path")), "", str(arguments.get("new_str")))]
        await in_thread(convert, changes)
        try:
            output = await self.run(root, tool, arguments)
        finally:
            await in_thread(convert_back)
        return replace(output, text="".join(f.note for f, _ in originals.values()) + output.text)
