"""Gives a command a private localhost, by answering its socket calls with ends of socket pairs.

The broker is the command's parent, with no more rights than reading /proc. Three rules keep every
real socket from the command:
1. The command's filter refuses a second listener, which would be asked first.
2. The broker never lets `socket` itself run, and its own filter refuses that call too.
3. The broker is undumpable, lies outside the command's Landlock domain, and imports nothing from a
   folder that the command can write.
"""

import _socket  # `socket` and `struct` would slow every command's start.
import ctypes
import errno
import os
import select
import stat
import sys
from _socket import AF_INET, AF_INET6, AF_UNIX, MSG_DONTWAIT, SCM_RIGHTS, SOCK_STREAM, SOL_SOCKET
from _struct import pack, unpack, unpack_from

libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_ulong
RECEIVE, SEND, IS_VALID, ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103  # They are ioctls.
SET_FD, AND_RETURN, PR_SET_NAME, AT_FDCWD, LOW_32_BITS = 1, 2, 15, -100, 0xFFFFFFFF
LOOPBACK = {AF_INET: b"\x7f\0\0\1", AF_INET6: bytes(15) + b"\1"}
SHORTEST_ADDRESS = {AF_INET: 16, AF_INET6: 24, AF_UNIX: 3}
MAPPED = bytes(10) + b"\xff\xff"  # An IPv4 address has this prefix in IPv6.
IPV6_PORTS = 100_000  # At the switch, an IPv6 port has this added.
SO_TYPE, SO_ERROR, SO_ACCEPTCONN, SO_DOMAIN, IP_OPTIONS = 3, 4, 30, 39, (0, 4)
REAL_OPTIONS = (SO_ERROR, 7, 8, 16, 17, 20, 21)  # A pair has buffers, a peer and timeouts itself.
MOST_SOCKETS, MOST_OPTIONS, LONGEST_PATH = 20_000, 64, 4096
EPOLL_CTL_ADD, MOST_NUMBERS = 1, 1 << 30
PASS, ANSWERED = 1, 2  # Any other result of a call is 0 or a negative error number.


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def call(name: str, *values: object) -> int:
    result: int = getattr(libc, name)(*(word(v) if isinstance(v, int) else v for v in values))
    if result < 0:
        raise failure(ctypes.get_errno())
    return result


def send(channel: _socket.socket, data: bytes, fd: int) -> None:
    channel.sendmsg([data], [(SOL_SOCKET, SCM_RIGHTS, pack("i", fd))], MSG_DONTWAIT)


def receive(channel: _socket.socket, flags: int = 0) -> tuple[bytes, int]:
    """The descriptor is -1 if none came."""
    data, extra, _, _ = channel.recvmsg(2 * LONGEST_PATH, _socket.CMSG_LEN(4), flags)
    return data, unpack("i", extra[0][2])[0] if extra else -1


def inet(family: int, port: int | bytes, host: bytes | None = None) -> bytes:
    shape, host = "!H4s8x" if family == AF_INET else "!H4x16s4x", host or LOOPBACK[family]
    return pack("H", family) + pack(shape, int(port) % IPV6_PORTS, host)


def host_of(name: bytes) -> bytes:
    return name[4:8] if name[:2] == pack("H", AF_INET) else name[8:24]


def identity(file: int | str) -> tuple[int, int]:
    facts = os.stat(file)
    return facts.st_dev, facts.st_ino


