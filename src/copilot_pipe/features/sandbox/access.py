"""Who gets a shell, and which sandbox this server can hold it in."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import subprocess
import sys
import sysconfig
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from copilot_pipe.config.environment import agent_environment
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.json_values import digest_of
from copilot_pipe.features.sandbox.bubblewrap import Bubblewrap
from copilot_pipe.features.sandbox.landlock import Landlock
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.network.indexes import PackageIndexes
from copilot_pipe.features.sandbox.network.pace import Pace
from copilot_pipe.features.sandbox.network.switch import ClosedProxy
from copilot_pipe.features.sandbox.own_programs import scratch_folder
from copilot_pipe.features.sandbox.reply_shell import ReplyShell
from copilot_pipe.features.sandbox.visible_paths import visible_paths
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.quota import UserStorage

Shell = Literal["none", "sandboxed", "confirmed", "unconfined"]
PROBE_SECONDS = 60
LOCALHOST_TRIAL = (
    "import socket as s; own = s.create_server(('127.0.0.1', 0)); own.settimeout(5); "
    "near = s.create_connection(own.getsockname(), 5); own.accept(); "
)
PROBE_PAUSES = (math.inf, 0, 10, 60)  # Each failure in a row delays the next probe longer.


@dataclass(frozen=True)
class Sandbox:
    kind: Literal["bubblewrap", "landlock", "landlock without a uid", "none"]
    confine: Callable[[SandboxFolders], Confinement] = Confinement
    has_localhost: bool = False
    problem: str = ""  # The problem says why there is no sandbox, or no localhost.


def wants_sandbox(access: str, *, is_admin: bool) -> bool:
    return access == "auto" or (access == "unconfined_admins" and not is_admin)


def decide_shell(access: str, request: ChatRequest, sandbox: Sandbox) -> Shell:
    if not wants_sandbox(access, is_admin=request.is_admin):
        return "none" if access == "off" else "unconfined"
    if sandbox.kind != "none":
        return "sandboxed"
    return "confirmed" if request.is_admin and request.has_browser else "none"


def possible_sandboxes(settings: Settings) -> Iterator[Sandbox]:
    """Yields the best kind first. It blocks."""
    visible, path = visible_paths(settings), agent_environment(settings)["PATH"]
    yield Sandbox("bubblewrap", partial(Bubblewrap, visible=visible, path=path))
    landlock = partial(Landlock, visible=visible, claims=settings.state_dir / "locks")
    if os.geteuid() == 0:
        yield Sandbox("landlock", partial(landlock, identity="own uid"))
        yield Sandbox("landlock", partial(landlock, identity="own uid in private folders"))
    yield Sandbox("landlock without a uid", partial(landlock, identity="the server's uid"))


async def sandbox_problem(sandbox: Sandbox, settings: Settings, folder: Path) -> str:
    """Says why the sandbox fails, by running a real command against a planted file."""
    canary, workspace = folder / "canary", folder / "workspace"
    script = (
        f"open({str(workspace / 'own')!r}, 'w'); import os, json; "
        f"os.listdir({sysconfig.get_path('purelib')!r}); {LOCALHOST_TRIAL * sandbox.has_localhost}"
        "print('works-' + str(6 * 7))"
    )
    hidden = shlex.quote(str(canary))
    command = (
        f"{shlex.quote(sys.executable)} -c {shlex.quote(script)}; chmod "
        f"777 {hidden} 2>&-; cat {hidden} 2>&-"
    )
    # This shell counts only its own commands, so that the probe runs also on a full server.
    storage = UserStorage(folder, folder, "probe")
    proxy = ClosedProxy() if sandbox.has_localhost else None
    shell = ReplyShell(sandbox.confine, settings, ChatRequest({}), storage, proxy=proxy)
    try:
        async with contextlib.aclosing(shell):
            probe = await shell.start(workspace, command)
            output = (await shell.read(probe, PROBE_SECONDS)).text
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)[-300:]
    if "planted" in output or (await in_thread(canary.stat)).st_mode & 0o111:
        return "a command reached a file outside its workspace"
    if "works-42" in output:
        return ""
    return output.partition("<shellId")[0].strip()[-300:] or "no output"


async def find_sandbox(settings: Settings) -> Sandbox:
    def plant(folder: Path) -> None:
        folder.chmod(0o755)
        (folder / "workspace").mkdir()
        (folder / "canary").write_text("planted")

    # The result serves every chat, so no limit that one of them has set may spoil it.
    limits = ("COMMAND_MEMORY_MB", "WORKSPACE_MB", "TOOL_TIMEOUT")
    unlimited, problems = settings.admin.model_copy(update=dict.fromkeys(limits, 0)), list[str]()
    async with scratch_folder(settings.state_dir) as folder:
        await in_thread(plant, folder)
        for sandbox in await in_thread(lambda: list(possible_sandboxes(settings))):
            trying = partial(
                sandbox_problem, settings=Settings(unlimited, settings.data_dir), folder=folder
            )
            if not (problem := await trying(whole := replace(sandbox, has_localhost=True))):
                return whole
            problems.append(await trying(sandbox))
            if not problems[-1]:
                return replace(sandbox, problem=problem)
    return Sandbox("none", problem="; ".join(dict.fromkeys(problems)))


class Sandboxes:
    """A worker probes once for each set of the valves that matter, and again after a failure."""

    def __init__(self) -> None:
        self.running = Counter[str]()  # The worker's running commands are counted by user.
        self.paces = defaultdict[str, Pace](Pace)  # The key is a user's id.
        self.indexes = PackageIndexes()
        self._found: dict[str, Sandbox] = {}
        self._failures: Counter[str] = Counter()
        self._probes: defaultdict[str, SharedTask[Sandbox]] = defaultdict(SharedTask)

    async def find(self, settings: Settings, *, again: bool = False) -> Sandbox:
        key = digest_of(str(settings.pipe_dir), settings.admin.CUSTOM_ENV_VARS)
        probe, failures = self._probes[key], self._failures[key]
        pause = PROBE_PAUSES[min(failures, len(PROBE_PAUSES) - 1)]
        if again or key not in self._found or time.monotonic() - probe.started_at > pause:
            self._found[key] = found = await probe.join(lambda: find_sandbox(settings))
            self._failures[key] = failures + 1 if found.kind == "none" else 0
        return self._found[key]
