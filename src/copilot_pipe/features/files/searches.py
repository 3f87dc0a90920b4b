"""Limits for the runtime's ripgrep, whose whole output the runtime keeps in memory."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from copilot_pipe.core.concurrency import Result, cancel_all, finish_despite_stop, in_thread
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.command import MAX_OUTPUT_BYTES
from copilot_pipe.features.sandbox.own_programs import PROGRAM_MEMORY
from copilot_pipe.features.sandbox.processes import ProcessFacts, running_processes

SEARCH_WATCH_SECONDS = 0.05
SEARCH_TOO_LARGE = "The search was ended, as it found too much. Narrow its pattern or its paths."


def searches_in(root: Path) -> list[tuple[ProcessFacts, int]]:
    """List each search of this worker's runtime in the folder, with the bytes that it has given."""
    processes, found = list(running_processes()), []
    children = {process.pid for process in processes if process.parent == os.getpid()}
    for process in (process for process in processes if process.parent in children):
        facts = Path(f"/proc/{process.pid}")
        with contextlib.suppress(OSError):  # The process has ended, or is a sandbox's.
            is_search = (facts / "comm").read_bytes() == b"rg\n"
            if is_search and (facts / "cwd").readlink().is_relative_to(root):
                written = (facts / "io").read_text().partition("wchar:")[2].split()[0]
                found.append((process, int(written)))
    return found


def is_excessive(root: Path) -> bool:
    return any(
        written > MAX_OUTPUT_BYTES or process.memory > PROGRAM_MEMORY
        for process, written in searches_in(root)
    )


def end_searches(root: Path) -> None:
    for process, _ in searches_in(root):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)


async def within_search_limits(root: Path, call: Coroutine[Any, Any, Result]) -> Result:
    """Run one of the runtime's tools in the folder. Its search ends with the call."""
    running = asyncio.create_task(call)
    try:
        while not (await asyncio.wait([running], timeout=SEARCH_WATCH_SECONDS))[0]:
            if await in_thread(is_excessive, root):
                raise ToolError(SEARCH_TOO_LARGE)
        return running.result()
    finally:
        if not running.done():
            await cancel_all([running])
            await finish_despite_stop(in_thread(end_searches, root))