class Call:
    """One system call, which waits for its answer."""

    def __init__(self, listener: int, names: dict[int, str]) -> None:
        self.listener, raw = listener, ctypes.create_string_buffer(80)
        call("ioctl", listener, RECEIVE, raw)
        self.id, self.pid, _, number, _, _, *arguments = unpack("QIIiIQ6Q", raw.raw)
        self.args: list[int] = arguments
        self.name, self.fd = names[number], self.args[0] & LOW_32_BITS

    def check(self) -> None:
        """Raise if the caller has gone, since its id may then be another process's."""
        call("ioctl", self.listener, IS_VALID, pack("Q", self.id))

    def copy(self, how: str, address: int, data: bytes) -> bytes:
        """Give as much as was copied to or from the caller's memory."""
        buffer, size = ctypes.create_string_buffer(data, len(data)), len(data)
        here, there = (word * 2)(ctypes.addressof(buffer), size), (word * 2)(address, size)
        self.check()
        copied = call(how, self.pid, here, 1, there, 1, 0)
        return buffer.raw[:copied]

    def read(self, address: int, size: int) -> bytes:
        return self.copy("process_vm_readv", address, bytes(min(size & LOW_32_BITS, 128)))

    def text(self, address: int) -> bytes:
        return self.copy("process_vm_readv", address, bytes(LONGEST_PATH)).partition(b"\0")[0]

    def give_back(self, address: int, size_at: int, data: bytes) -> int:
        if address:
            room = int.from_bytes(self.read(size_at, 4), sys.byteorder)
            self.copy("process_vm_writev", address, data[:room])
            self.copy("process_vm_writev", size_at, pack("I", len(data)))
        return 0

    def facts(self, name: str) -> dict[bytes, bytes]:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return {key: value for key, _, value in (line.partition(b":") for line in file)}

    def flags(self) -> int:
        return int(self.facts(f"fdinfo/{self.fd}")[b"flags"], 8)

    def is_interrupted(self) -> bool:
        """No handled signal wakes a call that the broker has received."""
        try:
            self.check()
            facts = self.facts("status")
        except OSError:
            return True
        own, shared, blocked = (int(facts[key], 16) for key in (b"SigPnd", b"ShdPnd", b"SigBlk"))
        return bool((own | shared) & ~blocked)

    def hand_over(self, fd: int, flags: int, replacing: int | None = None) -> int:
        os.set_blocking(fd, not flags & os.O_NONBLOCK)
        how = AND_RETURN if replacing is None else SET_FD
        request = pack("QIIII", self.id, how, fd, replacing or 0, flags & os.O_CLOEXEC)
        call("ioctl", self.listener, ADD_FD, request)
        return ANSWERED

    def answer(self, result: int, value: int = 0) -> None:
        goes_on = result == PASS and self.name != "socket"  # This is the second rule.
        reply = pack("QqiI", self.id, value, min(result, 0), goes_on)
        libc.ioctl(self.listener, word(SEND), reply)  # It fails if the caller has gone.


def shared_memory(c: Call) -> int:
    """Keep /dev/shm in $TMPDIR. Any other path goes on, and Landlock decides."""
    places = {"link": (0, 1), "linkat": (1, 3), "unlink": (0,)}.get(c.name, (1,))
    try:
        parts = [os.path.split(c.text(c.args[place])) for place in places]
    except OSError:  # The caller has made itself unreadable.
        return PASS
    if any(folder != b"/dev/shm" for folder, _ in parts):
        return PASS
    first, *other = (os.environb[b"TMPDIR"] + b"/.shm-" + name for _, name in parts)
    if c.name != "openat":
        os.link(first, other[0], follow_symlinks=False) if other else os.unlink(first)
        return 0
    flags = c.args[2] & (os.O_CREAT | os.O_EXCL | os.O_TRUNC) | os.O_RDWR | os.O_NOFOLLOW
    with open(os.open(first, flags, 0o600), "rb", 0) as file:
        return c.hand_over(file.fileno(), c.args[2])


def change_file(c: Call) -> int:
    """Landlock governs no mode or time, so they change only for a file that it lets us write."""
    is_at = c.name.endswith("at")
    start = "cwd" if c.name == "chmod" or c.fd == AT_FDCWD & LOW_32_BITS else f"fd/{c.fd}"
    path = f"/proc/{c.pid}/{start}".encode()
    try:
        path = path if c.name == "fchmod" else os.path.join(path, c.text(c.args[is_at]))
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return 0
            if c.name == "utimensat":
                os.utime(file.fileno())
            else:
                os.fchmod(file.fileno(), c.args[1 + is_at] & 0o777 | stat.S_IWUSR)
    except OSError as error:  # Programs carry on if the call seems to work.
        return -errno.ENOENT if error.errno == errno.ENOENT else 0
    return 0


class Socket:
    def __init__(self, family: int, name: bytes) -> None:
        self.family, self.name, self.peer = family, name, b""
        self.far = -1  # The broker holds this end: a pair's until connect, a pipe's after listen.
        self.key = b""  # The switch knows a bound socket by its port or path.
        self.door: _socket.socket | None = None  # Connections arrive here once it is bound.
        self.options: dict[tuple[int, int], bytes] = {}
        self.queue: list[tuple[bytes, int]] = []
        self.waiting: list[Call] = []
        self.number = 0  # A TCP socket has its own until it cannot send any more.


