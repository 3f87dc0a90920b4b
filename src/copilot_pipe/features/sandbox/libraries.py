"""Which libraries and programs this server has. Looking for them blocks."""

from __future__ import annotations

import shutil
from functools import lru_cache
from importlib.util import find_spec

# The file's requirements include these libraries.
NEEDED_LIBRARIES = (
    "matplotlib mammoth pypdfium2 openpyxl xlrd pypdf python-docx python-pptx chardet"
)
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


def missing_libraries() -> list[str]:
    return [n for n in NEEDED_LIBRARIES.split() if not find_spec(n.removeprefix("python-"))]
