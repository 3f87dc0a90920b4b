"""A command's home folder. Its `.local` is a virtual environment, in which pip installs."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path

from copilot_pipe.core.disk import remove_folder, system_tool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.features.sandbox.libraries import server_libraries
from copilot_pipe.features.sandbox.network.switch import PROXY_PORT
from copilot_pipe.workspace.paths import HOME_FOLDER, open_inside, parent_inside

CHAT_PATHS = (Path(__file__).parents[2] / "programs/chat_paths.py").read_text()
OWN_PREFIX = f"{HOME_FOLDER}/.local"
STARTUP_FOLDER = f"{OWN_PREFIX}/startup"
PROXY_ADDRESS = f"http://127.0.0.1:{PROXY_PORT}"
LOCAL_NAMES = "localhost,127.0.0.1,::1,0.0.0.0"
WITHOUT_SYSTEM_SITE = "include-system-site-packages = false\n"
PIP_SCRIPT = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'
LONGEST_FONT_LIST = 4 << 20
# Matplotlib takes each character from the first of these that has it.
PLOT_FONTS = (
    *("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC"),
    *("WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
)


def libraries_in(prefix: Path) -> str:
    return sysconfig.get_path("purelib", "venv", {"base": str(prefix)})


def outdated_libraries(prefix: Path) -> list[Path]:
    """Give the folders that another version of Python has left. None is reached by a link."""
    current = Path(libraries_in(prefix)).parent
    found = (one for one in prefix.glob("lib/python3.*") if one != current)
    return [one for one in found if os.path.realpath(one) == str(one)]


@cache
def plot_settings() -> str:
    """Give a matplotlibrc with only the installed fonts, since Matplotlib warns of missing ones."""
    installed = b""
    if fc_list := shutil.which("fc-list"):
        with system_tool(fc_list, ":", "family") as output:
            installed = output.read(LONGEST_FONT_LIST)
    fonts = [PLOT_FONTS[0], *(font for font in PLOT_FONTS[1:] if font.encode() in installed)]
    return f"font.family: {', '.join(fonts)}\n"


def home_files(workspace: Path, packages: Path | None, python: Path) -> dict[str, str]:
    servers = server_libraries()
    own, users = libraries_in(workspace / OWN_PREFIX), libraries_in(packages) if packages else ""
    return {
        f"{HOME_FOLDER}/.config/matplotlib/matplotlibrc": plot_settings(),
        f"{HOME_FOLDER}/.gitignore": "*\n",  # Git and grep skip the folder.
        f"{HOME_FOLDER}/.ignore": "*\n",
        f"{OWN_PREFIX}/pyvenv.cfg": f"home = {python.parent}\n{WITHOUT_SYSTEM_SITE}",
        f"{OWN_PREFIX}/bin/pip": PIP_SCRIPT,
        f"{OWN_PREFIX}/bin/pip3": PIP_SCRIPT,
        f"{STARTUP_FOLDER}/places": "\n".join([str(workspace), own, users, sys.prefix, *servers]),
        f"{STARTUP_FOLDER}/.curlrc": f"proxy = {PROXY_ADDRESS}\nnoproxy = {LOCAL_NAMES}\n",
        f"{STARTUP_FOLDER}/chat_paths.py": CHAT_PATHS,
        # Other Pythons find this file by PYTHONPATH. The chat's own needs no variable.
        f"{STARTUP_FOLDER}/sitecustomize.py": "import chat_paths\n",
        f"{libraries_in(Path(OWN_PREFIX))}/zz-chat.pth": "../../../startup\nimport chat_paths\n",
    }


def furnish_home(workspace: Path, packages: Path | None) -> None:
    """It blocks. Where the agent has put a link or a folder in a file's place, that stays."""
    python = Path(sys.executable).resolve()
    for outdated in outdated_libraries(workspace / OWN_PREFIX):
        remove_folder(outdated)
    for path, text in home_files(workspace, packages, python).items():
        with contextlib.suppress(OSError, ToolError):
            descriptor = open_inside(workspace, path, os.O_RDWR | os.O_CREAT, 0o755)
            with open(descriptor, "r+b") as file:
                if file.read(len(content := text.encode()) + 1) != content:
                    file.seek(0)
                    file.write(content)
                    file.truncate()
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        with (
            contextlib.suppress(OSError),
            parent_inside(workspace, f"{OWN_PREFIX}/bin/{name}", create=False) as (folder, _),
        ):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            os.symlink(python, name, dir_fd=folder)
