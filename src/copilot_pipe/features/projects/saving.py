"""A folder of Open WebUI as a project: its files under project/, and saving one to it."""

from __future__ import annotations

import html
import posixpath
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from pydantic import BaseModel

from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import despite_full_disk, file_lock
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.features.attachments.uploads import unused_name, usable_upload
from copilot_pipe.features.projects.borrowing import (
    SAVE_TOOL,
    BorrowedFiles,
    OfferedFile,
    ProjectContext,
)
from copilot_pipe.features.projects.history import ProjectHistory, Revision
from copilot_pipe.features.projects.save_losses import NOTHING_SAVED, SaveLosses, SaveReview
from copilot_pipe.features.publishing.inspection import inspect_file
from copilot_pipe.features.publishing.publish import check_size, fetch_file
from copilot_pipe.openwebui.projects import ListedFile, Project, automation_of
from copilot_pipe.workspace.agents_file import INSTRUCTIONS_FILE, instructions_text

PROJECT_FOLDER = "project"
SAVE_DESCRIPTION = (
    "Add a file to project/ for every chat of this project, or replace the one of that name. "
    "What you only write under project/ stays in this chat."
)
HOW_TO_MERGE = (
    "{start}, because your file would undo other work in the project's {name}, and {why}. "
    "Your next call fetches the stored file, and says where it is if yours is in the way. "
    "Merge it into your file, and save that. If it cannot be merged, save under another name."
)
MOST_ROWS_SHOWN = 500
LONGEST_ROW_SHOWN = 1_000
LONGEST_ROWS_TOLD = 600


class SaveToProject(BaseModel):
    path: str


def offered_files(files: Sequence[ListedFile]) -> dict[str, OfferedFile]:
    """A file whose name is taken gets one that no other file has."""
    names = [unused_name(file.name, ()) for file in files]
    taken, offers = set(names), dict[str, OfferedFile]()
    for name, file in zip(names, files, strict=True):
        taken.add(free := unused_name(name, taken) if name in offers else name)
        offers[free] = OfferedFile(file.id, file.size)
    return offers


async def project_note(context: ProjectContext, project: Project | None) -> str:
    for file in project.files if project else ():
        if file.name.lower() == INSTRUCTIONS_FILE.lower() and (
            upload := await usable_upload(context, file.id, file.name, is_granted=True)
        ):
            with upload.content as content:
                try:
                    text = await in_thread(instructions_text, content, context.request.language)
                    return f"The project's {INSTRUCTIONS_FILE} says:\n{text}"
                except ToolError:
                    context.reply.notice(Text(Say.instructions_unreadable, name=file.name))
    return ""


def latest_revisions(project: Project) -> dict[str, Revision]:
    """A file that no save has recorded counts as an upload by the folder's owner."""
    offers = offered_files(project.files).items()
    return {
        name: Revision(id=str(offered.source), user=project.owner_id) for name, offered in offers
    }


async def offer_project(borrowed: BorrowedFiles, project: Project) -> None:
    context = borrowed.context
    borrowed.offer(PROJECT_FOLDER, offered_files(project.files))
    history = ProjectHistory(context.settings.state_dir, project.id)
    if await in_thread(history.unknown, latest_revisions(project)):
        async with file_lock(history.lock):  # A save may have come first.
            if (found := await context.projects.find(context.request)) and found.id == project.id:
                with despite_full_disk():
                    await in_thread(history.add, latest_revisions(found))


def loss_question(context: ProjectContext, name: str, losses: SaveLosses) -> tuple[Text, str]:
    parts = []
    for key, tag, rows in (
        (Say.save_drops, "del", losses.dropped),
        (Say.save_revives, "ins", losses.revived),
    ):
        shown = (shorten(well_formed(row), LONGEST_ROW_SHOWN) for row in rows[:MOST_ROWS_SHOWN])
        if marked := "".join(f"<{tag}>{html.escape(row)}</{tag}>" for row in shown):
            parts += [context.reply.render(Text(key, count=len(rows))), f"<pre>{marked}</pre>"]
        if (more := len(rows) - MOST_ROWS_SHOWN) > 0:
            parts.append(context.reply.render(Text(Say.diff_more_lines, count=more)))
    advice = context.reply.render(Text(Say.save_choices))
    return Text(Say.confirm_replace, name=name), "\n\n".join([advice, *parts])


