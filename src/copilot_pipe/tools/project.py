"""A folder of Open WebUI as a project: its files under project/, and saving one to it."""

from __future__ import annotations

import posixpath
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock, path_name
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.projects import ListedFile, Project
from copilot_pipe.tools.borrowing import SAVE_TOOL, BorrowedFiles, Loan
from copilot_pipe.tools.publish import check_size, fetch_file
from copilot_pipe.tools.tool import AgentTool, ToolContext, typed_tool
from copilot_pipe.tools.uploads import open_to_read, unused_name, usable_upload
from copilot_pipe.workspace.agents_file import INSTRUCTIONS_FILE, instructions_text

PROJECT_FOLDER = "project"
SAVE_DESCRIPTION = (
    "Add a file to project/ for every chat of this project, or replace the one of that name. "
    "What you only write under project/ stays in this chat."
)
REPLACED_MEANWHILE = (
    "Nothing was saved, because the project's {name} was replaced after this chat had read it. "
    "Your next call fetches the new one. Merge it into your file, and save that again."
)


class SaveToProject(BaseModel):
    path: str


class KnownFiles(BaseModel):
    """The ids, by name, of the project's files as this chat has met or saved them."""

    ids: dict[str, str] = {}


def loans_of(files: Iterable[ListedFile]) -> dict[str, Loan]:
    loans: dict[str, Loan] = {}
    for file in files:
        loans[unused_name(file.name, loans)] = Loan(file.id, file.size)
    return loans


async def project_note(context: ToolContext, project: Project | None) -> str:
    for file in project.files if project else ():
        if file.name.lower() == INSTRUCTIONS_FILE.lower() and (
            upload := await usable_upload(context, file.id, file.name, is_granted=True)
        ):
            with await in_thread(open_to_read, upload[1]) as content:
                try:
                    text = await in_thread(instructions_text, content, context.request.language)
                    return f"The project's {INSTRUCTIONS_FILE} says:\n{text}"
                except ToolError:
                    context.reply.notice(Text(Say.instructions_unreadable, name=file.name))
    return ""


async def known_files(
    context: ToolContext, met: dict[str, str], saved: dict[str, str]
) -> dict[str, str]:
    """Update and give the chat's record of ids. `met` only fills gaps, and `saved` overwrites."""
    store = context.workspace.store
    known = (await in_thread(store.read, "project", KnownFiles) or KnownFiles()).ids
    if (ids := met | known | saved) != known:
        await in_thread(store.write, "project", KnownFiles(ids=ids))
    return ids


async def offer_project(borrowed: BorrowedFiles, project: Project) -> None:
    borrowed.offer(PROJECT_FOLDER, loans := loans_of(project.files))
    await known_files(borrowed.context, {name: str(one.source) for name, one in loans.items()}, {})


async def save_to_project(borrowed: BorrowedFiles, lock: Path, given: SaveToProject) -> ToolOutput:
    context, path = borrowed.context, posixpath.normpath(given.path.strip())
    request, projects = context.request, context.host.projects
    place = f"{PROJECT_FOLDER}/{posixpath.basename(path)}"
    stamp = await borrowed.stamp(place) if f"/{path}".endswith(f"/{place}") else None
    # A copy that this reply has fetched may be newer than what the chat had met before.
    origin = borrowed.fetched.get(place) if stamp and place in borrowed.stamps else None
    with tempfile.TemporaryFile() as file:
        name, left_out = await fetch_file(context, path, file)
        if left_out:
            raise ToolError(f"Nothing was saved, because the zip would lack {left_out[0]}.")
        await check_size(context, name := unused_name(name, ()), size := file.tell())
        saved = f"{PROJECT_FOLDER}/{name}"
        async with file_lock(lock):
            if not (project := await projects.find(request)) or not project.is_writable:
                raise ToolError("The user may not change this project.")
            old, known = loans_of(project.files).get(name), await known_files(context, {}, {})
            old_id = str(old.source) if old else ""
            if old and old != origin and old_id != known.get(name):
                await known_files(context, {}, {name: old_id})
                borrowed.renew(saved, old)
                raise ToolError(REPLACED_MEANWHILE.format(name=name))
            file.seek(0)
            new_id = await projects.put(request, project, name, file, old_id)
    await known_files(context, {}, {name: new_id})
    borrowed.renew(saved, Loan(new_id, size))
    if stamp and saved == place:  # The agent's file is now a copy like the others.
        borrowed.stamps[place] = stamp
        if not context.terminal:
            await context.workspace.keep_original(place)
    context.reply.notice(Text(Say.saved_to_project, name=name))
    return ToolOutput(f"{'Replaced' if old else 'Added'} {saved} for every chat of the project.")


def save_tool(borrowed: BorrowedFiles, project: Project) -> AgentTool:
    lock = borrowed.context.settings.state_dir / "locks" / f"project-{path_name(project.id)}"
    run = partial(save_to_project, borrowed, lock)
    return typed_tool(SAVE_TOOL, SAVE_DESCRIPTION, SaveToProject, run)
