"""The system calls that no sandboxed command may make, refused through the system's libseccomp."""

from __future__ import annotations

import ctypes
import errno
import os
import tempfile
from collections.abc import Iterator
from ctypes import c_int, c_uint, c_uint64
from functools import cache
from itertools import product
from socket import SOCK_DGRAM
from typing import Literal

REFUSED_CALLS = (
    # The next calls would get past this filter.
    *("io_uring_setup", "io_uring_enter", "io_uring_register"),
    # The next calls reach other processes.
    *("ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd", "kcmp"),
    *("ioprio_set", "migrate_pages", "move_pages", "perf_event_open"),
    # The next calls would let users share data.
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd"),
    *("msgrcv", "msgctl", "mq_open", "mq_unlink", "keyctl", "add_key", "request_key"),
    # The next calls would get past the rules on paths.
    *("inotify_add_watch", "fanotify_init", "open_by_handle_at", "unshare", "setns", "bpf"),
    *("userfaultfd", "syslog"),
)
ONLY_FOR_ITSELF = (
    "prlimit64",
    "sched_setaffinity",
    "sched_setscheduler",
    "sched_setparam",
    "sched_setattr",
)
ATTRIBUTE_CALLS = (
    "setxattr",
    "lsetxattr",
    "fsetxattr",
    "removexattr",
    "lremovexattr",
    "fremovexattr",
)
TIME_CALLS = ("utime", "utimes", "futimesat", "utimensat")
SESSION_CALLS = ("setsid", "setpgid")  # Ignoring them keeps each process in its group.
# libseccomp may not know these, such as fchmodat2. They have one number on every processor.
NEW_CALLS = range(451, 512)
FILE_FLAG_REQUESTS = (0x40086602, 0x401C5820)  # FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR.
# FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE work as fallocate does.
ALLOCATING_REQUESTS = (0x40305828, 0x4030582A, 0x40305839)
MEMFD_SECRET = 447
NAMESPACE_FLAGS = (1 << 17, *(1 << bit for bit in range(25, 31)))  # CLONE_NEW*.
SECCOMP_ALLOW, SECCOMP_NOTIFY, SECCOMP_ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
NEW_LISTENER, AT_FDCWD = 8, -100 & 0xFFFFFFFF
SOCKET_CALLS = (
    *("socket", "bind", "listen", "accept", "accept4", "connect", "shutdown"),
    *("getsockname", "getpeername", "getsockopt", "setsockopt"),
)
MODE_CALLS = ("chmod", "fchmod", "fchmodat")
BROKERED_CALLS = (
    *(*SOCKET_CALLS, *MODE_CALLS, "recvfrom", "sendto"),
    *("openat", "link", "linkat", "unlink", "unlinkat", "utimensat"),
)
OWNERS_CALLS = (*MODE_CALLS, "chown", "fchown", "lchown", "fchownat")
BROKERS_OWN_CALLS = ("process_vm_readv", "process_vm_writev", *MODE_CALLS)
# A "brokered" command's socket calls go to its "broker". One in a "namespace" has its own network.
Role = Literal["closed", "brokered", "broker", "namespace"]
NOT_EQUAL, EQUAL, GREATER, MASKED_EQUAL, LOW_32_BITS = 1, 4, 6, 7, 0xFFFFFFFF
AF_NETLINK, NOT_WRITING = 16, (os.O_RDONLY, 3)  # Mode 3 opens for neither reading nor writing.


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", c_uint),
        ("operator", c_int),
        ("first", c_uint64),
        ("second", c_uint64),
    )


@cache
def call_number(name: str) -> int:
    """The number is negative if this processor lacks the call."""
    return int(ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(name.encode()))


def brokered_rules(ignored: tuple[str, ...]) -> Iterator[tuple[str, list[Comparison]]]:
    yield from ((call, []) for call in (*SOCKET_CALLS, *set(MODE_CALLS).intersection(ignored)))
    # Python's ssl reads one byte from an unconnected socket, and demands ENOTCONN.
    yield "recvfrom", [Comparison(2, EQUAL, 1), Comparison(3, EQUAL, 0)]
    yield "sendto", [Comparison(4, EQUAL, 0)]  # Without an address, it is a stream's `send`.
    # The C library makes the next calls on /dev/shm.
    by_path = Comparison(0, MASKED_EQUAL, LOW_32_BITS, AT_FDCWD)
    yield "openat", [by_path, Comparison(2, MASKED_EQUAL, os.O_ACCMODE, os.O_RDWR)]
    for call in ("link", "unlink"):
        yield (call, []) if call_number(call) >= 0 else (f"{call}at", [by_path])


