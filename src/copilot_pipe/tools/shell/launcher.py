"""The program that becomes a command: it takes on its limits, then runs it.

It is a process of its own because none of this can be undone, and so cannot be done in the host.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Its first argument says what to apply. Any step that fails ends it before the command runs.
LAUNCHER = """
import os, resource, sys
words = sys.argv[1].split()
plan = dict(zip(words[::2], map(int, words[1::2])))
os.nice(10)
for name in ("DATA", "FSIZE", "NPROC", "CORE"):
    if name in plan:
        kind = getattr(resource, "RLIMIT_" + name)
        ceiling = resource.getrlimit(kind)[1]
        limit = plan[name] if ceiling < 0 else min(plan[name], ceiling)
        resource.setrlimit(kind, (limit, limit))
if "ruleset" in plan:
    import ctypes
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong

    def must(function, *values):
        if function(*(word(v) if isinstance(v, int) else v for v in (*values, 0, 0, 0, 0)[:6])):
            sys.exit("The sandbox failed: " + os.strerror(ctypes.get_errno()))

    calls = os.pread(plan["filter"], 1 << 20, 0)
    code = ctypes.create_string_buffer(calls)
    if "uid" in plan:
        os.fchmod(1, 0o666)  # so that /dev/stdout opens
        if plan["keep"]:
            must(libc.prctl, 28, 4)  # PR_SET_SECUREBITS: capabilities outlive the change of user
        os.setgroups([])
        os.setresgid(*[plan["uid"]] * 3)
        os.setresuid(*[plan["uid"]] * 3)
    must(libc.prctl, 38, 1)  # PR_SET_NO_NEW_PRIVS
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)
    must(libc.capset, header, (ctypes.c_uint32 * 6)(*[plan["keep"]] * 3))
    if plan["keep"]:
        must(libc.prctl, 47, 2, 1)  # PR_CAP_AMBIENT: hand on CAP_DAC_OVERRIDE
    must(libc.syscall, 446, plan["ruleset"])  # landlock_restrict_self
    must(libc.prctl, 22, 2, (word * 2)(len(calls) // 8, ctypes.addressof(code)))  # PR_SET_SECCOMP
    os.close(plan["ruleset"])
    os.close(plan["filter"])
import _signal
for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and that is inherited
    _signal.signal(number, _signal.SIG_DFL)
os.execvp(sys.argv[2], sys.argv[2:])
"""


@dataclass(frozen=True)
class Launch:
    """How one kind of sandbox wants a command started."""

    wrapper: Sequence[str] = ()
    plan: dict[str, int] = field(default_factory=dict)
    descriptors: Sequence[int] = ()

    def command_line(self, command: str, limits: dict[str, int]) -> list[str]:
        plan = " ".join(f"{name} {value}" for name, value in (limits | self.plan).items())
        return [
            sys.executable,
            "-I",
            "-S",
            "-c",
            LAUNCHER,
            plan,
            *self.wrapper,
            "bash",
            "-c",
            command,
        ]


@dataclass(frozen=True)
class Cell:
    """The folders that one reply's commands may write."""

    workspace: Path
    scratch: Path  # their temporary files
    packages: Path | None = None

    @property
    def folders(self) -> list[Path]:
        return list(filter(None, (self.workspace, self.scratch, self.packages)))


class Confinement:
    """No sandbox. The kinds of sandbox override this. Every method blocks."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.resources = contextlib.ExitStack()

    def open(self) -> Launch:
        return Launch()

    def take_in_new_files(self) -> None:
        """Let commands work on what the pipe has written since the last one."""

    def close(self) -> None:
        self.resources.close()
