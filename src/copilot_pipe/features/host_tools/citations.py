"""Numbering a tool's sources, so that the model can cite them."""

from __future__ import annotations

from collections.abc import Iterable

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.core.json_values import Json, as_object, as_objects
from copilot_pipe.openwebui.chat_rows import HostChats


def source_names(sources: Iterable[Json]) -> dict[str, str]:
    """Give the names by id, in the order in which the page numbers them."""
    names: dict[str, str] = {}
    for source in sources:
        origin, parts = as_object(source.get("source")), as_objects(source.get("metadata"))
        for part, _ in zip([*parts, {}], source.get("document") or (), strict=False):
            key = str(part.get("source") or origin.get("id"))
            names.setdefault(key, key if "://" in key else str(part.get("name") or key))
    return names


async def citation_note(context: ToolContext, chats: HostChats, sources: list[Json]) -> str:
    """Show a result's sources, and tell the model their numbers."""
    request, reply = context.request, context.reply
    if not sources or not request.is_displayed:
        return ""
    stored = (await chats.stored_reply(request)).get("sources")
    reply.sources += sources
    for source in sources:
        reply.event("source", source)
    known = [*as_objects(request.metadata.get("sources")), *as_objects(stored), *reply.sources]
    numbers = {key: number for number, key in enumerate(source_names(known), 1)}
    listed = "".join(f"\n[{numbers[key]}] {name}" for key, name in source_names(sources).items())
    return listed and f"\n\nIn this reply, cite these sources by their numbers:{listed}"