@cache
def call_filter(role: Role, *ignored: str, guards_truncation: bool = False) -> bytes:
    """Compile the filter. Ignored calls report success and do nothing, so programs carry on."""
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(library.seccomp_init(SECCOMP_ALLOW))
    left_alone = {"broker": BROKERS_OWN_CALLS, "brokered": MODE_CALLS}.get(role, ())

    def add_rule(call: str | int, code: int, *when: Comparison) -> None:
        number = call if isinstance(call, int) else call_number(call)
        action = code if code == SECCOMP_NOTIFY else SECCOMP_ERRNO | code
        conditions = (Comparison * len(when))(*when)
        if library.seccomp_rule_add_array(rules, action, number, len(when), conditions):
            raise OSError(f"libseccomp cannot filter {call}")

    def add_rules(code: int, *calls: str | int) -> None:
        for call in calls:
            if call not in left_alone:
                add_rule(call, code)

    try:
        add_rules(errno.EPERM, *REFUSED_CALLS)
        # fallocate would fill a disk faster than its use is measured.
        add_rules(errno.ENOTSUP, *ATTRIBUTE_CALLS, "fallocate")
        add_rules(errno.ENOSYS, "clone3", "memfd_create", MEMFD_SECRET, *NEW_CALLS)
        add_rules(0, *SESSION_CALLS, *(call for call in ignored if call != "utimensat"))
        if "utimensat" in ignored and role != "broker":
            # If setting a path's time to now seemed to work, `touch` would assume that it exists.
            to_now = Comparison(2, EQUAL, 0)
            by_path = SECCOMP_NOTIFY if role == "brokered" else errno.EPERM
            add_rule("utimensat", by_path, Comparison(1, NOT_EQUAL, 0), to_now)
            add_rule("utimensat", 0, Comparison(1, EQUAL, 0), to_now)
            add_rule("utimensat", 0, Comparison(2, NOT_EQUAL, 0))
        for call in (*ONLY_FOR_ITSELF, "setpriority"):
            add_rule(call, errno.EPERM, Comparison(0, NOT_EQUAL, 0))
        add_rule("setpriority", errno.EPERM, Comparison(1, NOT_EQUAL, 0))
        # `timeout` signals the group that it believes it has made, which is the whole command.
        add_rule("kill", 0, Comparison(0, MASKED_EQUAL, LOW_32_BITS, 0))
        if role == "brokered":
            for call, when in brokered_rules(ignored):
                add_rule(call, SECCOMP_NOTIFY, *when)
            # A newer listener would be asked first, and could let a real socket() run.
            add_rule(
                "seccomp", errno.EPERM, Comparison(1, MASKED_EQUAL, NEW_LISTENER, NEW_LISTENER)
            )
        elif role == "namespace":  # A namespace does not hold the rarer families, such as AF_VSOCK.
            add_rule("socket", errno.EAFNOSUPPORT, Comparison(0, GREATER, AF_NETLINK))
        else:
            add_rule("socket", errno.EPERM)
        if role != "namespace":
            # A pair of datagram sockets can still send to a path.
            add_rule("socketpair", errno.EPERM, Comparison(1, MASKED_EQUAL, SOCK_DGRAM, SOCK_DGRAM))
        if guards_truncation:
            # Before version 3, Landlock lets these empty a file that they may not write.
            add_rule("truncate", errno.EPERM)
            add_rule("openat2", errno.ENOSYS)  # A filter cannot see its flags.
            mask = os.O_TRUNC | os.O_ACCMODE
            for (call, arg), mode in product((("open", 1), ("openat", 2)), NOT_WRITING):
                add_rule(call, errno.EPERM, Comparison(arg, MASKED_EQUAL, mask, os.O_TRUNC | mode))
        for request in (*FILE_FLAG_REQUESTS, *ALLOCATING_REQUESTS):
            add_rule("ioctl", errno.EPERM, Comparison(1, MASKED_EQUAL, LOW_32_BITS, request))
        for flag in NAMESPACE_FLAGS:
            add_rule("clone", errno.EPERM, Comparison(0, MASKED_EQUAL, flag, flag))
        with tempfile.TemporaryFile() as file:
            if library.seccomp_export_bpf(rules, file.fileno()):
                raise OSError("libseccomp could not write its filter")
            return os.pread(file.fileno(), 1 << 20, 0)
    finally:
        library.seccomp_release(rules)
