"""The sandbox where the server may make namespaces: a command sees a small system of its own."""

from __future__ import annotations

import os
import select
import shutil
import subprocess
import tempfile
from pathlib import Path

from copilot_pipe.features.sandbox.launcher import Confinement, SandboxFolders
from copilot_pipe.features.sandbox.seccomp import call_filter
from copilot_pipe.features.sandbox.visible_paths import VisiblePaths

SLIRP_RESOLVER = "nameserver 10.0.2.3\n"
NETWORK_SECONDS = 10
TEMPORARY_FOLDERS = (Path("/tmp"), Path("/dev/shm"))


class Bubblewrap(Confinement):
    def __init__(
        self, folders: SandboxFolders, visible: VisiblePaths, path: str, *, network: bool
    ) -> None:
        super().__init__(folders, has_network=network)
        self._visible, self._path, self._network = visible, path, network

    def open(self) -> None:
        line: list[object] = [*self._protect_devices()] if os.geteuid() == 0 else []
        line += [self._program("bwrap"), "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        line += ["--setenv", "TMPDIR", "/tmp", "--chdir", self.folders.workspace, *self._mounts()]
        if self._network:
            resolver = self.resources.enter_context(tempfile.NamedTemporaryFile("w", buffering=1))  # noqa: SIM115
            resolver.write(SLIRP_RESOLVER)
            line += ["--share-net", "--ro-bind", resolver.name, "/etc/resolv.conf"]
            line = [*self._enter_network(), *line]
        # What is not bound lies in memory, where no limit would count it.
        for folder in (*self._mount_ancestors(), "/proc", "/dev", "/"):
            line += ["--remount-ro", folder]
        calls = self.filter_descriptor(call_filter(has_own_network=True))
        self.wrapper, self.plan = [*map(str, line), "--seccomp", str(calls)], {"filter": calls}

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

    def _start(self, *line: object) -> subprocess.Popen[bytes]:
        """Start a helper that ends when its input closes, and so also if the server dies."""
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        helper = subprocess.Popen(
            list(map(str, line)), env={}, stdin=pipe, stdout=pipe, stderr=nowhere
        )
        self.resources.enter_context(helper)
        self.resources.callback(helper.kill)
        assert helper.stdout
        is_ready = select.select([helper.stdout], [], [], NETWORK_SECONDS)[0]
        if not (is_ready and helper.stdout.read(1)):
            raise OSError(f"{line[0]} did not start")
        return helper

    def _enter_network(self) -> list[object]:
        """Makes a network for this reply that reaches all but the server's loopback."""
        holder = self._start(
            self._program("unshare"), "-Urn", self._program("sh"), "-c", "echo; read _"
        )
        # slirp4netns reports on descriptor 3 that it is ready, and logs to descriptor 1.
        options = "--configure --disable-host-loopback --ready-fd 3 --exit-fd 0"
        slirp = f'exec "$0" {options} {holder.pid} tap0 3>&1 >&2'
        self._start(self._program("sh"), "-c", slirp, self._program("slirp4netns"))
        return [self._program("nsenter"), "--preserve-credentials", "-U", "-n", "-t", holder.pid]
