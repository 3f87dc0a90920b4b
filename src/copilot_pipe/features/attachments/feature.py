"""Putting the chat's attachments on the agent's computer, and telling the model."""

from __future__ import annotations

import json
from dataclasses import replace

from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.messages import Message, last_question
from copilot_pipe.features.attachments.excerpts import without_excerpts
from copilot_pipe.features.attachments.uploads import FileContext, import_uploads


async def attachments_feature(
    context: FileContext, messages: list[Message], *, calls_tools: bool
) -> Contribution:
    request, uploads = context.request, await import_uploads(context)
    names = json.dumps(uploads, ensure_ascii=False)
    notes = [f"The user's attachments are on your computer: {names}"] if uploads else []
    if not (calls_tools and request.metadata.get("sources")):
        return Contribution(notes=notes)

    async def drop_excerpts(text: str) -> str:
        return await in_thread(without_excerpts, text, request, uploads)

    question = messages[place := last_question(messages)]
    messages[place] = replace(question, text=await drop_excerpts(question.text))
    return Contribution(notes=notes, edit_hosts_prompt=drop_excerpts)
