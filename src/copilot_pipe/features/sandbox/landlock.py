"""The sandbox for a default container, which allows no namespaces.

Landlock holds a command to its folders, seccomp refuses what Landlock does not govern, and where
the server is root each reply's commands get a user id of their own.
"""

from __future__ import annotations

import ctypes
import os
import pwd
import secrets
import struct
from pathlib import Path
from typing import Literal

from copilot_pipe.core.disk import complaint_of, system_tool, try_flock
from copilot_pipe.core.errors import log
from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.network.switch import ClosedProxy, Switch, new_channel
from copilot_pipe.features.sandbox.seccomp import (
    BROKERED_CALLS,
    OWNERS_CALLS,
    TIME_CALLS,
    Role,
    call_filter,
    call_number,
)
from copilot_pipe.features.sandbox.visible_paths import VisiblePaths
from copilot_pipe.workspace.scanning import EVERY_FILE

BROKER = (Path(__file__).parents[2] / "programs/broker.py").read_text()
CREATE_RULESET, ADD_RULE = 444, 445  # These system calls have one number on every processor.
ASK_VERSION, RULE_PATH_BENEATH, SCOPE_SOCKETS_AND_SIGNALS = 1, 1, 0b11
FS_EXECUTE, FS_WRITE, FS_READ, FS_LIST, FS_TRUNCATE = 1, 2, 4, 8, 1 << 14
FS_RIGHTS = {1: (1 << 13) - 1, 2: (1 << 14) - 1, 3: (1 << 15) - 1}  # The key is the version.
FS_MAKE_DEVICES = (1 << 6) | (1 << 11)
FS_ON_FILES = FS_EXECUTE | FS_WRITE | FS_READ | FS_TRUNCATE
GOVERNS_TRUNCATION, GOVERNS_SIGNALS = 3, 6  # The numbers are versions of Landlock.
SHARED_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
MACHINE_FACTS = ("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/sys/devices/system/cpu")
SANDBOX_UIDS = range(20_000, 60_000)  # A rootless container maps these too.
MOST_TOUCHED_BYTES = 4 << 20  # The paths in a deep nest of folders can take gigabytes.
Identity = Literal["own uid", "own uid in private folders", "the server's uid"]


