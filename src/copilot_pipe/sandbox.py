"""Sandbox: who gets a shell, and what a sandboxed one can see."""

from __future__ import annotations

import asyncio
import os
import shlex
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from .host import host_data_dir, host_private_paths
from .request import ChatRequest, Json
from .runtime import Runtime
from .session_config import STAND_IN_PROVIDER, Equipment, SessionConfig
from .sessions import SessionPool

Shell = Literal["none", "sandboxed", "confirmed", "unconfined"]
PROBE_SECONDS = 60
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


def around(folder: Path, private: list[Path]) -> Iterator[Path]:
    """Cover a folder but for the private paths in it. Denying those would deny the workspace."""
    real = folder.resolve()
    if not any(path.is_relative_to(real) for path in private):
        yield folder
    elif real not in private and not folder.is_symlink():
        for child in folder.iterdir():
            yield from around(child, private)


def plan_sandbox(runtime: Runtime) -> Sandbox:
    private = [path.resolve() for path in (*host_private_paths(), runtime.spec.pipe_dir)]
    private = [path for path in private if path.exists()]
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    python = {prefix / part for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg")}
    python |= {Path(site.getusersitepackages())} if site.ENABLE_USER_SITE else set()
    readable = [part for root in sorted(python) if root.exists() for part in around(root, private)]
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


class ProbeHandlers:
    async def permit(self, request: Any) -> Any:
        from copilot.generated.rpc import PermissionDecisionApproveOnce

        return PermissionDecisionApproveOnce()


async def probe_sandbox(pool: SessionPool) -> Sandbox:
    """With a real command: the runtime claims support also where namespaces are forbidden."""
    from copilot.generated.rpc import ToolsExecuteRequest

    sandbox = await asyncio.to_thread(plan_sandbox, pool.runtime)
    hidden = (pool.runtime.folder / "canary", host_data_dir() / "webui.db")
    await asyncio.to_thread(hidden[0].touch)
    checks = " && ".join(f"test ! -e {shlex.quote(str(path))}" for path in hidden)
    command = f"{checks} && echo confined-$((6*7)) || echo DATA_DIR lies in a system folder"
    config = SessionConfig(
        {
            "model": "byok/probe",
            "providers": [STAND_IN_PROVIDER],
            "models": [{"id": "probe", "provider": "byok"}],
        },
        Equipment(builtin_tools=("bash",), sandbox=sandbox.config([])),
        "",
    )
    session = await pool.seed(config, [])
    handlers: Any = ProbeHandlers()
    session.handlers = handlers
    try:
        call = {"name": "bash", "arguments": {"command": command, "description": "Probe"}}
        result: Any = await session.handle.rpc.tools.execute(
            ToolsExecuteRequest.from_dict(call), timeout=PROBE_SECONDS
        )
    finally:
        pool.discard(session)
    output = str(result["textResultForLlm"]).split("<shellId")[0].strip()
    problem = "" if "confined-42" in output else output[:600] or "no output"
    return replace(sandbox, problem=problem)


async def checked_sandbox(pool: SessionPool, *, again: bool = False) -> Sandbox:
    """Probed once per runtime."""
    probe = pool.sandbox_probe
    if not probe or (probe.done() and (again or probe.cancelled() or probe.exception())):
        probe = pool.sandbox_probe = asyncio.create_task(probe_sandbox(pool))
    sandbox: Sandbox = await asyncio.shield(probe)
    return sandbox
