"""The runtime's tools for searching, patching and pictures. They know only UTF-8."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.features.files.searches import within_search_limits
from copilot_pipe.features.files.text_files import TextFile, with_endings_of
from copilot_pipe.features.sandbox.own_programs import scratch_folder
from copilot_pipe.sdk.file_tools import FileToolSession, PathCheck
from copilot_pipe.workspace.paths import (
    OUTSIDE_WORKSPACE,
    all_inside,
    overwrite_inside,
    relative_inside,
    save_inside,
    unlink_inside,
)

PATCH_PATH = re.compile(r"\*\*\*\s*(?:(?:Add|Update|Delete) File|Move to):(.*)", re.I)
MOVED_FILE = re.compile(r"Update File:(.*)\n\*\*\*\s*Move to:(.*)", re.I)
# In UTF-8, no continuation byte follows ASCII, and one follows each leading byte.
NOT_UTF8 = r"(?-u)(^|[\x00-\x7F])[\x80-\xC1]|[\xC2-\xFF]([^\x80-\xBF]|$)"
NO_MATCHES = "No matches found."
MOST_CONVERTED_FILES = 100


def reason_to_refuse(root: Path, paths: list[str]) -> str:
    return "" if all_inside(root, paths) else OUTSIDE_WORKSPACE


@dataclass(repr=False)
class RuntimeFiles:
    """Each call is held to the folder `root`, and its paths have been checked."""

    open_session: Callable[[Path, PathCheck], FileToolSession]
    state_dir: Path
    read_text: Callable[[Path, str], TextFile]
    _sessions: dict[Path, FileToolSession] = field(default_factory=dict)

    async def aclose(self) -> None:
        for session in self._sessions.values():
            session.close()

    async def run(self, root: Path, tool: str, arguments: object) -> ToolOutput:
        if root not in self._sessions:
            self._sessions[root] = self.open_session(root, partial(reason_to_refuse, root))
        output = await within_search_limits(root, self._sessions[root].run_tool(tool, arguments))
        # The folder's place differs between the branches and forks that will read this.
        return replace(output, text=output.text.replace(f"{root}/", ""))

    @contextlib.asynccontextmanager
    async def copies(self, make: Callable[[Path], None]) -> AsyncIterator[Path]:
        """Give a folder that `make` has filled, and that no command can reach."""
        async with scratch_folder(self.state_dir) as folder:
            await finish_despite_stop(in_thread(make, folder))
            try:
                yield folder
            finally:
                if session := self._sessions.pop(folder, None):
                    session.close()

    async def search(self, root: Path, tool: str, arguments: Json) -> ToolOutput:
        # Otherwise $ would match at the end of no line that Windows wrote.
        pattern = re.sub(r"(?<!\\)\$$", r"\\r?$", str(arguments.get("pattern", "")))
        output = await self.run(root, tool, arguments := arguments | {"pattern": pattern})
        if output.failed or (pattern.isascii() and "\ufffd" not in output.text):
            return output
        places = {key: arguments.pop(key) for key in ("paths", "glob", "type") if key in arguments}
        others = await self.run(root, tool, places | {"pattern": NOT_UTF8})
        if others.failed or others.text == NO_MATCHES:
            return output
        names, notes = others.text.splitlines(), dict[str, str]()

        def convert(folder: Path) -> None:
            for name in names[:MOST_CONVERTED_FILES]:
                with contextlib.suppress(OSError, ToolError):  # A binary file stays the runtime's.
                    file = self.read_text(root, relative_inside(root, name))
                    save_inside(folder, file.path, file.text.encode(), replace=True)
                    notes[name] = file.note

        async with self.copies(convert) as folder:
            converted = await self.run(folder, tool, arguments)
        garbled = re.compile(f"({'|'.join(map(re.escape, notes))})($|[:-])")
        found = [line for line in output.text.split("\n") if not (notes and garbled.match(line))]
        found = [line for line in (*found, converted.text) if line != NO_MATCHES] or [NO_MATCHES]
        if len(names) > MOST_CONVERTED_FILES:
            found.append("[More files are not UTF-8 and were not searched. Narrow the paths.]")
        return replace(output, text="".join(notes.values()) + "\n".join(found))

    async def patch(self, root: Path, patch: str) -> ToolOutput:
        """The runtime patches copies in UTF-8. The files change only if all of it has worked."""
        names = dict.fromkeys(name.strip() for name in PATCH_PATH.findall(patch))
        sources = {new.strip(): old.strip() for old, new in MOVED_FILE.findall(patch)}
        deleted = {name.strip() for name in re.findall(r"(?i)Delete File:(.*)", patch)}
        files: dict[str, TextFile] = {}

        def convert(folder: Path) -> None:
            for name in (name for name in names if (root / name).is_file()):
                if name not in deleted:
                    files[name] = self.read_text(root, name)
                text = files[name].text if name in files else ""
                save_inside(folder, os.path.normpath(name), text.encode(), replace=True)

        def patched(name: str) -> bytes:
            content = (folder / name).read_bytes()
            file = files.get(sources.get(name, name))
            return file.encode(with_endings_of(file.text, content.decode())) if file else content

        def take_over() -> None:
            contents = {name: patched(name) for name in names if (folder / name).is_file()}
            for name, content in contents.items():
                overwrite_inside(root, name, content, like=sources.get(name, name))
            for name in names.keys() - contents.keys():
                unlink_inside(root, name)

        async with self.copies(convert) as folder:
            if not (output := await self.run(folder, "apply_patch", patch)).failed:
                await in_thread(take_over)
        return replace(output, text="".join(file.note for file in files.values()) + output.text)