def system_call(number: int, *values: bytes | int | None) -> int:
    arguments = (ctypes.c_long(value) if isinstance(value, int) else value for value in values)
    if (result := ctypes.CDLL(None, use_errno=True).syscall(number, *arguments)) < 0:
        raise OSError(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return int(result)


def landlock_version() -> int:
    return system_call(CREATE_RULESET, None, 0, ASK_VERSION)


class Landlock(Confinement):
    """With "own uid in private folders", commands may pass folders such as /root that lie on the
    way to their own. Landlock still decides what they can open.
    """

    def __init__(
        self, folders: SandboxFolders, visible: VisiblePaths, identity: Identity, claims: Path
    ) -> None:
        super().__init__(folders)
        self._visible, self._identity, self._claims = visible, identity, claims
        self._handed_at = 0

    def open(self) -> None:
        version = landlock_version()
        is_shared = self._identity == "the server's uid"
        if is_shared and version < GOVERNS_SIGNALS:
            raise OSError(f"this kernel's Landlock (version {version}) is too old")
        if not self._visible.is_whole:  # A rule for a folder covers all that is below it.
            raise OSError("DATA_DIR lies inside a system folder or the Python installation")
        keeps_dac = self._identity == "own uid in private folders"
        ignored = (
            *(OWNERS_CALLS if is_shared else ()),
            *(TIME_CALLS if is_shared or keeps_dac else ()),
        )

        def filter_for(role: Role) -> int:
            is_old = version < GOVERNS_TRUNCATION
            return self.filter_descriptor(call_filter(role, *ignored, guards_truncation=is_old))

        plan = {"ruleset": self._ruleset(version), "dac": int(keeps_dac)}
        plan["filter"] = filter_for("brokered" if self.folders.has_localhost else "closed")
        plan |= {name: call_number(name) for name in ("seccomp", "pidfd_open")}
        if self.folders.has_localhost:
            self._entrance, theirs = map(self.resources.enter_context, new_channel())
            plan |= {f"sys_{name}": call_number(name) for name in BROKERED_CALLS}
            plan["broker_ruleset"] = self._ruleset(version, Path("/proc"))
            plan["broker_filter"], plan["switch"] = filter_for("broker"), theirs.fileno()
            self.broker = BROKER
        if not is_shared:
            plan["uid"] = self._claim_uid()
            self.resources.callback(self._hand_over, plan["uid"], os.geteuid(), os.getegid())
        self.plan = plan

    async def serve_localhost(self, proxy: ClosedProxy) -> None:
        await Switch(proxy).serve(self._entrance)

    def take_in_new_files(self) -> None:
        if uid := self.plan.get("uid"):
            self._hand_over(None, uid, uid)

    def _ruleset(self, version: int, *also_readable: Path) -> int:
        scopes = SCOPE_SOCKETS_AND_SIGNALS if version >= GOVERNS_SIGNALS else 0
        governed = FS_RIGHTS[min(version, GOVERNS_TRUNCATION)]
        handled = struct.pack("QQQ", governed, 0, scopes)
        ruleset = system_call(CREATE_RULESET, handled, len(handled), 0)
        self.resources.callback(os.close, ruleset)
        readable = (*self._visible.paths, *map(Path, MACHINE_FACTS), *self.folders.readable)
        grants = dict.fromkeys((*readable, *also_readable), FS_EXECUTE | FS_READ | FS_LIST)
        grants |= dict.fromkeys(map(Path, SHARED_DEVICES), FS_READ | FS_WRITE | FS_TRUNCATE)
        grants |= dict.fromkeys(self.folders.writable, ~FS_MAKE_DEVICES)
        for path in filter(Path.exists, grants):
            opened = os.open(path, os.O_PATH)
            try:
                granted = grants[path] & governed & (governed if path.is_dir() else FS_ON_FILES)
                rule = struct.pack("=Qi", granted, opened)
                system_call(ADD_RULE, ruleset, RULE_PATH_BENEATH, rule, 0)
            finally:
                os.close(opened)
        return ruleset

    def _claim_uid(self) -> int:
        """Picks a user id that no account has and no other reply holds, on any worker."""
        self._claims.mkdir(parents=True, exist_ok=True)
        accounts = {account.pw_uid for account in pwd.getpwall()}
        while True:
            uid = secrets.choice(SANDBOX_UIDS)
            claim = self.resources.enter_context((self._claims / f"uid-{uid}").open("wb"))
            if try_flock(claim.fileno()) and uid not in accounts:
                return uid

    def _hand_over(self, owner: int | None, uid: int, gid: int) -> None:
        """Changes the files' owner and follows no link. Between replies the server owns them."""
        if self._handed_at:  # chown moves each inode's time, which shows what a command changed.
            since = "@{}.{:09}".format(*divmod(self._handed_at, 10**9))
            changed = ("-type", "f", "-newerct", since, "-printf", "%P\\0")
            with system_tool("find", self.folders.workspace, *changed) as output:
                found = output.read(MOST_TOUCHED_BYTES)
            is_whole = len(found) < MOST_TOUCHED_BYTES
            self.folders.touched.update(
                os.fsdecode(found).split("\0") if is_whole else [EVERY_FILE]
            )
        only = [f"--from={owner}"] if owner else []
        line = ["chown", "-hRP", *only, f"{uid}:{gid}", "--", *self.folders.writable]
        if complaint := complaint_of(*line):
            log.warning("Some files kept their owner: %r", complaint)
        self._handed_at = self.folders.scratch.stat().st_ctime_ns  # chown does the workspace first.
