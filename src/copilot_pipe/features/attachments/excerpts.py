"""The excerpts that the host's retrieval puts beside attachments which the agent can read."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterable

from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text
from copilot_pipe.features.attachments.uploads import safe_name
from copilot_pipe.features.documents.reader import DOCUMENT_NAME
from copilot_pipe.openwebui.request import ChatRequest

EXCERPT_LEFT_OUT = "This file is on your computer. Read it there."


def is_read_as_file(source: Json, uploads: Iterable[str]) -> bool:
    """Tell whether the agent reads this file itself. Audio and full-context files stay inline."""
    file = as_object(source.get("source"))
    stem, suffix = safe_name(as_text(file.get("name")))
    is_text = (mimetypes.guess_type(f"a{suffix}")[0] or "").startswith("text/")
    copy_name = re.compile(rf"{re.escape(stem)}( \(\d+\))?{re.escape(suffix)}")
    return (
        file.get("type") == "file"
        and file.get("context") != "full"
        and (is_text or suffix.lower() == ".json" or bool(DOCUMENT_NAME.search(suffix)))
        and any(map(copy_name.fullmatch, uploads))
    )


def without_excerpts(text: str, request: ChatRequest, uploads: Iterable[str]) -> str:
    """Take out what the host's retrieval has copied from attachments. It mangles tables."""
    sources = as_objects(request.metadata.get("sources"))
    copied = [source for source in sources if is_read_as_file(source, uploads)]
    asked = as_text(request.metadata.get("base_user_prompt"))
    if copied and copied == sources and asked and text.endswith(asked):
        return asked
    for excerpt in (excerpt for source in copied for excerpt in source.get("document") or ()):
        text = text.replace(f">{excerpt}</source>", f">{EXCERPT_LEFT_OUT}</source>")
    return text
