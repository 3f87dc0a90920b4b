"""The file tools: the runtime's own, held to the workspace, and those that it lacks."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.agent.arguments import existing_spelling
from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.questions import change_question
from copilot_pipe.agent.tool import AgentTool, Arguments, typed_tool
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import remove_folder
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, dump_json
from copilot_pipe.core.messages import ToolOutput, ToolSpec
from copilot_pipe.features.documents.program import DocumentProgram
from copilot_pipe.features.documents.reader import View, is_document, read_document
from copilot_pipe.features.files.runtime_files import PATCH_PATH, RuntimeFiles
from copilot_pipe.features.files.snapshot import snapshot, without_links
from copilot_pipe.features.files.text_files import Edit, TextFile, codec_name
from copilot_pipe.features.sandbox.feature import Computer
from copilot_pipe.sdk.file_tools import PATCH_TOOL, FileToolSession
from copilot_pipe.sdk.transport import Transport
from copilot_pipe.workspace.paths import (
    HOME_FOLDER,
    OUTSIDE_WORKSPACE,
    all_inside,
    overwrite_inside,
    relative_inside,
    save_inside,
)
from copilot_pipe.workspace.quota import NoSpaceError

CHANGING_TOOLS = ("create", "edit", "apply_patch")
# A command prints the real place of $TMPDIR, which bubblewrap shows as /tmp.
TEMPORARY_PATH = re.compile(r"(\$TMPDIR|\$\{TMPDIR\}|/.*/scratch/[0-9a-f]{32}|/tmp)(?:/|$)(.*)")
GREP_DETAILS = (
    "The default output_mode names only files; content gives the lines, with -n their numbers. "
    "Hidden and git-ignored files may be skipped."
)
# Each has a description, and details. The runtime's demand absolute paths, which differ by chat.
FILE_TOOL_TEXTS = {
    "view": (
        "Read a file, an image or a folder. PDF, Office, mail and zip files come as text. "
        "view_range is [first line, last line].",
        "You get up to 20 KB. Each line of a text file follows its number and a tab, which are "
        "not in the file.",
    ),
    "create": ("Create a new file, and its folders.", "It fails if the file exists."),
    "edit": (
        "Replace old_str in a file.",
        "It must match exactly, indentation too, and only once unless replace_all is set.",
    ),
    "apply_patch": (PATCH_TOOL.description, "Give three unchanged lines around each change."),
    **dict.fromkeys(("grep", "rg"), ("Search files' contents with ripgrep.", GREP_DETAILS)),
    "glob": ("Find files by pattern.", "**/*.py looks in all folders."),
}
VIEWED_IMAGE = re.compile(r"\.(png|jpe?g|gif|webp|bmp|ico|tiff?|heic|avif)$", re.I)


class Create(BaseModel):
    path: str
    file_text: str


class Move(BaseModel):
    source: str
    destination: str


class Delete(BaseModel):
    path: str


def check_paths(workspace: Path, arguments: Json) -> None:
    """Refuse paths early, since the runtime's editors read a file before they ask permission."""
    paths: list[str] = []
    for key, value in arguments.items():
        if key in ("path", "paths") and value:
            paths += map(str, value if isinstance(value, list) else [value])
        elif key in ("input", "patch"):
            paths += (path.strip() for path in PATCH_PATH.findall(str(value)))
    if not all_inside(workspace, paths):
        raise ToolError(OUTSIDE_WORKSPACE)
    if special := [p for p in paths if (workspace / p).is_fifo() or (workspace / p).is_socket()]:
        raise ToolError(f"{special[0]} is not a regular file.")


def place_of(workspace: Path, path: str) -> Path:
    return workspace / relative_inside(workspace, existing_spelling(workspace, path))


def move_path(workspace: Path, given: Move) -> ToolOutput:
    source, target = place_of(workspace, given.source), place_of(workspace, given.destination)
    if not os.path.lexists(source):
        raise ToolError(f"{given.source} does not exist.")
    is_folder = target.is_dir() or (given.destination.endswith("/") and source.is_file())
    if is_folder and not target.is_symlink():
        target /= source.name
    if source in target.parents:
        raise ToolError(f"{given.source} cannot be moved into itself.")
    if os.path.lexists(target):
        raise ToolError(f"{given.destination} exists already.")
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)
    return ToolOutput(f"Moved {given.source} to {given.destination}")


