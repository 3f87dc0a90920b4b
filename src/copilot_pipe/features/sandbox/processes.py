"""Finding, measuring and ending the processes of a command. Every function blocks."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
COMMAND_MARK = "COPILOT_COMMAND_ID"
# The script kills a command's process group, then whatever is in its session or carries its mark.
GUARD_SCRIPT = """read -r _; exec 2>&-; kill -KILL "-$1"
for round in 1 2 3; do kill -KILL $({
  grep -lE "[)] . [0-9]+ [0-9]+ $1 " /proc/[0-9]*/stat; grep -lzx "$2" /proc/[0-9]*/environ
} | cut -d/ -f3); done"""


class ProcessFacts(NamedTuple):
    pid: int
    parent: int
    session: int
    threads: int
    memory: int
    uid: int
    ticks: int  # It and its ended children have had this much processor time.


def running_processes() -> Iterator[ProcessFacts]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        # A process can end at any moment.
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            parent, session, threads, pages = (int(fields[place]) for place in (1, 3, 17, 21))
            if fields[0] != b"Z" or threads > 1:
                uid = os.fstat(file.fileno()).st_uid
                memory, ticks = pages * PAGE_BYTES, sum(map(int, fields[11:15]))
                yield ProcessFacts(int(name), parent, session, threads, memory, uid, ticks)


@lru_cache(maxsize=4)
def processes_at(moment: int) -> list[ProcessFacts]:
    """All commands that are watched at one moment share one reading."""
    return list(running_processes())


def family_of(root: int, processes: Iterable[ProcessFacts] | None = None) -> list[ProcessFacts]:
    """List the processes of the root's session, and all that descend from them."""
    children: defaultdict[int, list[ProcessFacts]] = defaultdict(list)
    family: list[ProcessFacts] = []
    for process in processes or running_processes():
        (family if process.session == root else children[process.parent]).append(process)
    for member in family:  # The list grows during the loop.
        family += children.pop(member.pid, [])
    return family


def memory_of(family: list[ProcessFacts], limit: int) -> int:
    """Shared pages count once. Finding them is slow, so it is done only above the limit."""
    if (roughly := sum(process.memory for process in family)) <= limit:
        return roughly
    total = 0
    for process in family:
        try:
            share = re.search(r"Pss: +(\d+)", Path(f"/proc/{process.pid}/smaps_rollup").read_text())
        except OSError:  # A container hides this for another user's process.
            share = None
        total += int(share[1]) * 1024 if share else process.memory
    return total


def signal_family(root: int, number: int) -> list[ProcessFacts]:
    family = family_of(root)
    # The group is always signalled, since a listing can miss a process that has just forked.
    for target in (-root, *(member.pid for member in family)):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(target, number)
    return family


def end_family(root: int) -> None:
    """Return when none is left, so that the workspace is then safe to touch."""
    for _ in range(500):
        if not signal_family(root, signal.SIGKILL):
            return
        time.sleep(0.01)
    raise OSError("a command could not be ended")


@contextlib.contextmanager
def ending_with_server(process: subprocess.Popen[bytes], mark: str = "") -> Iterator[None]:
    """End the process's family on leaving. If the server dies, a guard sees its input close."""
    line = ["/bin/sh", "-c", GUARD_SCRIPT, "guard", str(process.pid), f"{COMMAND_MARK}={mark}"]
    with contextlib.ExitStack() as stack:
        stack.callback(process.wait)
        stack.callback(end_family, process.pid)
        guard = subprocess.Popen(line, env={}, stdin=subprocess.PIPE, start_new_session=True)
        stack.callback(stack.enter_context(guard).kill)
        yield


def end_marked(mark: str) -> None:
    """Kill the marked processes, since an unconfined command's can leave its session and tree."""
    marker = f"{COMMAND_MARK}={mark}".encode()
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # The process has ended, or is someone else's.
            if marker in Path(f"/proc/{name}/environ").read_bytes().split(b"\0"):
                os.kill(int(name), signal.SIGKILL)
