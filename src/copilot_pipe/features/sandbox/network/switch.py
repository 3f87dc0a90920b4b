"""The pipe's side of a private localhost under Landlock: one reply's table of ports.

A broker asks to bind (B), listen at (L) or connect to (C) a port or a path. For the first and the
last it gets a door, which is a socket through which the ends of connections are passed.
"""

from __future__ import annotations

import asyncio
import contextlib
import select
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from copilot_pipe.core.concurrency import TaskSet
from copilot_pipe.features.sandbox.network.pace import CONNECTION_SECONDS, Pace

PROXY_PORT = 31280
MOST_PORTS = 256
LONGEST_KEY = 8_192
ANY_PORT = (b"0", b"100000")  # The broker adds 100,000 to an IPv6 port.
FREE_PORTS = range(40_000, 50_000)


@dataclass(repr=False)
class ClosedProxy:
    """What answers at `PROXY_PORT`. This one leads nowhere, and `SandboxProxy` overrides it."""

    pace: Pace = field(default_factory=Pace, kw_only=True)

    @property
    def leads_out(self) -> bool:
        return False

    def accept(self, accepted: socket.socket) -> None:
        accepted.close()

    async def aclose(self) -> None:
        """End its connections."""


def new_channel() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def own_socket(descriptor: int) -> socket.socket:
    received = socket.socket(fileno=descriptor)
    received.set_inheritable(False)
    received.setblocking(False)
    return received


async def received_sockets(channel: socket.socket) -> AsyncIterator[socket.socket]:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        is_readable.clear()
        loop.add_reader(channel.fileno(), is_readable.set)
        try:
            await is_readable.wait()
        finally:
            loop.remove_reader(channel.fileno())
        for descriptor in socket.recv_fds(channel, LONGEST_KEY, 1)[1]:
            yield own_socket(descriptor)


class Switch:
    def __init__(self, proxy: ClosedProxy) -> None:
        self._proxy, self._pace, self._claims = proxy, proxy.pace, 0
        self._doors: dict[bytes, socket.socket] = {}
        self._listening: set[bytes] = set()

    async def serve(self, entrance: socket.socket) -> None:
        """Each broker sends a line of its own through the entrance."""

        async def take_connections() -> None:
            async for connection in received_sockets(proxys_door):
                self._proxy.accept(connection)
                await self._pace.spend(CONNECTION_SECONDS)

        tasks, key = TaskSet(), b"%d" % PROXY_PORT
        self._doors[key], proxys_door = new_channel()
        self._listening.add(key)
        try:
            tasks.add(take_connections())
            async for line in received_sockets(entrance):
                tasks.add(self._answer(line))
        finally:
            await tasks.cancel()
            for door in (proxys_door, *self._doors.values()):
                door.close()

    async def _answer(self, line: socket.socket) -> None:
        with line, contextlib.suppress(ConnectionError):  # The command has ended.
            while message := await asyncio.get_running_loop().sock_recv(line, LONGEST_KEY):
                await self._pace.spend(CONNECTION_SECONDS)
                key, door = self._door_for(message[:1], message[1:])
                with door or contextlib.nullcontext():
                    socket.send_fds(line, [b"." + key], [door.fileno()] if door else [])

    def _door_for(self, verb: bytes, key: bytes) -> tuple[bytes, socket.socket | None]:
        self._forget_closed()
        if verb == b"C":
            return key, self._doors[key].dup() if key in self._listening else None
        if verb == b"L":
            self._listening |= {key} & self._doors.keys()
            return key, None
        wanted = key
        while wanted in ANY_PORT and (key == wanted or key in self._doors):
            self._claims += 1
            key = b"%d" % (int(wanted) + FREE_PORTS[self._claims % len(FREE_PORTS)])
        if key in self._doors or len(self._doors) >= MOST_PORTS:
            return key, None
        self._doors[key], door = new_channel()
        return key, door

    def _forget_closed(self) -> None:
        hang_ups, keys = select.poll(), {door.fileno(): key for key, door in self._doors.items()}
        for descriptor in keys:
            hang_ups.register(descriptor, 0)
        for descriptor, _ in hang_ups.poll(0):
            self._doors.pop(keys[descriptor]).close()
            self._listening.discard(keys[descriptor])
