"""The encoding of a text that somebody has saved."""

from __future__ import annotations

import codecs
import contextlib

from copilot_pipe.core.errors import ToolError

# Given all encodings, chardet often takes one of these for a rare one.
# chardet finds most Turkish only as iso8859-9, and then names cp1254, the superset.
USUAL_ENCODINGS = (
    "cp1252 cp1251 cp1253 cp1254 iso8859-9 cp1255 cp1256 cp874 gb18030 cp932 cp949 cp950 utf-16"
)
# Regional encodings would spoil Western text, in which ñ becomes ń, so only some users get them.
REGIONAL_ENCODINGS = {
    **dict.fromkeys(("pl", "cs", "sk", "hu", "sl", "hr", "bs", "ro"), "cp1250"),
    **dict.fromkeys(("lt", "lv", "et"), "cp1257"),
}

# A few letters fit each of these, so a user who has one of them gets no other.
ASIAN_ENCODINGS = {"ja": "cp932", "ko": "cp949", "zh": "gb18030 cp950"}


def candidates(content: bytes, language: str) -> list[str]:
    own = ASIAN_ENCODINGS.get(language[:2].lower(), "").split()
    if fitting := [one for one in own if "\ufffd" not in content.decode(one, "replace")]:
        return [*fitting, "utf-16"]
    return f"{USUAL_ENCODINGS} {REGIONAL_ENCODINGS.get(language[:2].lower(), '')}".split()


def encoding_of(content: bytes, language: str) -> str | None:
    """Any answer but UTF-8 is a guess. None stands for what is not text."""
    with contextlib.suppress(UnicodeDecodeError):
        content.decode()
        return "utf-8"
    from chardet import detect

    likely = candidates(content, language)
    encoding = detect(
        content,
        max_bytes=len(content),
        compat_names=False,
        prefer_superset=True,
        include_encodings=likely,
        no_match_encoding=likely[0],
    )["encoding"]
    if encoding == "utf-16":  # Python would write it back in this machine's byte order.
        return "utf-16-be" if content.startswith(codecs.BOM_UTF16_BE) else "utf-16-le"
    return encoding


def decode_text(content: bytes, language: str = "") -> str:
    text = content.decode(encoding_of(content, language) or "latin-1", "replace")
    return text.removeprefix("\ufeff")


def checked_text(path: str, content: bytes, language: str) -> str:
    """Refuse what is binary. `path` only names it in the error."""
    if "\0" in (text := decode_text(content, language)):
        raise ToolError(f"{path} is not text.")
    return text
