"""Prints what some processes hold in files that have no name, which no walk of a folder finds.

The arguments are their own user id or 0, whether they have a capability, their broker's id or 0,
and their ids.
"""

import os
import stat
import sys

PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP = 28, 4
SMALLEST_FILE = 512
NOT_FILES = (b"/dev/zero (deleted)", b"/[aio] (deleted)", b"/SYSV")


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def look_as(uid: int, has_capability: bool) -> None:
    """Without CAP_SYS_PTRACE, even root sees only the processes of its file system user id."""
    import ctypes

    libc = ctypes.CDLL(None)
    if has_capability:  # The reader must keep each capability that the process has.
        libc.prctl(PR_SET_SECUREBITS, *map(ctypes.c_ulong, (SECBIT_NO_SETUID_FIXUP, 0, 0, 0)))
    libc.setfsgid(uid)
    libc.setfsuid(uid)


class Holdings:
    def __init__(self) -> None:
        self.opened: dict[tuple[int, int], int] = {}
        self.mapped: dict[int, int] = {}
        self.written = 0
        self.is_partial = False

    def add_descriptors(self, task: str) -> None:
        for number in os.listdir(f"{task}/fd"):
            try:
                facts = os.stat(f"{task}/fd/{number}")
                if stat.S_ISSOCK(facts.st_mode):  # Files in transit are counted, but not named.
                    queued = read(f"{task}/fdinfo/{number}").partition(b"scm_fds:")[2].split()
                    self.is_partial |= bool(queued and int(queued[0]))
                elif not facts.st_nlink:
                    size = max(facts.st_size, facts.st_blocks * 512, SMALLEST_FILE)
                    self.opened[facts.st_dev, facts.st_ino] = size
            except FileNotFoundError:  # The descriptor has just been closed.
                continue

    def add_mappings(self, task: str) -> None:
        for line in read(f"{task}/maps").split(b"\n"):
            if line.endswith(b" (deleted)"):
                span, _, _, _, inode, path = line.split(None, 5)
                if not path.startswith(NOT_FILES):
                    start, end = (int(address, 16) for address in span.split(b"-"))
                    self.mapped[int(inode)] = max(self.mapped.get(int(inode), 0), end - start)

    def add_process(self, pid: str) -> None:
        """A thread can have descriptors of its own, and can outlive the first thread."""
        tasks = [f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task")]
        for task in tasks:
            self.add_descriptors(task)
        self.add_mappings(tasks[-1])
        self.written += int(read(f"/proc/{pid}/io").partition(b"wchar:")[2].split()[0])

    def report(self) -> tuple[int, int, int]:
        """A mapping does not tell how long its file is."""
        only_mapped = self.mapped.keys() - {inode for _, inode in self.opened}
        size = sum(self.opened.values()) + sum(self.mapped[inode] for inode in only_mapped)
        return size, self.written, int(self.is_partial or bool(only_mapped))


def is_alive(pid: str) -> bool:
    try:
        has_memory = not read(f"/proc/{pid}/statm").startswith(b"0 ")
        return has_memory or len(os.listdir(f"/proc/{pid}/task")) > 1
    except (FileNotFoundError, ProcessLookupError):
        return False


def survey(uid: str, has_capability: str, broker: str, *pids: str) -> None:
    if int(uid):
        look_as(int(uid), bool(int(has_capability)))
    holdings = Holdings()
    for pid in pids:
        try:
            if pid == broker:  # It is unreadable, and says by its name whether it holds sockets.
                holdings.is_partial |= read(f"/proc/{pid}/comm") != b"broker\n"
            else:
                holdings.add_process(pid)
        except OSError:  # The process has ended, or has made itself unreadable.
            holdings.is_partial |= is_alive(pid)
    print(*holdings.report())


if __name__ == "__main__":
    survey(*sys.argv[1:])