def delete_path(workspace: Path, given: Delete) -> ToolOutput:
    if not os.path.lexists(target := place_of(workspace, given.path)):
        raise ToolError(f"{given.path} does not exist.")
    remove_folder(target)
    return ToolOutput(f"Deleted {given.path}")


def respelled(root: Path, header: re.Match[str]) -> str:
    return f"{header[0].removesuffix(header[1])} {existing_spelling(root, header[1].strip())}"


def without_descriptions(schema: Json) -> Json:
    given = as_object(schema.get("properties")).items()
    bare = {name: {k: v for k, v in part.items() if k != "description"} for name, part in given}
    return schema | {"properties": bare}


def without_home(listing: ToolOutput) -> ToolOutput:
    """Hide the shell's home folder from a listing, since it holds caches and no user's files."""
    text = re.sub(rf"(?m)^(\./)?{re.escape(HOME_FOLDER)}(/.*)?$\n?", "", listing.text).rstrip("\n")
    return replace(listing, text=text or "No files found.")


class FileTools:
    def __init__(
        self,
        context: ToolContext,
        computer: Computer,
        documents: DocumentProgram,
        transport: Transport,
    ) -> None:
        self.context, self.computer, self.documents = context, computer, documents
        open_session = partial(FileToolSession, transport.runtime, transport.config.model)
        self.runtime = RuntimeFiles(open_session, context.settings.state_dir, self._read_text)
        self._encodings: dict[str, str] = {}  # The model chose these for files that it has viewed.

    def tools(self, specs: Sequence[ToolSpec]) -> list[AgentTool]:
        """The family's tools are offered. Another's still run, since a chat can change models."""
        known = {
            "view": typed_tool("view", "", View, self._view, effect="none"),
            "create": typed_tool("create", "", Create, self._create),
            "edit": typed_tool("edit", "", Edit, self._edit),
        }
        for spec in specs:
            bare = replace(spec, parameters=without_descriptions(spec.parameters))
            search = AgentTool(bare, partial(self._search, spec.name), "none")
            if spec.name in ("grep", "rg"):
                known |= dict.fromkeys(("grep", "rg"), search)
            known.setdefault(
                spec.name, AgentTool(spec, self._patch) if spec is PATCH_TOOL else search
            )
        tools, offered = [], {spec.name for spec in specs}
        for name, tool in known.items():
            description, details = FILE_TOOL_TEXTS[name]
            spec = replace(tool.spec, name=name, description=description)
            tool = replace(tool, spec=spec, details=details, question=change_question)
            tools.append(tool if name in offered else tool.unlisted())
        if self.computer.access == "none":
            move, delete = partial(self._change, move_path), partial(self._change, delete_path)
            tools.append(typed_tool("move", "Move or rename a file or folder.", Move, move))
            tools.append(typed_tool("delete", "Delete a file or folder.", Delete, delete))
        return [replace(tool, uses_computer=True) for tool in tools]

    def _read_text(self, root: Path, path: str) -> TextFile:
        chosen = self._encodings.get(os.path.normpath(path), "")
        return TextFile.read(root, path, self.context.request.language, chosen)

    def _existing(self, workspace: Path, path: str) -> tuple[Path, str]:
        root, located = self._locate(workspace, {"path": path or "."})
        if not (root / located["path"]).exists():
            raise ToolError(f"{path} does not exist.")
        return root, located["path"]

    def _locate(self, workspace: Path, arguments: Json) -> tuple[Path, Json]:
        """Give the folder that a call is held to, and its paths as they are there. It blocks."""
        root, key = workspace, "path" if "path" in arguments else "paths"
        given = arguments.get(key) or []
        paths = list(map(str, given if isinstance(given, list) else [given]))
        if len(paths) == 1 and (
            found := TEMPORARY_PATH.fullmatch(paths[0].removeprefix(f"{root}"))
        ):
            scratch = self.computer.shell.temporary_folder(workspace)
            if found[1] != "/tmp" or os.path.lexists(scratch / found[2]):
                root, paths = scratch, [found[2] or "."]
        if paths := [existing_spelling(root, path) for path in paths]:
            arguments = arguments | {key: paths if key == "paths" else paths[0]}
        for key in arguments.keys() & {"input", "patch"}:
            arguments = arguments | {
                key: PATCH_PATH.sub(partial(respelled, root), str(arguments[key]))
            }
        check_paths(root, arguments)
        return root, arguments

    async def _require_space(self, size: int) -> None:
        """Call this under the workspace's lock, or a later call could overtake this one."""
        if size and not await (workspace := self.context.workspace).has_space(size):
            raise NoSpaceError(workspace.storage, workspace.limit_reached or "disk")

    async def _search(self, tool: str, arguments: Json) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            root, arguments = await in_thread(self._locate, workspace, arguments)
            if self.computer.access == "sandboxed" and self.computer.shell.is_running:
                # The runtime is not confined, and the command could swap a checked path for a link.
                arguments = await in_thread(without_links, root, arguments)
                async with self.runtime.copies(partial(snapshot, root)) as copy:
                    return await self._ask_runtime(copy, tool, arguments)
            return await self._ask_runtime(root, tool, arguments)

    async def _ask_runtime(self, root: Path, tool: str, arguments: Json) -> ToolOutput:
        if tool in ("glob", "view"):
            return without_home(await self.runtime.run(root, tool, arguments))
        return await self.runtime.search(root, tool, arguments)

    async def _patch(self, arguments: Json) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            root, arguments = await in_thread(self._locate, workspace, arguments)
            patch = str(arguments.get("input") or arguments.get("patch"))
            await self._require_space(len(patch))
            return await finish_despite_stop(self.runtime.patch(root, patch))

    async def _view(self, given: View) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            root, given.path = await in_thread(self._existing, workspace, given.path)
            is_file = await in_thread((root / given.path).is_file)
            if is_file and await in_thread(is_document, root, given.path):
                return await read_document(self.documents, root, given)
            if is_file and not VIEWED_IMAGE.search(given.path):
                return await in_thread(self._view_text, root, given)
        return await self._search("view", {"path": str(root / given.path)})

    def _view_text(self, root: Path, given: View) -> ToolOutput:
        # Models fill in an encoding before they have seen the file, so only a later one counts.
        path, label = os.path.normpath(given.path), given.encoding
        is_habit = path not in self._encodings and re.match(r"(?i)utf.?8", label)
        is_chosen = label not in ("", "auto") and not is_habit
        self._encodings[path] = codec_name(label) if is_chosen else self._encodings.get(path, "")
        file = self._read_text(root, given.path)
        return ToolOutput(file.note + file.numbered(*given.lines))

    async def _edit(self, given: Edit) -> ToolOutput:
        def edit(workspace: Path, given: Edit) -> ToolOutput:
            root, path = self._existing(workspace, given.path)
            content, count = (file := self._read_text(root, path)).edited(given)
            overwrite_inside(root, path, content)
            return ToolOutput(f"{file.note}Replaced {count} in {path}")

        return await self._change(edit, given, len(given.new_str))

    async def _change(
        self, change: Callable[[Path, Arguments], ToolOutput], given: Arguments, size: int = 0
    ) -> ToolOutput:
        async with self.context.workspace.exclusive() as workspace:
            await self._require_space(size)
            return await finish_despite_stop(in_thread(change, workspace, given))

    async def _create(self, given: Create) -> ToolOutput:
        return await self._change(self._write, given, len(dump_json(given.model_dump())))

    def _write(self, workspace: Path, given: Create) -> ToolOutput:
        root, located = self._locate(workspace, {"path": given.path})
        if os.path.lexists(root / (path := located["path"])):
            raise ToolError(f"{given.path} exists already. Use edit.")
        save_inside(root, relative_inside(root, path), given.file_text.encode(errors="replace"))
        return ToolOutput(f"Created file {given.path} with {len(given.file_text)} characters")
