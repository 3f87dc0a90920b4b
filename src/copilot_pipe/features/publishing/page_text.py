"""The encodings of pages, style sheets and scripts. Every function blocks."""

from __future__ import annotations

import codecs
import contextlib
import re

from copilot_pipe.core.encodings import encoding_of

BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
DECLARED_CHARSET = re.compile(
    r"""((?:<meta\s[^<>]{0,200}?charset\s{0,9}=|\A@charset|\A<\?xml\s[^<>]{0,99}?encoding=)"""
    r"""[\s"']{0,9})([\w-]{1,40})""",
    re.I | re.A,
)
DECLARATION_BYTES = 8_192
# Python also has codecs that no browser knows, such as the very slow `punycode`.
WEB_CODECS = ("cp", "iso", "koi8", "euc", "gb", "big5", "shift", "mac", "tis", "ascii")
# Browsers read these as their supersets: https://encoding.spec.whatwg.org/#names-and-labels
WEB_SUPERSETS = {
    **dict.fromkeys(("ascii", "iso8859-1"), "cp1252"),
    **dict.fromkeys(("gb2312", "gbk"), "gb18030"),
    **dict.fromkeys(("tis-620", "iso8859-11"), "cp874"),
    "iso8859-9": "cp1254",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "big5": "cp950",
}


def legacy_codec(label: str) -> str:
    """Give "" for Unicode, and for a label that names no encoding of the web."""
    try:
        name = codecs.lookup(label.lower().removeprefix("x-").replace("windows-", "cp")).name
    except LookupError:
        return ""
    return WEB_SUPERSETS.get(name, name) if name.startswith(WEB_CODECS) else ""


def web_encoding(content: bytes, language: str, inherited: str) -> str:
    """Choose as a browser does, except that evident UTF-8 outranks a declaration."""
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return encoding
    declared = DECLARED_CHARSET.search(content[:DECLARATION_BYTES].decode("latin-1"))
    stated = legacy_codec(declared[2] if declared else inherited)
    for encoding in filter(None, (stated,) if content.isascii() else ("utf-8", stated)):
        with contextlib.suppress(UnicodeDecodeError):
            content.decode(encoding)
            return encoding
    return encoding_of(content, language) or "latin-1"  # A browser shows even what is no text.


def decode_web_text(content: bytes, language: str, inherited: str = "") -> tuple[str, str]:
    """Give the text and its encoding. `inherited` is that of the page that names the file."""
    encoding = web_encoding(content, language, inherited)
    return content.decode(encoding, "replace"), encoding


def page_as_utf8(page: str) -> bytes:
    """The mark holds even where a picture has pushed the declaration out of a browser's sight."""
    declared = DECLARED_CHARSET.sub(r"\1utf-8", page, count=1 + page.startswith("<?xml"))
    return declared.encode("utf-8" if declared.isascii() else "utf-8-sig")
