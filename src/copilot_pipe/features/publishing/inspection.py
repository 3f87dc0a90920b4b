"""Having a workbook's values computed and an Office file checked, before the user gets it."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import stat
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.json_values import well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import shorten
from copilot_pipe.core.text import Text
from copilot_pipe.features.attachments.uploads import FileContext, open_upload
from copilot_pipe.features.documents.program import DocumentFailure, DocumentProgram
from copilot_pipe.workspace.paths import read_inside

INSPECTED_NAME = re.compile(r"\.(xl[st][xm]|p(pt|ps|ot)[xm])$", re.I)
LONGEST_FINDINGS = 3_000


@dataclass(frozen=True, repr=False)
class DeliveryContext(FileContext):
    documents: DocumentProgram


def inspected_members(name: str, path: str, file: BinaryIO) -> list[str]:
    """Only the zip of a folder is the pipe's to change. It blocks."""
    if not name.endswith(".zip") or path.lower().endswith(".zip") or not zipfile.is_zipfile(file):
        return []
    files = (
        one for one in zipfile.ZipFile(file).infolist() if stat.S_ISREG(one.external_attr >> 16)
    )
    return [one.filename for one in files if INSPECTED_NAME.search(one.filename)][:100]


async def attached_digests(context: FileContext) -> list[str]:
    """Of the workbooks that the user has attached."""

    def digest(content: Any) -> str:
        return hashlib.file_digest(content, "sha256").hexdigest()

    digests = []
    for file_id, name in (context.workspace.attached or context.request.attachments).items():
        if ".xl" in name.lower() and (upload := await open_upload(context, file_id)):
            with upload.content as content:
                digests.append(await in_thread(digest, content))
    return digests


def take_prepared(folder: Path, file: BinaryIO) -> None:
    with read_inside(folder, "prepared") as prepared:
        file.seek(0)
        shutil.copyfileobj(prepared, file)
        file.truncate()


async def inspect_file(context: DeliveryContext, name: str, path: str, file: BinaryIO) -> str:
    """Give what the model should know. The file may be rewritten, and is left at its end."""
    try:
        members = await in_thread(inspected_members, name, path, file)
        if not (members or INSPECTED_NAME.search(name)):
            return ""
        order = {"originals": await attached_digests(context), "members": members}
        file.seek(0)
        async with context.documents.running(order | {"target": "prepared"}, file) as (
            answer,
            folder,
        ):
            if answer.get("is_changed"):
                await finish_despite_stop(in_thread(take_prepared, folder, file))
    except DocumentFailure as failure:
        return f"It was neither checked nor computed: {failure}."
    finally:
        file.seek(0, os.SEEK_END)
    if answer.get("lacks_values"):
        context.reply.notice(Text(Say.no_values, name=name))
    notes = " ".join(map(str, answer.get("notes") or ()))
    return well_formed(shorten(notes, LONGEST_FINDINGS))
