"""One running command, watched so that it cannot hurt the server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import time

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.features.sandbox.disk_guard import DiskGuard
from copilot_pipe.features.sandbox.launcher import Confinement
from copilot_pipe.features.sandbox.processes import (
    COMMAND_MARK,
    ending_with_server,
    family_of,
    memory_of,
    processes_at,
    running_processes,
    signal_family,
)
from copilot_pipe.workspace.quota import StorageLimit, UserStorage

MAX_PROCESSES = 256  # Threads count too.
MAX_OUTPUT_BYTES = 50_000_000
KEPT_OUTPUT_BYTES = 4_000_000
LATEST_OUTPUT_BYTES = 16_000
WATCH_SECONDS = 0.1
IDLE_WATCH_SECONDS = 1.0  # A command that has not used the processor for this long is idle.
AMPLE_FREE_BYTES = 1 << 30  # No command writes this much within WATCH_SECONDS.
MEMORY_REACHED = "reached the memory limit of {} MB (COMMAND_MEMORY_MB)"
PROCESSES_REACHED = f"reached the limit of {MAX_PROCESSES} processes and threads"
OUT_OF_MEMORY = re.compile(
    rb"\n  .*\n[\w.]*MemoryError|annot allocate|out of memory|bad_alloc|memory exhausted"
)
OUT_OF_PROCESSES = re.compile(
    rb"fork: (retry: )?Resource|BlockingIOError: \[Errno 11|start new thread"
)


class ShellCommand:
    def __init__(
        self,
        command: str,
        env: dict[str, str],
        confinement: Confinement,
        settings: Settings,
        storage: UserStorage,
    ) -> None:
        """Start the command. It blocks."""
        self._storage, self._disk = storage, DiskGuard(confinement, storage)
        self._memory_mb, self._seconds = settings.admin.COMMAND_MEMORY_MB, settings.tool_timeout
        self._disk_at_start, self._ending = self._disk.at_start, contextlib.ExitStack()
        limits = self._kernel_limits(confinement.plan.get("uid", os.getuid()))
        streams = (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
        self._process = confinement.start(["bash", "-c", command], limits, env, streams)
        self._ending.enter_context(ending_with_server(self._process, env[COMMAND_MARK]))
        self._output, self._received = bytearray(), 0
        self._output_closed = asyncio.Event()
        self.line, self.is_paused = command, False
        self._ticks, self._active_at = 0, time.monotonic()
        self.verdict = ""  # The verdict names the limit that the command ran into.

    @property
    def exit_code(self) -> int | None:
        return self._process.returncode

    @property
    def output(self) -> str:
        left_out = self._received - len(self._output)
        remark = f"[{left_out:,} earlier bytes are left out]\n" if left_out else ""
        return remark + self._output.decode(errors="replace")

    def latest_output(self) -> str:
        remark = "[…]\n" if self._received > LATEST_OUTPUT_BYTES else ""
        return remark + self._output[-LATEST_OUTPUT_BYTES:].decode(errors="replace")

    def set_paused(self, is_paused: bool) -> None:
        """It blocks."""
        self.is_paused = is_paused
        if self.exit_code is None:
            signal_family(self._process.pid, signal.SIGSTOP if is_paused else signal.SIGCONT)

    async def watch(self) -> None:
        """Return when the command and all that it started have ended."""
        assert self._process.stdout
        pipe, loop = self._process.stdout, asyncio.get_running_loop()
        started = time.monotonic()
        os.set_blocking(pipe.fileno(), False)
        loop.add_reader(pipe.fileno(), self._read, pipe.fileno())
        guarding = asyncio.create_task(in_thread(self._disk.watch, self._process.pid))
        try:
            await self._wait_within_limits(guarding)
        finally:
            await finish_despite_stop(self._end(guarding))
            loop.remove_reader(pipe.fileno())
            self._read(pipe.fileno())
            pipe.close()
        self.verdict = (
            self.verdict or self._disk_verdict(guarding.result()) or self._kernel_verdict()
        )
        # Measuring is slow with many files, and is done before the next command in any case.
        if not self.verdict and (
            time.monotonic() - started > WATCH_SECONDS
            or self._disk_at_start.free.size < AMPLE_FREE_BYTES
        ):
            self.verdict = self._disk_verdict(await in_thread(self._disk.limit_at_end))

    async def _end(self, guarding: asyncio.Task[StorageLimit | None]) -> None:
        self._disk.stop.set()
        await in_thread(self._ending.close)
        await asyncio.wait([guarding])

    def _read(self, descriptor: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if not (chunk := os.read(descriptor, 1 << 20)):
                asyncio.get_running_loop().remove_reader(descriptor)
                self._output_closed.set()
            self._received += len(chunk)
            self._output += chunk
            del self._output[:-KEPT_OUTPUT_BYTES]

    async def _wait_within_limits(self, guarding: asyncio.Task[StorageLimit | None]) -> None:
        started = time.monotonic()
        while not (self.verdict or guarding.done()) and self._process.poll() is None:
            if self._output_closed.is_set():  # The command is probably just ending.
                await asyncio.sleep(min(WATCH_SECONDS, (time.monotonic() - started) / 20))
            else:
                pause = IDLE_WATCH_SECONDS if self._disk.is_idle else WATCH_SECONDS
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._output_closed.wait(), pause)
            if time.monotonic() - started < WATCH_SECONDS:
                continue
            self.verdict = await in_thread(self._process_verdict, time.monotonic() - started)

    def _kernel_limits(self, uid: int) -> dict[str, int]:
        """The kernel enforces these for each process. `watch` checks their sum."""
        # The kernel counts all of a user's threads, the host's among them, and none of root's.
        others = sum(p.threads for p in running_processes() if p.uid == uid) if uid else 0
        limits, disk = {"CORE": 0, "NPROC": others + 2 * MAX_PROCESSES}, self._disk_at_start
        # The largest file can still grow. With no space at all, reading and deleting still work.
        limits["FSIZE"] = disk.largest_file + disk.free.size if disk.free.size > 0 else 0
        return limits | ({"DATA": self._memory_mb << 20} if self._memory_mb > 0 else {})

    def _disk_verdict(self, limit: StorageLimit | None) -> str:
        return f"reached {self._storage.describe(limit)}" if limit else ""

    def _process_verdict(self, seconds: float) -> str:
        pause, now = IDLE_WATCH_SECONDS if self._disk.is_idle else WATCH_SECONDS, time.monotonic()
        memory = self._memory_mb << 20
        family = family_of(self._process.pid, processes_at(int(now / pause)))
        if (ticks := sum(process.ticks + process.pid for process in family)) != self._ticks:
            self._ticks, self._active_at = ticks, now
            if self.is_paused:  # Something has let it go on.
                self.set_paused(True)
        self._disk.is_idle = now - self._active_at > IDLE_WATCH_SECONDS
        if sum(process.threads for process in family) > MAX_PROCESSES:
            return PROCESSES_REACHED
        if 0 < memory < memory_of(family, memory):
            return MEMORY_REACHED.format(self._memory_mb)
        if self._seconds and seconds > self._seconds:
            return f"was ended after {self._seconds} seconds (TOOL_TIMEOUT)"
        if self._received > MAX_OUTPUT_BYTES:
            return f"wrote more than {MAX_OUTPUT_BYTES:,} bytes of output"
        return ""

    def _kernel_verdict(self) -> str:
        """Guess from how a command failed which of the kernel's limits it has reached."""
        tail = self._output[-2_000:] if self.exit_code else b""
        preface = f"completed with exit code {self.exit_code}; it may have "
        if self._memory_mb > 0 and OUT_OF_MEMORY.search(tail):
            return preface + MEMORY_REACHED.format(self._memory_mb)
        was_refused = self._disk_at_start.free.size <= 0 and b"File too large" in tail
        if was_refused or self.exit_code in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):
            return self._disk_verdict(self._disk_at_start.free.limit)
        return preface + PROCESSES_REACHED if OUT_OF_PROCESSES.search(tail) else ""
