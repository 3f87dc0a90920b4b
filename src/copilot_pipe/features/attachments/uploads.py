"""The chat's attachments, copied to the agent's computer once and then left to the agent."""

from __future__ import annotations

import io
import itertools
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import file_lock, remove_folder, short_digest
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import as_text, digest_of
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.files import HostFiles, OpenUpload
from copilot_pipe.openwebui.request import ChatRequest, is_inline
from copilot_pipe.workspace.paths import DRAFT_FILE, HOME_FOLDER, place_file
from copilot_pipe.workspace.repository import VersionRepository

MAX_FILE_BYTES = 500_000_000
MAX_STEM_BYTES = 200
BORROWED_FOLDERS = ("project", "chats", "knowledge")


@dataclass(frozen=True, repr=False)
class FileContext(ToolContext):
    files: HostFiles


class UploadRecord(BaseModel):
    """Where an upload went on a terminal."""

    name: str


def attached_texts(request: ChatRequest) -> dict[str, tuple[str, bytes]]:
    found = {}
    for entry in filter(is_inline, request.files):
        name = as_text(entry.get("name"))
        name += ".txt" if name.lower().endswith((".pdf", ".docx")) else ""
        found[str(entry["id"])] = name, entry["content"].encode(errors="replace")
    return found


def safe_name(name: str) -> tuple[str, str]:
    """Give the stem and suffix of a name that stays in its folder and fits the file system."""
    last = re.sub(r"[\x00-\x1f\x7f]", "_", re.split(r"[/\\]", name)[-1]).strip()
    path = Path(last if last.strip(".") else "file")
    suffix = path.suffix if len(path.suffix) <= 10 else ""
    stem = path.name.removesuffix(suffix).encode(errors="replace")[:MAX_STEM_BYTES]
    return stem.decode(errors="ignore"), suffix


def unused_name(name: str, taken: Collection[str]) -> str:
    stem, suffix = safe_name(name)
    names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    return next(n for n in names if n not in taken and n not in (HOME_FOLDER, ".skills"))


def copy_upload(
    workspace: Path,
    name: str,
    chunks: Iterable[bytes],
    held: Collection[str] = (),
    outdated: Collection[str] = (),
) -> str:
    """Give the name that it got. Of the names that uploads hold, only an outdated one is free."""
    taken = {DRAFT_FILE, *BORROWED_FOLDERS, *held, *os.listdir(workspace)}
    name = unused_name(name, taken - set(outdated))
    remove_folder(workspace / name)
    place_file(workspace, name, chunks)
    return name


async def import_upload(context: FileContext, upload: OpenUpload, uploads: dict[str, str]) -> str:
    """Give the name that it got, or "" if it does not fit."""
    workspace = context.workspace

    def copy(repository: VersionRepository) -> str:
        chunks = repository.job.chunks(upload.content)
        return copy_upload(folder, upload.name, chunks, uploads.values(), outdated)

    with upload.content:
        if not await workspace.has_space(upload.size):
            context.reply.notice(Text(Say.upload_no_room, name=upload.name))
            return ""
        folder, on_branch = await workspace.path(), workspace.attached or uploads
        # The messages of these were deleted.
        outdated = [name for file_id, name in uploads.items() if file_id not in on_branch]
        return await workspace.run(copy)


async def open_upload(
    context: FileContext, file_id: str, *, is_granted: bool = False
) -> OpenUpload | None:
    lock = context.settings.state_dir / "locks" / f"upload-{short_digest(file_id)[:3]}"
    return await context.files.upload(context.request, file_id, lock, is_granted=is_granted)


async def usable_upload(
    context: FileContext, file_id: str, label: str, *, is_granted: bool = False
) -> OpenUpload | None:
    if not (upload := await open_upload(context, file_id, is_granted=is_granted)):
        context.reply.notice(Text(Say.upload_missing, name=label))
    elif upload.size > MAX_FILE_BYTES:
        upload.content.close()
        context.reply.notice(Text(Say.upload_too_large, name=label, limit=MAX_FILE_BYTES // 10**6))
    else:
        return upload
    return None


def text_upload(context: FileContext, name: str, content: bytes) -> OpenUpload:
    if "\ufffd".encode() in content:
        context.reply.notice(Text(Say.upload_mangled, name=name))
    return OpenUpload(name, io.BytesIO(content), len(content))


async def import_uploads(context: FileContext) -> list[str]:
    """Copy new attachments to the agent's computer, and give the names of all that are there."""
    workspace, version = context.workspace, context.workspace.version
    attached = workspace.attached or context.request.attachments
    texts = attached_texts(context.request)
    if context.is_on_terminal:
        files = {file_id: name for file_id, name in attached.items() if file_id not in texts}
        return await upload_to_terminal(context, workspace.store, files)
    uploads = dict(version.uploads)
    for file_id, name in version.uploads.items():
        # A copy of the chat lacks an attachment that no version holds.
        if name in version.unversioned and not await in_thread(
            os.path.lexists, await workspace.path() / name
        ):
            del uploads[file_id]
    for file_id in [file_id for file_id in attached if file_id not in uploads]:
        upload = (
            text_upload(context, *texts[file_id])
            if file_id in texts
            else await usable_upload(context, file_id, attached[file_id])
        )
        if upload and (name := await import_upload(context, upload, uploads)):
            uploads = {known: held for known, held in uploads.items() if held != name}
            uploads[file_id] = name
    if uploads != workspace.version.uploads:
        await workspace.save_uploads(uploads)
    return list(uploads.values())


async def upload_to_terminal(
    context: FileContext, store: ChatStore, attached: dict[str, str]
) -> list[str]:
    paths, terminal = [], context.terminal
    for file_id, label in attached.items():
        note = f"upload-{digest_of(file_id, context.request.metadata.get('terminal_id'))}"
        try:
            if not terminal:
                raise ToolError("only the browser reaches it")
            async with file_lock(store.folder / "uploads.lock"):  # Parallel replies would race.
                if not (record := await in_thread(store.read, note, UploadRecord)):
                    if not (upload := await usable_upload(context, file_id, label)):
                        continue
                    with upload.content as content:
                        folder = await terminal.folder()
                        path = folder / unused_name(upload.name, await terminal.entries(folder))
                        await terminal.upload(path, content)
                    await in_thread(store.write, note, record := UploadRecord(name=str(path)))
                    context.reply.event("terminal:write_file", {"path": str(path)})
            paths.append(record.name)
        except ToolError as error:
            context.reply.notice(Text(Say.upload_not_on_terminal, name=label, detail=error))
    return paths
