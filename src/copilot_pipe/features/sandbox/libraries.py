"""Which libraries and programs this server has. Looking for them blocks."""

from __future__ import annotations

import os
import shutil
import sys
from functools import lru_cache
from importlib.util import find_spec

USEFUL_LIBRARIES = "pandas scipy sklearn matplotlib PIL openpyxl docx pptx pypdf fpdf bs4 pytest"
USEFUL_PROGRAMS = (
    "git",
    "node",
    "npm",
    "curl",
    "gcc",
    "make",
    "jq",
    "sqlite3",
    "ffmpeg",
    "pandoc",
    "soffice",
)
SHOWN_PATH = "/usr/local/bin:/usr/bin:/bin"  # Every sandbox shows these folders.


@lru_cache(maxsize=1)
def installed_on_server(minute: int) -> tuple[list[str], list[str]]:
    """Give the useful libraries and programs. They are looked for once in that `minute`."""
    programs = [name for name in USEFUL_PROGRAMS if shutil.which(name, path=SHOWN_PATH)]
    return list(filter(find_spec, USEFUL_LIBRARIES.split())), programs


def server_libraries() -> list[str]:
    """Give the folders of the server's packages. uv and pip's user site put some outside Python."""
    return [
        path for path in sys.path if os.path.basename(path) in ("site-packages", "dist-packages")
    ]


def has_pip() -> bool:
    """An installation by uv has none: https://github.com/open-webui/open-webui/issues/12858"""
    return bool(find_spec("pip"))
