"""What the sandbox adds to a reply: the shell's tools, and what the model must know of them."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.config.package_names import EVERY_PACKAGE
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.disk import path_name
from copilot_pipe.features.sandbox.access import (
    Sandbox,
    Sandboxes,
    Shell,
    decide_shell,
    wants_sandbox,
)
from copilot_pipe.features.sandbox.bash_tools import bash_tools
from copilot_pipe.features.sandbox.explanations import SandboxLimits
from copilot_pipe.features.sandbox.libraries import USEFUL_PROGRAMS, has_pip, installed_on_server
from copilot_pipe.features.sandbox.network.mirror import Mirror
from copilot_pipe.features.sandbox.network.outbound import Outbound, listed_hosts, may_download
from copilot_pipe.features.sandbox.network.proxy import SandboxProxy
from copilot_pipe.features.sandbox.packages import (
    UserPackages,
    installable_names,
)
from copilot_pipe.features.sandbox.reply_shell import ReplyShell
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.openwebui.server import HostServer


@dataclass(frozen=True, repr=False)
class Computer:
    """One reply's shell, and how far its user may use it."""

    shell: ReplyShell
    sandbox: Sandbox
    access: Shell
    packages: Path
    proxy: SandboxProxy | None


def sandbox_proxy(
    context: ToolContext, given: RequestContext, sandboxes: Sandboxes
) -> SandboxProxy:
    server, settings = given.host.server, context.settings
    is_open, allowed = settings.admin.SANDBOX_NETWORK, installable_names(context, server)
    # A command that reaches every public host could fetch any package anyway.
    allowed = {EVERY_PACKAGE} if is_open and not server.is_offline() else allowed
    sources = partial(
        sandboxes.indexes.sources, options=server.pip_options(), state_dir=settings.state_dir
    )
    mirror = Mirror(given.http, sources, allowed, settings.state_dir)
    outbound = Outbound(given.http, listed_hosts(context), is_open)
    return SandboxProxy(context, outbound, mirror, pace=sandboxes.paces[context.request.user_id])


async def open_computer(
    context: ToolContext, given: RequestContext, sandboxes: Sandboxes
) -> Computer:
    settings, request, workspace = context.settings, context.request, context.workspace
    is_wanted = wants_sandbox(settings.admin.SHELL_ACCESS, is_admin=request.is_admin)
    sandbox = await sandboxes.find(settings) if is_wanted else Sandbox("none")
    access = decide_shell(settings.admin.SHELL_ACCESS, request, sandbox)
    packages = settings.state_dir / "packages" / path_name(request.user_id)
    proxy = sandbox_proxy(context, given, sandboxes) if sandbox.has_localhost else None
    shell = ReplyShell(
        sandbox.confine, settings, request, workspace.storage, packages, sandboxes.running, proxy
    )
    workspace.touched = (
        shell.touched if (sandbox.kind, access) == ("landlock", "sandboxed") else None
    )
    return Computer(shell, sandbox, access, packages, proxy)


async def sandbox_feature(
    context: ToolContext, computer: Computer, server: HostServer, is_brief: bool
) -> Contribution:
    shell, sandbox, access = computer.shell, computer.sandbox, computer.access
    if access == "none":
        return Contribution(facts="" if is_brief else "You have no shell.", clean_up=shell.aclose)
    can_install = access == "sandboxed" and bool(installable_names(context, server)) and has_pip()
    limits = SandboxLimits(sandbox, computer.proxy, can_install, may_download(context, server))
    tools = bash_tools(context, shell, access, limits.explain)
    if can_install:
        tools.append((packages := UserPackages(context, server, sandbox, computer.packages)).tool())
        shell.prepare = packages.restore
    libraries, programs = await in_thread(installed_on_server, int(time.monotonic() // 60))
    lines = [f"The shell has Python{' with ' * bool(libraries)}{', '.join(libraries)}."]
    absent = [name for name in ("pytest", *USEFUL_PROGRAMS) if name not in programs + libraries]
    for verb, names in () if is_brief else (("also has", programs), ("lacks", absent)):
        lines += [f"It {verb} {', '.join(names)}."] if names else []
    lines += limits.facts(has_npm="npm" in programs) if access == "sandboxed" else []
    return Contribution(tools, "\n".join(lines), clean_up=shell.aclose)
