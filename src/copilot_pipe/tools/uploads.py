"""The chat's attachments, copied into the workspace once and then left to the agent."""

from __future__ import annotations

import itertools
import re
import shutil
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.files import host_upload
from copilot_pipe.openwebui.host import host_env
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.storage.chats import ChatStore
from copilot_pipe.storage.disk import file_lock, short_digest
from copilot_pipe.storage.workspace import write_inside
from copilot_pipe.tools.tool import ToolContext

MAX_FILE_BYTES = 500_000_000
MAX_STEM_BYTES = 200


class UploadRecord(BaseModel):
    name: str  # in the workspace


def attached_files(request: ChatRequest) -> dict[str, str]:
    """Names by id. The browser wrote these entries, so only the id is used to find a file."""
    latest = (request.metadata.get("user_message") or {}).get("files") or []
    found = {}
    for entry in (*(request.body.get("copilot_files") or []), *request.files, *latest):
        file = (entry["file"] if isinstance(entry.get("file"), dict) else {}) | entry
        if file.get("id") and file.get("type", "file") in ("file", "image"):
            found[str(file["id"])] = str(file.get("name") or file.get("filename") or file["id"])
    return found


def safe_name(name: str) -> tuple[str, str]:
    """Stem and suffix of a name that stays in its folder and fits the file system."""
    last = re.sub(r"[\x00-\x1f\x7f]", "_", re.split(r"[/\\]", name)[-1]).strip()
    path = Path(last if last.strip(".") else "file")
    suffix = path.suffix if len(path.suffix) <= 10 else ""
    stem = path.name.removesuffix(suffix).encode(errors="replace")[:MAX_STEM_BYTES]
    return stem.decode(errors="ignore"), suffix


def copy_upload(store: ChatStore, note: str, name: str, source: Path) -> str | None:
    """The name that it got, or None if it is too large."""
    if source.stat().st_size > MAX_FILE_BYTES:
        return None
    with source.open("rb") as original:
        if copied := store.read(note, UploadRecord):
            return copied.name
        stem, suffix = safe_name(name)
        taken = {".home", ".skills", *(path.name for path in store.workspace.iterdir())}
        names = (f"{stem}{f' ({n})' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        name = next(candidate for candidate in names if candidate not in taken)
        with write_inside(store.workspace, name, replace=False) as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
        store.write(note, UploadRecord(name=name))
    return name


async def import_uploads(context: ToolContext, store: ChatStore) -> list[str]:
    """The attachments' names in the workspace."""
    names = []
    for file_id, label in attached_files(context.request).items() if host_env() else ():
        note = f"upload-{short_digest(file_id)}"
        copied = await in_thread(store.read, note, UploadRecord)
        if not (name := copied and copied.name):
            upload = await host_upload(context.request, file_id)
            if not upload or not await in_thread(upload[1].is_file):
                context.reply.notice(Text(Say.upload_missing, name=label))
                continue
            async with file_lock(store.folder / "uploads.lock"):  # side by side, replies race
                name = await in_thread(copy_upload, store, note, *upload)
        if name:
            names.append(name)
        else:
            context.reply.notice(
                Text(Say.upload_too_large, name=label, limit=MAX_FILE_BYTES // 10**6)
            )
    return names