class Broker:
    """Each method that is named after a system call gives that call's result."""

    def __init__(self, listener: int, entrance: int, names: dict[int, str]) -> None:
        self.listener, self.entrance, self.names = listener, entrance, names
        self.switch: _socket.socket | None = None
        self.events, self.port = select.epoll(), 0
        self.ends, self.count = select.epoll(), 0  # It watches the command's ends, and holds none.
        self.sockets: dict[tuple[int, int], Socket] = {}
        self.held: dict[int, Socket] = {}  # The key is its far end.
        self.listening: dict[int, Socket] = {}  # The key is its door.

    def ask(self, verb: bytes, key: bytes) -> tuple[bytes, _socket.socket | None]:
        if not self.switch:
            self.switch, theirs = _socket.socketpair(AF_UNIX, _socket.SOCK_SEQPACKET)
            send(_socket.socket(fileno=self.entrance), b".", theirs.fileno())
        self.switch.send(verb + key)
        data, fd = receive(self.switch)
        return data[1:], None if fd < 0 else _socket.socket(fileno=fd)

    def remember(self, fd: int, sock: Socket) -> None:
        self.sockets[identity(fd)] = sock
        if sock.family != AF_UNIX and not sock.door:
            self.count = sock.number = self.count % MOST_NUMBERS + 1
            # The number lies at the second place on x86-64, and at the third on arm64.
            event = pack("4I", 0, sock.number, sock.number, 0)
            libc.epoll_ctl(self.ends.fileno(), EPOLL_CTL_ADD, fd, event)
        if len(self.sockets) > MOST_SOCKETS:  # Nothing tells the broker that a connection closed.
            del self.sockets[next(iter(self.sockets))]

    def hold(self, sock: Socket, far: int) -> None:
        """Files can wait unseen in a held end, so the broker's name tells the disk's guard."""
        if sock.far >= 0:
            self.events.unregister(sock.far)
            del self.held[sock.far]
            os.close(sock.far)
        if far >= 0:
            self.held[far] = sock
            self.events.register(far, 0)  # Only a hang-up is reported.
        sock.far = far
        libc.prctl(PR_SET_NAME, b"broker-holding" if self.held else b"broker")

    def is_listening(self, sock: Socket) -> bool:
        return bool(sock.door and sock.door.fileno() in self.listening)

    def release(self, sock: Socket) -> None:
        if sock.door and self.listening.pop(sock.door.fileno(), None):
            self.events.unregister(sock.door.fileno())
        for _, fd in sock.queue:
            os.close(fd)
        for waiting in sock.waiting:
            waiting.answer(-errno.EINVAL)
        sock.door, sock.queue, sock.waiting = None, [], []
        self.hold(sock, -1)

    def address(self, c: Call, sock: Socket, if_foreign: int) -> tuple[bytes, bytes]:
        """Give the address as the command wrote it, and its key at the switch."""
        raw = c.read(c.args[1], c.args[2])
        if len(raw) < SHORTEST_ADDRESS[sock.family] or raw[:2] != pack("H", sock.family):
            raise failure(errno.EINVAL)
        if sock.family != AF_UNIX:
            port, host = unpack_from("!H", raw, 2)[0], host_of(raw).removeprefix(MAPPED)
            if any(host) and host != LOOPBACK[AF_INET6] and (len(host), host[0]) != (4, 127):
                raise failure(if_foreign)
            key = port + IPV6_PORTS * (len(host) > 4)
            return inet(sock.family, port, host_of(raw)), b"%d" % key
        if not raw[2]:
            return raw, b"@" + raw[3:]
        path = raw[2:].partition(b"\0")[0]
        whole = os.path.join(os.readlink(b"/proc/%d/cwd" % c.pid), path)
        return raw[:2] + path + b"\0", os.path.normpath(whole)

    def socket(self, c: Call) -> int:
        family, kind, protocol = (value & LOW_32_BITS for value in c.args[:3])
        if family not in SHORTEST_ADDRESS:
            return -errno.EAFNOSUPPORT
        if kind & 0xF != SOCK_STREAM or protocol not in (0, _socket.IPPROTO_TCP):
            return -errno.EPERM
        near, far = _socket.socketpair()
        sock = Socket(family, pack("H", family) if family == AF_UNIX else inet(family, 0, b"\0"))
        self.remember(near.fileno(), sock)
        self.hold(sock, far.detach())
        return c.hand_over(near.fileno(), kind)

    def claim(self, sock: Socket, name: bytes, key: bytes) -> _socket.socket:
        sock.key, sock.door = self.ask(b"B", key)
        if not sock.door:
            raise failure(errno.EADDRINUSE)
        sock.name = name if sock.family == AF_UNIX else inet(sock.family, sock.key, host_of(name))
        return sock.door

    def bind(self, c: Call, sock: Socket) -> int:
        if sock.door or sock.far < 0:
            return -errno.EINVAL
        self.claim(sock, *self.address(c, sock, errno.EADDRNOTAVAIL))
        if sock.key.startswith(b"/"):  # Programs chmod and unlink this. Landlock may refuse it.
            libc.mknod(sock.key, stat.S_IFSOCK | 0o700, word(0))
        return 0

    def listen(self, c: Call, sock: Socket) -> int:
        if self.is_listening(sock):
            return 0
        if sock.far < 0 or (sock.family == AF_UNIX and not sock.door):
            return -errno.EINVAL
        door = (sock.door or self.claim(sock, sock.name, b"0")).fileno()
        # A pipe stands in for it: the broker can empty a pipe, and still notice when it is closed.
        near, far = os.pipe2(os.O_NONBLOCK)
        self.remember(far, sock)
        self.hold(sock, far)
        with open(near, "rb", 0):
            c.hand_over(near, c.flags(), replacing=c.fd)
        self.listening[door] = sock
        self.events.register(door, select.EPOLLIN)
        self.ask(b"L", sock.key)
        return 0

    def connect(self, c: Call, sock: Socket) -> int:
        if sock.far < 0 or self.is_listening(sock):
            return -errno.EISCONN
        peer, key = self.address(c, sock, errno.ENETUNREACH)
        door = self.ask(b"C", key)[1]
        if not door and key.isdigit():  # The other family's server will do.
            door = self.ask(b"C", b"%d" % ((int(key) + IPV6_PORTS) % (2 * IPV6_PORTS)))[1]
        if not door:
            is_missing = key.startswith(b"/") and not os.path.exists(key)
            return -errno.ENOENT if is_missing else -errno.ECONNREFUSED
        if sock.family != AF_UNIX:
            self.port = (self.port + 1) % 10_000
            peer = peer if any(host_of(peer)) else inet(sock.family, key)
            port = sock.key if sock.door else 50_000 + self.port
            sock.name = inet(sock.family, port, host_of(peer))
        send(door, sock.name, sock.far)
        sock.peer = peer
        self.release(sock)
        return 0

    def arrive(self, sock: Socket) -> None:
        assert sock.door
        name, fd = receive(sock.door, MSG_DONTWAIT)
        if not name:  # The switch has ended.
            return self.release(sock)
        if fd >= 0:
            sock.queue.append((name, fd))
            libc.write(sock.far, b".", 1)  # The server may have closed its end just now.
        while sock.queue and sock.waiting:
            self.serve(sock.waiting.pop(0))

    def accept(self, c: Call, sock: Socket) -> int:
        if not self.is_listening(sock):
            return -errno.EINVAL
        if not sock.queue:
            if c.flags() & os.O_NONBLOCK:
                return -errno.EAGAIN
            sock.waiting.append(c)
            return ANSWERED
        new = Socket(sock.family, sock.name)
        new.peer, fd = sock.queue[0]
        if sock.family != AF_UNIX:
            host = MAPPED + LOOPBACK[AF_INET] if len(new.peer) < len(sock.name) else None
            ports = sock.key, *unpack_from("!H", new.peer, 2)
            new.name, new.peer = (inet(sock.family, port, host) for port in ports)
        c.give_back(c.args[1], c.args[2], new.peer)
        self.remember(fd, new)
        c.hand_over(fd, c.args[3] if c.name == "accept4" else 0)
        os.close(sock.queue.pop(0)[1])
        with open(os.open(f"/proc/self/fd/{sock.far}", os.O_NONBLOCK), "rb", 0) as pipe:
            pipe.read(1)
        return ANSWERED

    accept4 = accept

    def shutdown(self, c: Call, sock: Socket) -> int:
        if not self.is_listening(sock):
            if sock.peer and c.args[1] & LOW_32_BITS != _socket.SHUT_RD:
                sock.number = 0
            return PASS if sock.peer else -errno.ENOTCONN
        self.release(sock)
        return 0

    def getsockname(self, c: Call, sock: Socket) -> int:
        return c.give_back(c.args[1], c.args[2], sock.name)

    def getpeername(self, c: Call, sock: Socket) -> int:
        return c.give_back(c.args[1], c.args[2], sock.peer) if sock.peer else -errno.ENOTCONN

    def recvfrom(self, c: Call, sock: Socket) -> int:
        return PASS if sock.peer else -errno.ENOTCONN

    def sendto(self, c: Call, sock: Socket) -> int:
        """TCP takes one more send after its peer has closed, while a pair would refuse it."""
        if not (sock.peer and (sock.number, select.EPOLLHUP) in self.ends.poll(0)):
            return PASS
        sock.number = 0
        c.answer(0, c.args[2])
        return ANSWERED

    def is_real_option(self, c: Call, sock: Socket) -> bool:
        is_pairs = c.args[1] & LOW_32_BITS == SOL_SOCKET and c.args[2] & LOW_32_BITS in REAL_OPTIONS
        return is_pairs and not self.is_listening(sock)

    def setsockopt(self, c: Call, sock: Socket) -> int:
        if self.is_real_option(c, sock):
            return PASS
        if len(sock.options) < MOST_OPTIONS:
            sock.options[c.args[1] & 0xFFF, c.args[2] & 0xFF] = c.read(c.args[3], c.args[4])
        return 0

    def getsockopt(self, c: Call, sock: Socket) -> int:
        option = c.args[1] & 0xFFF, c.args[2] & 0xFF
        if self.is_real_option(c, sock) and (sock.peer or option[1] != SO_ERROR):
            return PASS
        listens = self.is_listening(sock)
        # A signal can cancel a connect unseen. Its caller then asks here whether it went on.
        error = 0 if listens else errno.ECONNABORTED
        own = {
            SO_TYPE: SOCK_STREAM,
            SO_ERROR: error,
            SO_ACCEPTCONN: listens,
            SO_DOMAIN: sock.family,
        }
        usual = pack("i", own.get(option[1], 0) if option[0] == SOL_SOCKET else 0)
        value = sock.options.get(option, b"" if option == IP_OPTIONS else usual)
        return c.give_back(c.args[3], c.args[4], value)

    def result_of(self, c: Call) -> int:
        if c.name == "socket":
            return self.socket(c)
        if "chmod" in c.name or c.name == "utimensat":
            return change_file(c)
        if "link" in c.name or c.name == "openat":
            return shared_memory(c)
        if c.name == "sendto" and not self.ends.poll(0, 1):  # Most sends need no look-up.
            return PASS
        try:
            key = identity(f"/proc/{c.pid}/fd/{c.fd}")
            sock = self.sockets[key] = self.sockets.pop(key)
        except (OSError, KeyError):  # It is the command's own pair, or no socket.
            return PASS
        result: int = getattr(self, c.name)(c, sock)
        return result

    def serve(self, c: Call) -> None:
        try:
            result = self.result_of(c)
        except (OSError, ValueError) as error:
            result = -(getattr(error, "errno", 0) or errno.EINVAL)
        if result != ANSWERED:
            c.answer(result)

    def step(self) -> None:
        waits = any(sock.waiting for sock in self.listening.values())
        ready = dict(self.events.poll(0.05 if waits else 1))
        for fd in ready.keys() & self.held:  # Hang-ups come first, so that a port is free at once.
            self.release(self.held[fd])
        for fd in ready.keys() & self.listening:
            self.arrive(self.listening[fd])
        for sock in self.listening.values():
            for c in list(filter(Call.is_interrupted, sock.waiting)):
                sock.waiting.remove(c)
                c.answer(-errno.EINTR)
        if ready.get(self.listener, 0) & select.EPOLLIN:
            self.serve(Call(self.listener, self.names))

    def run(self, child: int, child_handle: int) -> None:
        """End as the command ends."""
        libc.prctl(PR_SET_NAME, b"broker")
        for fd in (self.listener, child_handle):
            self.events.register(fd, select.EPOLLIN)
        while True:
            try:  # noqa: SIM105  Importing contextlib would slow every command's start.
                self.step()
            except (FileNotFoundError, BlockingIOError, InterruptedError):  # A call was withdrawn.
                pass
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    code = os.waitstatus_to_exitcode(ended[1])
                    os._exit(code if code >= 0 else 128 - code)


def run_broker(plan: dict[str, int], channel: _socket.socket, child: int) -> None:
    # The Pythons of conda and uv lack os.pidfd_open.
    child_handle = call("syscall", plan["pidfd_open"], child, 0)
    if (listener := receive(channel)[1]) < 0:  # The command has failed to start, and said why.
        sys.exit(1)
    names = {number: name[4:] for name, number in plan.items() if name.startswith("sys_")}
    Broker(listener, plan["switch"], names).run(child, child_handle)
