"""Copying what is published."""

import asyncio
import contextlib
import io
import os
import threading
from types import SimpleNamespace

import pytest

from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import AdminValves
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.features.publishing.publish import fetch_file
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.branch import BranchWorkspace
from copilot_pipe.workspace.quota import UserStorage

MEGABYTE = 2**20


@pytest.mark.parametrize("path", ["folder", "folder/a"])
async def test_stop_does_not_wait_for_the_whole_copy(tmp_path, path):
    (tmp_path / "folder").mkdir()
    for name in "ab":
        (tmp_path / "folder" / name).write_bytes(os.urandom(4 * MEGABYTE))
    has_begun, is_stopped = threading.Event(), threading.Event()

    class HeldFile(io.BytesIO):
        def write(self, content):
            has_begun.set()
            is_stopped.wait(30)
            return super().write(content)

    storage = UserStorage(tmp_path, tmp_path, "ann")
    workspace = BranchWorkspace(ChatStore(tmp_path, tmp_path), storage, None, Branch(), "", "en")
    workspace.exclusive = lambda: contextlib.nullcontext(tmp_path)
    request, settings = ChatRequest({}), Settings(AdminValves(), tmp_path)
    context = SimpleNamespace(
        is_on_terminal=False, terminal=None, request=request, settings=settings, workspace=workspace
    )
    fetching = asyncio.create_task(fetch_file(context, path, file := HeldFile()))
    assert await asyncio.to_thread(has_begun.wait, 30)
    fetching.cancel()
    await asyncio.wait([fetching], timeout=0.01)
    is_stopped.set()
    await asyncio.wait([fetching])
    assert fetching.cancelled() and file.tell() < 2 * MEGABYTE
