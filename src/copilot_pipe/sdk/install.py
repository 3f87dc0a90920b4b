"""Loading the SDK and finding the runtime's executable."""

from __future__ import annotations

import asyncio
import importlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import ServerError
from copilot_pipe.core.languages.english import Say

SDK_VERSION = "1.0.25"
RUNTIME_VERSION = "1.0.102"
DOWNLOAD_SECONDS = 900


def load_sdk() -> None:
    """Import the SDK late: the import takes seconds, and a failure would disable the function."""
    try:
        found = getattr(importlib.import_module("copilot"), "__version__", "?")
    except ImportError as error:
        raise ServerError(Say.no_sdk, needed=SDK_VERSION, detail=error) from error
    if found != SDK_VERSION:
        raise ServerError(Say.wrong_sdk, found=found, needed=SDK_VERSION)


async def find_runtime(configured: str, pipe_dir: Path, on_download: Callable[[], None]) -> Path:
    folder = pipe_dir / f"runtime-{RUNTIME_VERSION}"

    def downloaded() -> str:
        return str(next(folder.glob("prebuilds/[!.]*/copilot-runtime"), ""))

    if not (configured or await in_thread(downloaded)):
        on_download()
        await download_runtime(folder)
    wanted = configured or await in_thread(downloaded)
    if not (path := await in_thread(lambda: shutil.which(Path(wanted).expanduser()))):
        raise ServerError(Say.no_executable, path=wanted or folder)
    return await in_thread(Path(path).resolve)


async def download_runtime(folder: Path) -> None:
    """Use a child process, because the SDK reads the destination only from its environment."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "copilot", "download-runtime"),
        env={**os.environ, "COPILOT_CLI_EXTRACT_DIR": str(folder)},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        _, stderr = await asyncio.wait_for(process.communicate(), DOWNLOAD_SECONDS)
    except TimeoutError:
        stderr = f"not finished after {DOWNLOAD_SECONDS} s".encode()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        detail = stderr.decode(errors="replace").strip()[-400:]
        raise ServerError(Say.download_failed, detail=detail, version=RUNTIME_VERSION)
