"""Which Python libraries for documents and data this server has. Looking for them blocks."""

from __future__ import annotations

from importlib.util import find_spec

# The file's requirements include these libraries.
NEEDED_LIBRARIES = (
    "matplotlib mammoth pypdfium2 openpyxl xlrd pypdf python-docx python-pptx chardet"
)
USEFUL_LIBRARIES = "pandas scipy sklearn matplotlib PIL openpyxl docx pptx pypdf fpdf bs4 pytest"


def useful_libraries() -> list[str]:
    return list(filter(find_spec, USEFUL_LIBRARIES.split()))


def missing_libraries() -> list[str]:
    return [n for n in NEEDED_LIBRARIES.split() if not find_spec(n.removeprefix("python-"))]
