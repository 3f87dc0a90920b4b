"""A network namespace with only loopback, so that no test can reach a real service.

Run as a script, it tries to enter one and fails with the reason if this machine refuses.
"""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# A kernel with tunnel modules puts these into every namespace, down and without an address.
IDLE_TUNNELS = {"tunl0", "sit0", "ip6tnl0", "gre0", "gretap0", "erspan0", "ip6gre0"}
IDLE_TUNNELS |= {"ip_vti0", "ip6_vti0"}


def interfaces():
    return [name for _, name in socket.if_nameindex() if name not in IDLE_TUNNELS]


def refusal():
    """Why this machine allows no namespace, or "". A child tries, as there is no way back."""
    if sys.platform != "linux":
        return "network namespaces need Linux"
    trial = subprocess.run([sys.executable, "-I", __file__], capture_output=True, text=True)
    return trial.stderr.strip().splitlines()[-1] if trial.returncode else ""


def enter_loopback_only():
    """Call it before any thread starts: it moves only this one, and what this one starts."""
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if user:  # others than root need a user namespace for this, and stay themselves in it
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


if __name__ == "__main__":
    enter_loopback_only()
