"""Makes a network with only loopback, and sends its namespaces and a socket that listens there.

They go to the socket on standard input. The argument is the port.
"""

import _socket  # `socket` would slow a reply's first command.
import ctypes
import fcntl
import os
import sys
from _struct import pack

CLONE_NEWUSER, CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x10000000, 0x40000000, 0x8914, 1

maps = {"setgroups": "deny", "uid_map": f"{os.geteuid()} " * 2, "gid_map": f"{os.getegid()} " * 2}
if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUSER | CLONE_NEWNET):
    sys.exit(f"No network namespace: {os.strerror(ctypes.get_errno())}")
for name, text in maps.items():
    with open(f"/proc/self/{name}", "w") as file:
        file.write(text if name == "setgroups" else f"{text}1")
listener = _socket.socket()
fcntl.ioctl(listener.fileno(), SIOCSIFFLAGS, pack("16sH22x", b"lo", IFF_UP))
listener.bind(("127.0.0.1", int(sys.argv[1])))
listener.listen()
namespaces = (os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net"))
rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, pack("3i", *namespaces, listener.fileno())
_socket.socket(fileno=0).sendmsg([b"."], [rights])
