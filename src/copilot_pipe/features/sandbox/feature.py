"""What the sandbox adds to a reply: the shell's tools, and what the model must know of them."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution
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
from copilot_pipe.features.sandbox.explanations import SANDBOX_LIMITS, refusal_note
from copilot_pipe.features.sandbox.libraries import USEFUL_PROGRAMS, installed_on_server
from copilot_pipe.features.sandbox.packages import install_packages_tool, installable_names
from copilot_pipe.features.sandbox.reply_shell import ReplyShell
from copilot_pipe.openwebui.server import HostServer


@dataclass(frozen=True, repr=False)
class Computer:
    """One reply's shell, and how far its user may use it."""

    shell: ReplyShell
    sandbox: Sandbox
    access: Shell
    packages: Path


async def open_computer(context: ToolContext, sandboxes: Sandboxes) -> Computer:
    settings, request, workspace = context.settings, context.request, context.workspace
    is_wanted = wants_sandbox(settings.admin.SHELL_ACCESS, is_admin=request.is_admin)
    sandbox = await sandboxes.find(settings) if is_wanted else Sandbox("none")
    access = decide_shell(settings.admin.SHELL_ACCESS, request, sandbox)
    packages = settings.state_dir / "packages" / path_name(request.user_id)
    shell = ReplyShell(
        sandbox.confine, settings, request, workspace.storage, packages, sandboxes.running
    )
    workspace.touched = (
        shell.touched if (sandbox.kind, access) == ("landlock", "sandboxed") else None
    )
    return Computer(shell, sandbox, access, packages)


async def sandbox_feature(
    context: ToolContext, computer: Computer, server: HostServer, is_brief: bool
) -> Contribution:
    shell, sandbox, access = computer.shell, computer.sandbox, computer.access
    if access == "none":
        return Contribution(facts="" if is_brief else "You have no shell.", clean_up=shell.aclose)
    can_install = access == "sandboxed" and bool(installable_names(context, server))
    explain = partial(refusal_note, sandbox=sandbox, can_install=can_install)
    tools = bash_tools(context, shell, access, explain)
    if can_install:
        tools.append(install_packages_tool(context, server, sandbox, computer.packages))
    libraries, programs = await in_thread(installed_on_server, int(time.monotonic() // 60))
    lines = [f"The shell has Python{' with ' * bool(libraries)}{', '.join(libraries)}."]
    absent = [name for name in ("pytest", *USEFUL_PROGRAMS) if name not in programs + libraries]
    for verb, names in () if is_brief else (("also has", programs), ("lacks", absent)):
        lines += [f"It {verb} {', '.join(names)}."] if names else []
    if access == "sandboxed":
        lines.append(
            "Temporary files go in $TMPDIR." + " The shell has no network." * (not sandbox.network)
        )
        lines += [SANDBOX_LIMITS[sandbox.kind]] if sandbox.kind in SANDBOX_LIMITS else []
    return Contribution(tools, "\n".join(lines), clean_up=shell.aclose)
