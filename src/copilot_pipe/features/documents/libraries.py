"""The document program's pinned libraries, which are fetched when a file first needs one.

Most are young, so they are no requirements of the function, and run only in that program.
"""

from __future__ import annotations

import asyncio
import importlib.metadata
import shutil
import sysconfig
import time
from pathlib import Path

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.config.environment import SYSTEM_PATH
from copilot_pipe.config.package_names import EVERY_PACKAGE
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.disk import complaint_of, file_lock, remove_folder
from copilot_pipe.core.errors import ToolError, log
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.sandbox.own_programs import scratch_folder
from copilot_pipe.features.sandbox.packages import Installation, download_options, installable_names
from copilot_pipe.openwebui.server import HostServer

DOCUMENT_PINS = {
    "formualizer": "0.13.0",
    "betteroffice-pptx": "0.2.1",
    "betteroffice-xlsx": "0.2.1",
    "rdocx": "0.16.3",
    "rinoh-typeface-carlito": "0.1.0",
    "python-calamine": "0.12.0",
    "python-oxmsg": "0.0.2",
    "odfdo": "3.27.3",
    "striprtf": "0.0.35",
}
LIBRARY_ROOM, LIBRARY_SECONDS, FETCH_PAUSE_SECONDS = 200_000_000, 120, 300
ASK_DOCTOR = "/doctor tells an admin how to add it"


def has_libreoffice() -> bool:
    return bool(shutil.which("soffice", path=SYSTEM_PATH))


def library_folder(state_dir: Path) -> Path:
    return state_dir / "document-libraries" / str(sysconfig.get_config_var("SOABI"))


def pin_of(name: str) -> str:
    return f"{name}=={DOCUMENT_PINS[name]}"


def usable_libraries(state_dir: Path) -> dict[str, str]:
    """Give each one's folder, or "" if the server's Python has that version. It blocks."""
    found = {}
    for name, version in DOCUMENT_PINS.items():
        if (folder := library_folder(state_dir) / pin_of(name)).is_dir():
            found[name] = str(folder)
        elif any(one.version == version for one in importlib.metadata.distributions(name=name)):
            found[name] = ""
    return found


def may_fetch_library(allowed: set[str], name: str) -> bool:
    return bool({EVERY_PACKAGE, name} & allowed)


def unpack_library(scratch: Path, target: Path) -> None:
    """It appears whole or not at all. Its other versions and copies make room. It blocks."""
    shutil.unpack_archive(next(scratch.glob("*.whl")), draft := scratch / "unpacked", "zip")
    target.parent.mkdir(parents=True, exist_ok=True)
    for older in target.parent.parent.glob(f"*/{target.name.partition('=')[0]}==*"):
        remove_folder(older)
    draft.rename(target)
    complaint_of("chmod", "-R", "a+rX", target.parent.parent)  # Sandboxes have other user ids.


class DocumentLibraries:
    """A worker remembers a failure for a while, so that each file does not wait for it again."""

    def __init__(self) -> None:
        self._retry_at: dict[str, float] = {}

    async def fetch(self, context: ToolContext, server: HostServer, name: str) -> str:
        """Give the reason if it cannot be had."""
        state_dir, failed = context.settings.state_dir, f"fetching it failed; {ASK_DOCTOR}"
        if not may_fetch_library(installable_names(context, server), name):
            return f"installing is off; {ASK_DOCTOR}"
        async with file_lock(state_dir / "locks" / f"library-{name}"):
            if name in await in_thread(usable_libraries, state_dir):
                return ""
            if time.monotonic() < self._retry_at.get(name, 0):
                return failed
            context.reply.progress(Text(Say.fetching_packages, names=name))
            try:
                async with asyncio.timeout(LIBRARY_SECONDS), scratch_folder(state_dir) as folder:
                    job = Installation(folder, LIBRARY_ROOM, download_options(server))
                    await job.fetch(
                        "download", "--no-deps", "--retries=1", "-d", folder, pin_of(name)
                    )
                    target = library_folder(state_dir) / pin_of(name)
                    await finish_despite_stop(in_thread(unpack_library, folder, target))
            except (ToolError, OSError) as error:
                log.warning("%s could not be fetched: %r", pin_of(name), error)
                self._retry_at[name] = time.monotonic() + FETCH_PAUSE_SECONDS
                return failed
            finally:
                context.reply.settle()
        return ""
