"""Viewing and editing text as people save it, in any encoding and with any line endings.

Everything here blocks, and follows no link that a running command could swap in.
"""

from __future__ import annotations

import difflib
import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from copilot_pipe.agent.runner import LONGEST_RESULT
from copilot_pipe.core.encodings import encoding_of
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.markup import shorten
from copilot_pipe.features.publishing.page_text import legacy_codec
from copilot_pipe.workspace.paths import read_inside

LARGEST_TEXT = 50_000_000
UNICODE_CODECS = {"utf8": "utf-8", "utf16le": "utf-16-le", "utf16be": "utf-16-be"}
GUESS_NOTE = " That is a guess: if letters look wrong, view it with another encoding."


class Edit(BaseModel):
    path: str
    old_str: str
    new_str: str = ""
    replace_all: bool = False


@dataclass(frozen=True, repr=False)
class TextFile:
    path: str
    content: bytes
    encoding: str
    is_guess: bool

    @classmethod
    def read(cls, root: Path, path: str, language: str, chosen: str = "") -> TextFile:
        with read_inside(root, path) as file:
            content = file.read(LARGEST_TEXT) + file.readline(LARGEST_TEXT)
        encoding = chosen or encoding_of(content, language)
        if not encoding or (b"\0" in content and not encoding.startswith("utf-16")):
            raise ToolError(f"{path} is not text.")
        return cls(path, content, encoding, not (chosen or encoding.startswith("utf")))

    @cached_property
    def text(self) -> str:
        return self.content.decode(self.encoding, errors="replace")

    @property
    def note(self) -> str:
        facts = f"{self.path} is in {self.encoding}." * (self.encoding != "utf-8")
        facts += GUESS_NOTE * self.is_guess
        facts += " Only its first 50 MB are read." * (len(self.content) >= LARGEST_TEXT)
        return facts and f"[{facts.lstrip()}]\n"

    def encode(self, text: str) -> bytes:
        """Give the bytes that would replace the file's, or refuse if any would be lost."""
        try:
            is_whole = len(self.content) < LARGEST_TEXT
            if not is_whole or self.text.encode(self.encoding, "replace") != self.content:
                raise ToolError(f"Editing could damage {self.path}. Use a script.")
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            lacked = text[error.start]
            raise ToolError(f"{self.path} is in {self.encoding}, which has no {lacked}.") from None

    def numbered(self, first: int, last: int) -> str:
        """Give as many of these lines as fit a result, and say how to go on."""
        lines = self.text.removeprefix("\ufeff").removesuffix("\n").split("\n")
        last = len(lines) if last < 0 else min(last, len(lines))
        if not self.text or first > last:
            return f"There is no such line. {self.path} has {len(lines) * bool(self.text)} lines."
        shown, room = list[str](), LONGEST_RESULT
        for number in range(first, last + 1):
            line = lines[number - 1].removesuffix("\r")
            if (room := room - len(line.encode()) - 1) < 0 and shown:
                rest = f"Go on with view_range [{number}, {last}]"
                return "\n".join([*shown, f"[{self.path} has {len(lines)} lines. {rest}.]"])
            shown.append(f"{number}\t{shorten(line, LONGEST_RESULT)}")
        return "\n".join(shown)

    def edited(self, given: Edit) -> tuple[bytes, int]:
        """Give the new content, and the number of replacements. `view` shows no line endings."""
        old, new = (text.replace("\r\n", "\n") for text in (given.old_str, given.new_str))
        if 2 * self.text.count("\r\n") > self.text.count("\n"):
            new = new.replace("\n", "\r\n")
        pattern = re.escape(old).replace("\\\n", r"\r?\n") or r"\A\Z"
        text, count = re.subn(pattern, lambda _: new, self.text)
        if not count:
            raise ToolError(
                f"No match for old_str in {self.path}. View the lines again, and copy them "
                "exactly, without their numbers."
            )
        if count > 1 and not given.replace_all:
            raise ToolError(
                f"old_str occurs {count} times. Add lines around it, or set replace_all."
            )
        return self.encode(text), count


def codec_name(label: str) -> str:
    try:
        return legacy_codec(label) or UNICODE_CODECS[label.lower().replace("-", "")]
    except KeyError:
        raise ToolError(f"{label} is not a known encoding.") from None


def with_endings_of(old: str, new: str) -> str:
    """The runtime's apply_patch gives all lines one ending, and drops a last empty line."""
    before, after = (io.StringIO(text, newline="").readlines() for text in (old, new))
    after += [line for line in before[-1:] if not line.strip("\r\n")]
    bare = [[line.rstrip("\r\n") for line in lines] for lines in (before, after)]
    if 0 < old.count("\r\n") < old.count("\n"):
        for _, start, end, first, last in difflib.SequenceMatcher(
            a=bare[0], b=bare[1]
        ).get_opcodes():
            for source, target in zip(range(start, end), range(first, last), strict=False):
                ending = before[source][len(bare[0][source]) :]
                if ending and after[target] != bare[1][target]:
                    after[target] = bare[1][target] + ending
    return "".join(after)
