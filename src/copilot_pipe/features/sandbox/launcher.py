"""How a command starts: a launcher takes on the limits and the sandbox, then becomes the command.

The launcher is a process of its own because nothing that it does can be undone.
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from copilot_pipe.features.sandbox.network.switch import ClosedProxy

LAUNCHER = (Path(__file__).parents[2] / "programs/launcher.py").read_text()
PASSED_DESCRIPTORS = (
    *("ruleset", "filter", "broker_ruleset", "broker_filter", "switch"),
    *("user_namespace", "net_namespace"),
)
Stream = int | IO[bytes]


@dataclass(frozen=True)
class SandboxFolders:
    """The folders of one reply's commands."""

    workspace: Path
    scratch: Path  # Temporary files lie here.
    packages: Path | None = None
    installs: bool = False  # Otherwise the packages can only be read.
    touched: set[str] = field(default_factory=set)  # Landlock names changed files here.
    has_localhost: bool = False  # The commands share a private one.

    @property
    def readable(self) -> list[Path]:
        return list(filter(None, (self.workspace, self.scratch, self.packages)))

    @property
    def writable(self) -> list[Path]:
        return self.readable if self.installs else [self.workspace, self.scratch]


class Confinement:
    """This base class confines nothing, and each sandbox overrides it. Most methods block."""

    plan: dict[str, int]  # The launcher follows it. Only `open` sets it, so nothing starts before.
    wrapper: Sequence[str] = ()
    broker = ""

    def __init__(self, folders: SandboxFolders) -> None:
        self.folders, self.resources = folders, contextlib.ExitStack()

    def open(self) -> None:
        self.plan = {}

    async def serve_localhost(self, proxy: ClosedProxy) -> None:
        """Until it is cancelled, give the proxy each connection to its port."""

    def start(
        self,
        program: list[str],
        limits: dict[str, int],
        env: dict[str, str],
        streams: tuple[Stream, Stream, Stream],
    ) -> subprocess.Popen[bytes]:
        self.take_in_new_files()
        plan = " ".join(f"{name} {value}" for name, value in (limits | self.plan).items())
        line = [sys.executable, "-I", "-S", "-c", LAUNCHER, plan, self.broker]
        passed = [self.plan[name] for name in PASSED_DESCRIPTORS if name in self.plan]
        cwd, (stdin, stdout, stderr) = self.folders.workspace, streams
        return subprocess.Popen(
            [*line, *self.wrapper, *program],
            cwd=cwd,
            env=env,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=passed,
            start_new_session=True,
        )

    def filter_descriptor(self, code: bytes) -> int:
        file = self.resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.write(code)
        return file.fileno()

    def take_in_new_files(self) -> None:
        """Let commands work on what the pipe has written since the last one."""
