"""Running one of the pipe's own programs under limits, in a sandbox or outside."""

from __future__ import annotations

import asyncio
import contextlib
import os
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from copilot_pipe.config.environment import SYSTEM_PATH
from copilot_pipe.core.concurrency import SharedTask, finish_despite_stop, in_thread
from copilot_pipe.core.disk import new_scratch_folder, remove_folder, try_lock
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.disk_guard import DISK_SECONDS, NOTABLE_BYTES
from copilot_pipe.features.sandbox.launcher import Confinement
from copilot_pipe.features.sandbox.network.switch import ClosedProxy
from copilot_pipe.features.sandbox.processes import ending_with_server
from copilot_pipe.workspace.quota import measure_folder, spare_disk

PROGRAM_MEMORY = 1 << 30
PROGRAM_SECONDS = 1_800
LARGEST_PROGRAM_OUTPUT = 25_000_000


@contextlib.asynccontextmanager
async def scratch_folder(state_dir: Path) -> AsyncIterator[Path]:
    folder = await in_thread(new_scratch_folder, state_dir)
    try:
        with contextlib.ExitStack() as resources:
            try_lock(resources, folder)  # The lock holds off the sweep, while a dialog waits too.
            yield folder
    finally:
        await finish_despite_stop(in_thread(remove_folder, folder))


@dataclass(frozen=True, repr=False)
class OwnProgram:
    source: str
    confinement: Confinement
    largest_file: int
    variables: Mapping[str, str] | None = None
    check: Callable[[], None] = lambda: None  # The check may block, and raises to end the program.
    interpreter: tuple[str, ...] = (sys.executable, "-P", "-W", "ignore")

    async def run(self, *arguments: object, stdin: BinaryIO | None = None) -> tuple[int, str]:
        """Give the exit code, and the output or, after a failure, the errors."""
        program = [*self.interpreter, "-c", self.source, *map(str, arguments)]
        localhost = SharedTask[None]()
        try:
            process, *files = await finish_despite_stop(in_thread(self._start, program, stdin))
            if self.confinement.folders.has_localhost:
                localhost.start(lambda: self.confinement.serve_localhost(ClosedProxy()))
            started = time.monotonic()
            while process.poll() is None:
                await asyncio.sleep(min(DISK_SECONDS, (time.monotonic() - started) / 10 + 0.005))
                await in_thread(self._require_limits, files, time.monotonic() - started)
            (file := files[bool(process.returncode)]).seek(0)
            output = await in_thread(file.read, LARGEST_PROGRAM_OUTPUT)
            return process.returncode, output.decode(errors="replace")
        finally:
            await finish_despite_stop(self._close(localhost))

    async def _close(self, localhost: SharedTask[None]) -> None:
        await localhost.cancel()
        await in_thread(self.confinement.resources.close)

    def _require_limits(self, files: list[BinaryIO], seconds: float) -> None:
        self.check()
        if seconds > PROGRAM_SECONDS:
            raise ToolError(f"The work was ended after {PROGRAM_SECONDS} seconds.")
        if sum(os.fstat(file.fileno()).st_size for file in files) > LARGEST_PROGRAM_OUTPUT:
            raise ToolError(f"The work gave more than {LARGEST_PROGRAM_OUTPUT:,} bytes of output.")
        # Programs that started together were each promised the same room.
        scratch = self.confinement.folders.scratch
        if spare_disk(scratch) <= 0 and measure_folder(scratch).size > NOTABLE_BYTES:
            raise ToolError("The work reached the limit of the server's free disk space.")

    def _start(
        self, program: list[str], stdin: BinaryIO | None
    ) -> tuple[subprocess.Popen[bytes], BinaryIO, BinaryIO]:
        self.confinement.open()
        resources, scratch = self.confinement.resources, str(self.confinement.folders.scratch)
        output, errors = (resources.enter_context(tempfile.TemporaryFile()) for _ in range(2))  # noqa: SIM115
        plain = {"PATH": SYSTEM_PATH, "HOME": scratch, "LANG": "C.UTF-8", "OMP_NUM_THREADS": "1"}
        # A server that is not root has libraries there.
        plain["PYTHONUSERBASE"] = site.getuserbase()
        env = {**(self.variables or plain), "TMPDIR": scratch}
        limits = {"CORE": 0, "DATA": PROGRAM_MEMORY, "FSIZE": self.largest_file}
        streams = (stdin or subprocess.DEVNULL, output, errors)
        process = self.confinement.start(program, limits, env, streams)
        resources.enter_context(ending_with_server(process))
        return process, output, errors
