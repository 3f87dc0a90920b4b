"""A command's variables, and its home folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path

from copilot_pipe.core.disk import system_tool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.launcher import SandboxFolders
from copilot_pipe.openwebui.request import ChatRequest
from copilot_pipe.workspace.paths import HOME_FOLDER, save_inside

NOBODYS_ADDRESS = "agent@copilot.invalid"  # Nobody can register a name under .invalid.
LONGEST_FONT_LIST = 4 << 20
# Matplotlib takes each character from the first of these that has it.
PLOT_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC"),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
)


def libraries_in(prefix: Path) -> str:
    return sysconfig.get_path("purelib", "posix_prefix", {"base": str(prefix)})


def shell_environment(
    base: dict[str, str], folders: SandboxFolders, request: ChatRequest, address: str
) -> dict[str, str]:
    """Give a command the server's Python and a private home, but none of the server's variables."""
    name = "".join(filter(str.isprintable, str(request.user.get("name") or "Agent")))
    name = "Agent" if "@" in name else name  # Single sign-on often gives the address as the name.
    variables: dict[str, object] = {
        "HOME": folders.workspace / HOME_FOLDER,
        "TMPDIR": folders.scratch,
        # A sandbox's user id has no account to take a name from.
        "USER": "agent",
        "BASH_FUNC_whoami%%": '() { command whoami 2>&- || echo "$USER"; }',
        "MPLBACKEND": "Agg",
        "PYTHONUNBUFFERED": 1,  # Otherwise a script shows nothing while it runs, or after Stop.
        **{f"GIT_{who}_NAME": name for who in ("AUTHOR", "COMMITTER")},
        "EMAIL": address,
        "GIT_CONFIG_NOSYSTEM": 1,
        # Libraries start a thread, with its memory, for each of a large server's cores.
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), min(os.cpu_count() or 1, 4)),
    }
    # Where commands can only read the user's packages, their own installations go into their home.
    home = folders.workspace / HOME_FOLDER / ".local"
    prefixes = [*filter(None, [folders.packages]), home][:: 1 if folders.installs else -1]
    variables.update(PIP_PREFIX=prefixes[0], NPM_CONFIG_PREFIX=prefixes[0])
    variables["PYTHONPATH"] = os.pathsep.join(map(libraries_in, prefixes))
    variables |= {} if folders.installs else {"PIP_RETRIES": 0, "PIP_DISABLE_PIP_VERSION_CHECK": 1}
    path = [*(prefix / "bin" for prefix in prefixes), Path(sys.executable).parent, base["PATH"]]
    variables["PATH"] = os.pathsep.join(map(str, path))
    return base | {key: str(value) for key, value in variables.items()}


@cache
def plot_settings() -> bytes:
    """Give a matplotlibrc with only the installed fonts, since Matplotlib warns of missing ones."""
    installed = b""
    if fc_list := shutil.which("fc-list"):
        with system_tool(fc_list, ":", "family") as output:
            installed = output.read(LONGEST_FONT_LIST)
    fonts = [PLOT_FONTS[0], *(font for font in PLOT_FONTS[1:] if font.encode() in installed)]
    return f"font.family: {', '.join(fonts)}\n".encode()


def furnish_home(workspace: Path) -> None:
    files = {".config/matplotlib/matplotlibrc": plot_settings()}
    files |= dict.fromkeys((".gitignore", ".ignore"), b"*\n")  # Git and grep skip the folder.
    # In a venv, pip must install into that venv.
    leave_prefix = (
        f"import os, sys\nif sys.prefix != {sys.prefix!r}: os.environ.pop('PIP_PREFIX', 0)"
    )
    files[f"{libraries_in(Path('.local'))}/sitecustomize.py"] = leave_prefix.encode()
    for name, content in files.items():
        # An earlier reply has made it, or the agent has put something else in its place.
        with contextlib.suppress(OSError, ToolError):
            save_inside(workspace, f"{HOME_FOLDER}/{name}", content)
