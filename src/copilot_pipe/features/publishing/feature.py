"""The tool that publishes a file, and links in answers that lead to files."""

from __future__ import annotations

from functools import partial

from copilot_pipe.agent.tool import typed_tool
from copilot_pipe.agent.toolset import Contribution, Toolset
from copilot_pipe.features.publishing.file_links import FileLinks
from copilot_pipe.features.publishing.inspection import DeliveryContext
from copilot_pipe.features.publishing.publish import (
    PUBLISH_DESCRIPTION,
    PUBLISH_TOOL,
    Publish,
    StoredFile,
    publish,
    store_file,
)


def publishing_feature(context: DeliveryContext, toolset: Toolset) -> Contribution:
    async def store_linked(path: str) -> StoredFile:
        await toolset.fetch(path)
        return await store_file(context, path)

    if not context.files.can_store:
        return Contribution()
    run, links = partial(publish, context), partial(FileLinks, context.reply, store_linked)
    tool = typed_tool(PUBLISH_TOOL, PUBLISH_DESCRIPTION, Publish, run, uses_computer=True)
    return Contribution([tool], new_rewriter=links if context.request.is_displayed else None)
