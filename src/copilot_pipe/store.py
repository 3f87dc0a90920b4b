"""Store: what we keep on disk for one user's chat, and when it is removed.

Files are written once or appended to, so workers share them without a lock.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from .history import History
from .host import host_data_dir, host_lost_chat
from .request import ChatRequest, Json
from .usage import Usage

UNSAVED_LIFETIME = 3_600


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def path_name(identifier: str) -> str:
    """Ordinary ids keep upstream's folder name. Others get one that cannot collide or climb."""
    plain = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", identifier)
    return identifier if plain else f"id.{short_digest(identifier)}"


@dataclass(frozen=True)
class Summary:
    covers: int  # how many of the chat's first messages it stands for
    digest: str
    text: str


@dataclass(frozen=True)
class ChatStore:
    """Every method blocks; call it in a thread."""

    folder: Path
    workspace: Path

    def read(self, name: str) -> Json:
        path = self.folder / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else {}

    def write(self, name: str, value: Json) -> None:
        draft = self.folder / f"draft-{uuid.uuid4().hex}"
        draft.write_text(json.dumps(value))
        draft.replace(self.folder / f"{name}.json")

    def first_time(self, occasion: str) -> bool:
        name = f"said-{short_digest(occasion)}"
        if first := not self.read(name):
            self.write(name, {"at": time.time()})
        return first

    def save_summary(self, summary: Summary) -> None:
        self.write(f"summary-{summary.digest}", {"text": summary.text})

    def find_summary(self, history: History) -> Summary | None:
        """The summary that stands for the longest prefix of this branch."""
        saved = {path.stem.removeprefix("summary-") for path in self.folder.glob("summary-*")}
        for covers in range(len(history.messages), 0, -1):
            if (digest := history.digests[covers]) in saved:
                return Summary(covers, digest, self.read(f"summary-{digest}")["text"])
        return None

    def record_usage(self, usage: Usage, digest: str = "") -> None:
        entry = {"parts": usage.parts, "digest": digest, "size": usage.chat_size}
        entry |= {"overhead": usage.overhead, "end": True}
        with (self.folder / "usage.jsonl").open("a") as ledger:
            # The leading break keeps this line whole after one that a crash tore.
            ledger.write("\n" + json.dumps(entry))
        self.folder.touch()

    def read_ledger(self) -> list[Json]:
        ledger = self.folder / "usage.jsonl"
        lines = ledger.read_text().splitlines() if ledger.exists() else []
        return [json.loads(line) for line in lines if line.endswith('"end": true}')]


def open_store(state_dir: Path, request: ChatRequest, history: History) -> ChatStore:
    user = path_name(request.user_id)
    if not request.is_saved:
        # One tab reuses its temporary id, and API calls have none: tell chats by their opening.
        opening = short_digest(request.chat_id + "".join(history.digests[:2]))
        folder = state_dir / "unsaved" / user / opening
        (folder / "workspace").mkdir(parents=True, exist_ok=True)
        folder.touch()
        return ChatStore(folder, (folder / "workspace").resolve())

    place = Path("copilot_workspace", user, path_name(request.chat_id))
    # Outside Docker, upstream kept its workspaces in the server's working directory.
    workspace = (place if place.is_dir() else host_data_dir() / place).resolve()
    store = ChatStore(state_dir / "chats" / user / place.name, workspace)
    if not (store.folder / "chat.json").exists():
        store.folder.mkdir(parents=True, exist_ok=True)
        ours = None if workspace.exists() else str(workspace)
        store.write("chat", {"id": request.chat_id, "our_workspace": ours})
    workspace.mkdir(parents=True, exist_ok=True)
    return store


def remove_folder(folder: Path) -> None:
    for parent, names, _ in os.walk(folder):  # the agent may have made some read-only
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                inner.chmod(0o700)
    if folder.exists():
        shutil.rmtree(folder)


def runtime_temp_dir(runtime_folder: Path) -> Path:
    """Not under the state folder, whose path may be too long for the sandbox's sockets."""
    return Path(tempfile.gettempdir(), f"copilot-pipe-{runtime_folder.name[:12]}")


def sweep_expired(state_dir: Path) -> None:
    """Unsaved chats, and the folders of runtimes whose worker died. A live one touches its own."""
    for folder in (*state_dir.glob("unsaved/*/*"), *state_dir.glob("runtimes/*")):
        if time.time() - folder.stat().st_mtime > UNSAVED_LIFETIME:
            remove_folder(runtime_temp_dir(folder))
            remove_folder(folder)


async def sweep_deleted_chats(state_dir: Path) -> None:
    for path in await asyncio.to_thread(lambda: list(state_dir.glob("chats/*/*/chat.json"))):
        chat = json.loads(await asyncio.to_thread(path.read_bytes))
        if await host_lost_chat(chat["id"]):
            if chat["our_workspace"]:
                await asyncio.to_thread(remove_folder, Path(chat["our_workspace"]))
            await asyncio.to_thread(remove_folder, path.parent)
