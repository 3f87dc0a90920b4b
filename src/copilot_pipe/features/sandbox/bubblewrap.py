"""The sandbox where the server may make namespaces: a command sees a small system of its own."""

from __future__ import annotations

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.network.pace import CONNECTION_SECONDS
from copilot_pipe.features.sandbox.network.switch import (
    PROXY_PORT,
    ClosedProxy,
    new_channel,
    own_socket,
)
from copilot_pipe.features.sandbox.seccomp import call_filter
from copilot_pipe.features.sandbox.visible_paths import VisiblePaths

NEW_NETWORK = (Path(__file__).parents[2] / "programs/new_network.py").read_text()
NETWORK_SECONDS = 10
TEMPORARY_FOLDERS = (Path("/tmp"), Path("/dev/shm"))


class Bubblewrap(Confinement):
    def __init__(self, folders: SandboxFolders, visible: VisiblePaths, path: str) -> None:
        super().__init__(folders)
        self._visible, self._path = visible, path

    def open(self) -> None:
        line: list[object] = [*self._protect_devices()] if os.geteuid() == 0 else []
        line += [self._program("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        line += ["--setenv", "TMPDIR", "/tmp", "--chdir", self.folders.workspace, *self._mounts()]
        namespaces = self._make_network() if self.folders.has_localhost else {}
        line += ["--share-net"] if namespaces else []
        # What is not bound lies in memory, where no limit would count it.
        for folder in (*self._mount_ancestors(), "/proc", "/dev", "/"):
            line += ["--remount-ro", folder]
        calls = self.filter_descriptor(call_filter("namespace"))
        self.wrapper = [*map(str, line), "--seccomp", str(calls)]
        self.plan = {"filter": calls, **namespaces}

    async def serve_localhost(self, proxy: ClosedProxy) -> None:
        while True:
            proxy.accept((await asyncio.get_running_loop().sock_accept(self._listener))[0])
            await proxy.pace.spend(CONNECTION_SECONDS)

    def _mounts(self) -> list[object]:
        line: list[object] = ["--proc", "/proc", "--dev", "/dev"]
        for folder in TEMPORARY_FOLDERS:
            line += ["--bind", self.folders.scratch, folder]
        for folder in self._mount_ancestors():
            line += ["--tmpfs", folder]
        for link, target in self._visible.links.items():
            line += ["--symlink", target, link]
        for path in self._visible.paths:
            line += ["--ro-bind", path, path]
        for path in filter(None, (self.folders.workspace, self.folders.packages)):
            line += ["--bind" if path in self.folders.writable else "--ro-bind", path, path]
        return line

    def _mount_ancestors(self) -> set[Path]:
        """Give the folders directly in a command's /tmp under which something is mounted.

        Left writable, one could become a link that the next command's mounts would follow.
        """
        bound = filter(None, (self.folders.workspace, self.folders.packages, *self._visible.paths))
        return {top for path in bound for top in path.parents if top.parent in TEMPORARY_FOLDERS}

    def _program(self, name: str) -> str:
        if not (found := shutil.which(name, path=self._path)):
            raise OSError(f"{name} is not installed")
        return found

    def _protect_devices(self) -> list[object]:
        """Bubblewrap lends the server's own /dev/null and the like, whose mode root can change."""
        script = '"$0" -n -o remount,bind,ro /dev && exec "$@"'
        unshare, shell, mount = map(self._program, ("unshare", "sh", "mount"))
        return [unshare, "-Urm", shell, "-c", script, mount]

    def _make_network(self) -> dict[str, int]:
        """The reply's commands share it. The proxy's socket is its only way out."""
        line = [sys.executable, "-I", "-S", "-c", NEW_NETWORK, str(PROXY_PORT)]
        ours, theirs = map(self.resources.enter_context, new_channel())
        made = subprocess.run(
            line, env={}, stdin=theirs.fileno(), capture_output=True, timeout=NETWORK_SECONDS
        )
        if made.returncode:
            raise OSError(made.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        user, net, listener = socket.recv_fds(ours, 1, 3)[1]
        for namespace in (user, net):
            os.set_inheritable(namespace, False)
            self.resources.callback(os.close, namespace)
        self._listener = self.resources.enter_context(own_socket(listener))
        return {"user_namespace": user, "net_namespace": net}