def merge_advice(context: ProjectContext, name: str, losses: SaveLosses) -> str:
    why = "the user said no" if context.request.has_browser else "no user is here to agree"
    advice = HOW_TO_MERGE.format(start=NOTHING_SAVED, name=name, why=why)
    for words, rows in (("lacks", losses.dropped), ("brings back the removed", losses.revived)):
        if told := shorten("\n".join(rows[:MOST_ROWS_SHOWN]), LONGEST_ROWS_TOLD):
            advice += f"\nYour file {words} rows ({len(rows):,}):\n{told}"
    return well_formed(advice)


async def writable_project(context: ProjectContext, project_id: str) -> Project:
    project = await context.projects.find(context.request)
    if not (project and project.id == project_id and project.is_writable):
        raise ToolError("The user may not change this project.")
    return project


async def put_revision(
    context: ProjectContext, project: Project, name: str, file: BinaryIO, old: OfferedFile | None
) -> Revision:
    request, history = context.request, ProjectHistory(context.settings.state_dir, project.id)
    file.seek(0)
    new_id = await context.projects.put(
        request, project, name, file, str(old.source) if old else ""
    )
    automation = automation_of(request)
    revision = Revision(
        id=new_id, user="" if automation else request.user_id, automation=automation
    )
    await in_thread(history.add, {name: revision}, is_first=not old)
    return revision


async def save_unless_lossy(
    borrowed: BorrowedFiles, history: ProjectHistory, name: str, file: BinaryIO
) -> tuple[Revision, bool]:
    """Give the new revision, and whether it replaced one. No lock is held while a user decides."""
    context, cleared = borrowed.context, None
    while True:
        async with file_lock(history.lock):
            project = await writable_project(context, history.project_id)
            await in_thread(history.add, latest_revisions(project))
            if (old := offered_files(project.files).get(name)) in (None, cleared):
                saving = put_revision(context, project, name, file, old)
                return await finish_despite_stop(saving), bool(old)
            revisions = (await in_thread(history.revisions))[name]
        losses = await SaveReview(context, name, revisions).losses(file)
        if (
            old
            and losses
            and not await context.approvals.confirm(*loss_question(context, name, losses))
        ):
            borrowed.renew(f"{PROJECT_FOLDER}/{name}", old)
            context.reply.notice(Text(Say.not_saved_to_project, name=name))
            raise ToolError(merge_advice(context, name, losses))
        cleared = old


async def save_to_project(
    borrowed: BorrowedFiles, history: ProjectHistory, given: SaveToProject
) -> ToolOutput:
    context, path = borrowed.context, posixpath.normpath(given.path.strip())
    place = f"{PROJECT_FOLDER}/{posixpath.basename(path)}"
    stamp = await borrowed.stamp(place) if await borrowed.is_at(path, place) else None
    with tempfile.TemporaryFile() as file:
        name, left_out = await fetch_file(context, path, file)
        if left_out:
            raise ToolError(f"{NOTHING_SAVED}, because the zip would lack {left_out[0]}.")
        await check_size(context, name := unused_name(name, ()), file.tell())
        findings, size = await inspect_file(context, name, path, file), file.tell()
        revision, has_replaced = await save_unless_lossy(borrowed, history, name, file)
    borrowed.renew(saved := f"{PROJECT_FOLDER}/{name}", OfferedFile(revision.id, size))
    if stamp and saved == place:  # The agent's file is now a copy like the others.
        await borrowed.adopt(place, stamp)
    context.reply.notice(Text(Say.saved_to_project, name=name))
    verb = "Replaced" if has_replaced else "Added"
    return ToolOutput(
        f"{verb} {saved} for every chat of the project {revision.receipt}. {findings}".rstrip()
    )


def save_tool(borrowed: BorrowedFiles, project: Project) -> AgentTool:
    history = ProjectHistory(borrowed.context.settings.state_dir, project.id)
    run = partial(save_to_project, borrowed, history)
    tool = typed_tool(SAVE_TOOL, SAVE_DESCRIPTION, SaveToProject, run, uses_computer=True)
    return replace(tool, has_own_clock=True)
