"""Installing the function's requirements on a worker that lacks them.

Open WebUI runs pip only in the process that received Save, and at a start only for functions that
are on. Other replicas, and a container that was made again, are left without.
"""

from __future__ import annotations

import importlib.metadata
import os
import re
import site
import subprocess
import time
from functools import partial
from pathlib import Path

from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.disk import file_lock
from copilot_pipe.core.errors import log
from copilot_pipe.openwebui.server import HostServer
from copilot_pipe.sdk.install import SDK_VERSION

REQUIREMENTS = (
    *(f"github-copilot-sdk=={SDK_VERSION}", "genai-prices~=0.4", "matplotlib~=3.9"),
    *("mammoth~=1.11", "pypdfium2~=5.0", "openpyxl", "xlrd", "pypdf", "python-docx"),
    *("python-pptx", "chardet>=7.4"),
)
MENDING_PAUSE_SECONDS = 300


def missing_requirements() -> list[str]:
    """It blocks."""
    # pip may have made the user's folder of libraries since Python started.
    if site.ENABLE_USER_SITE and os.path.isdir(own := site.getusersitepackages()):
        site.addsitedir(own)
    importlib.invalidate_caches()
    missing = []
    for requirement in REQUIREMENTS:
        name, pin = re.split("[=~>]", requirement)[0], requirement.partition("==")[2]
        versions = [found.version for found in importlib.metadata.distributions(name=name)]
        missing += [requirement] * (not versions or pin not in ("", versions[0]))
    return missing


class Requirements:
    def __init__(self, server: HostServer) -> None:
        self._server, self._mending, self._are_met = server, SharedTask[None](), False

    async def mend(self, state_dir: Path) -> None:
        is_due = time.monotonic() - self._mending.started_at > MENDING_PAUSE_SECONDS
        if not self._are_met and (is_due or self._mending.is_running):
            await self._mending.join(partial(self._install, state_dir))

    async def _install(self, state_dir: Path) -> None:
        if await in_thread(missing_requirements):
            async with file_lock(state_dir / "locks" / "requirements"):
                missing = await in_thread(missing_requirements)
                # The SDK comes alone, so that chatting does not depend on the others.
                for batch in filter(None, (missing[:1], missing[1:])):
                    try:
                        await in_thread(self._server.install, batch)
                    except subprocess.CalledProcessError:
                        log.warning("pip could not install %s", ", ".join(batch))
        self._are_met = not await in_thread(missing_requirements)
