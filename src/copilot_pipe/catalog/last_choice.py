"""The official model that a user last chose with `/models`. "My Copilot account" runs on it."""

from __future__ import annotations

from pydantic import BaseModel

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import read_record, write_record
from copilot_pipe.signin.api import github_folder


class LastChoice(BaseModel):
    model: str


async def last_choice(settings: Settings, user_id: str) -> str:
    found = await in_thread(read_record, github_folder(settings, user_id) / "choice", LastChoice)
    return found.model if found else ""


async def keep_choice(settings: Settings, user_id: str, model: str) -> None:
    if model != await last_choice(settings, user_id):
        path = github_folder(settings, user_id) / "choice"
        await in_thread(write_record, path, LastChoice(model=model))
