"""Who gets a shell, and what a sandboxed one can see."""

from __future__ import annotations

import os
import shlex
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

from copilot_pipe.core.concurrency import SharedTask, in_thread
from copilot_pipe.core.json_values import Json
from copilot_pipe.openwebui.host import host_data_dir, host_private_paths
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.runtime.process import Runtime
from copilot_pipe.runtime.session import Session
from copilot_pipe.runtime.session_config import Equipment, SessionConfig

Shell = Literal["none", "sandboxed", "confirmed", "unconfined"]
PROBE_SECONDS = 60
PROBED_SANDBOXES: WeakKeyDictionary[Runtime, Sandbox] = WeakKeyDictionary()
SANDBOX_PROBES: WeakKeyDictionary[Runtime, SharedTask[Sandbox]] = WeakKeyDictionary()
# The runtime shows a sandbox all of /etc, where services keep passwords. We leave it these.
PUBLIC_ETC = (
    *("alternatives", "ld.so.cache", "passwd", "group", "hosts", "nsswitch.conf", "fonts"),
    *("resolv.conf", "mime.types", "ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust"),
)


@dataclass(frozen=True)
class Sandbox:
    readable: list[str]
    denied: list[str]
    network: bool
    problem: str = ""

    def config(self, writable: list[Path]) -> Json:
        filesystem = {
            "readonlyPaths": self.readable,
            "readwritePaths": list(map(str, writable)),
            "deniedPaths": self.denied,
        }
        network = {"allowOutbound": self.network, "allowLocalNetwork": False}
        return {
            "enabled": True,
            "allowBypass": False,
            "allowDevToolAccess": False,
            "userPolicy": {"filesystem": filesystem, "network": network},
        }


def wants_sandbox(access: str, *, is_admin: bool) -> bool:
    return access == "auto" or (access == "unconfined_admins" and not is_admin)


def decide_shell(access: str, request: ChatRequest, sandbox: Sandbox | None) -> Shell:
    if not wants_sandbox(access, is_admin=request.is_admin):
        return "none" if access == "off" else "unconfined"
    if sandbox and not sandbox.problem:
        return "sandboxed"
    return "confirmed" if request.is_admin and request.has_browser else "none"


def public_parts(folder: Path, private: list[Path]) -> Iterator[Path]:
    """Cover a folder but for the private paths in it. Denying those would deny the workspace."""
    real = folder.resolve()
    if not any(path.is_relative_to(real) for path in private):
        yield folder
    elif real not in private and not folder.is_symlink():
        for child in folder.iterdir():
            yield from public_parts(child, private)


def plan_sandbox(runtime: Runtime) -> Sandbox:
    private = [path.resolve() for path in (*host_private_paths(), runtime.spec.pipe_dir)]
    private = [path for path in private if path.exists()]
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    python = {prefix / part for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")}
    python |= {Path(site.getusersitepackages())} if site.ENABLE_USER_SITE else set()
    readable = [
        part for root in sorted(python) if root.exists() for part in public_parts(root, private)
    ]
    beside = runtime.executable.parent
    readable += [
        path for path in (beside / "ripgrep", beside.parent.parent / "ripgrep") if path.exists()
    ]
    readable += [Path("/etc", name) for name in PUBLIC_ETC if Path("/etc", name).exists()]
    denied = [str(runtime.temp_dir), "/etc"]
    return Sandbox(list(map(str, readable)), denied, runtime.spec.sandbox_network)


def shell_setup(workspace: Path, packages: Path | None, system_path: str) -> str:
    """Sourced before each command: the host's Python, and a home that nobody else shares."""
    path: list[object] = [Path(sys.executable).parent, system_path]
    variables: dict[str, object] = {"HOME": workspace / ".home", "MPLBACKEND": "Agg"}
    if packages:
        libraries = sysconfig.get_path("purelib", "posix_prefix", {"base": str(packages)})
        variables.update(PIP_PREFIX=packages, PYTHONPATH=libraries, NPM_CONFIG_PREFIX=packages)
        path.insert(0, packages / "bin")
    variables["PATH"] = os.pathsep.join(map(str, path))
    lines = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return "\n".join([*lines, '[ -d "$HOME" ] || mkdir -p "$HOME"', ""])


async def probe_sandbox(runtime: Runtime) -> Sandbox:
    """With a real command: the runtime claims support also where namespaces are forbidden."""
    sandbox = await in_thread(plan_sandbox, runtime)
    hidden = (runtime.folder / "canary", host_data_dir() / "webui.db")
    await in_thread(hidden[0].touch)
    checks = " && ".join(f"test ! -e {shlex.quote(str(path))}" for path in hidden)
    command = f"{checks} && echo confined-$((6*7)) || echo DATA_DIR lies in a system folder"
    config = SessionConfig("probe", Equipment(builtin_tools=("bash",), sandbox=sandbox.config([])))
    session = Session(runtime, config, None)
    try:
        result = await session.run_tool(
            "bash", {"command": command, "description": "Probe"}, PROBE_SECONDS
        )
    finally:
        session.close()
    output = result.split("<shellId")[0].strip()
    sandbox = replace(
        sandbox, problem="" if "confined-42" in output else output[:600] or "no output"
    )
    PROBED_SANDBOXES[runtime] = sandbox
    return sandbox


async def checked_sandbox(runtime: Runtime, *, again: bool = False) -> Sandbox:
    """Probed once per runtime."""
    if not again and (known := PROBED_SANDBOXES.get(runtime)):
        return known
    return await SANDBOX_PROBES.setdefault(runtime, SharedTask()).join(
        lambda: probe_sandbox(runtime)
    )
