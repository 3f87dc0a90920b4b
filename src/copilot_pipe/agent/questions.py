"""What a person reads before they approve a call."""

from __future__ import annotations

import difflib
import html
import json
import re

from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import fenced
from copilot_pipe.core.messages import Call
from copilot_pipe.core.text import Text

# Each opening begins HTML, a picture or a link's definition, each of which can hide words.
HIDING_MARKUP = re.compile(r"<|!(?=\[)|\](?=:)")
DIFF_TAGS = {"+": "ins", "-": "del"}


def wholly_visible(markdown: str) -> str:
    """Disarm markup that can hide words. Unlike an escape, a word joiner does not show in code."""
    return HIDING_MARKUP.sub("\\g<0>\u2060", markdown)


def call_question(call: Call) -> tuple[Text, str]:
    """Show every argument of a call. Strings keep their line breaks, so that they can be read."""
    shown = (
        f"{name}:\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for name, value in call.arguments.items()
    )
    return Text(Say.confirm_tool, tool=call.name), fenced("\n\n".join(shown))


def change_question(arguments: Json) -> tuple[Text, str]:
    """Show a new file, an edit or a patch as a diff, with every other argument above it."""
    rest = {name: str(value) for name, value in arguments.items()}
    old = rest.pop("old_str", "").splitlines()
    new = rest.pop("new_str" if "new_str" in rest else "file_text", "").splitlines()
    patch = rest.pop("input" if "input" in rest else "patch", "").splitlines()
    diff = list(difflib.unified_diff(old, new, n=len(old)))[3:]  # The header is dropped.
    lines = [f"{name}: {value}" for name, value in rest.items()] + patch + diff
    marked = (
        f"<{tag}>{line}</{tag}>" if (tag := DIFF_TAGS.get(line[:1])) else f"{line}\n"
        for line in map(html.escape, lines)
    )
    return Text(Say.confirm_write), f"<pre>{''.join(marked)}</pre>"
