"""Asking the person at the browser. With no browser, nothing waits."""

from __future__ import annotations

import asyncio
from typing import Any

from copilot_pipe.core.json_values import Json, as_object, as_text, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.host import host_abilities
from copilot_pipe.openwebui.reply import Reply

DIALOG_SECONDS = 240


async def call_browser(
    reply: Reply, kind: str, data: Json, seconds: float | None = DIALOG_SECONDS
) -> Any:
    """None when nobody answers. The browser shows one dialog at a time, so they queue."""
    request = reply.request
    if not request.has_browser or not request.call:
        return None
    reply.open_dialogs += 1
    try:
        async with reply.dialog_lock, asyncio.timeout(seconds):
            return None if reply.is_over else await request.call({"type": kind, "data": data})
    except TimeoutError:
        return None
    finally:
        reply.open_dialogs -= 1


class NoAnswer(Exception):
    """Nobody answered a dialog, or they cancelled a question. The agent must not go on."""


async def confirm(reply: Reply, title: Text, markdown: str) -> bool:
    """With no browser at all, the answer is no."""
    answer = await call_browser(
        reply, "confirmation", {"title": reply.render(title), "message": markdown}
    )
    if reply.request.has_browser and not isinstance(answer, bool):  # a timeout or a disconnect
        raise NoAnswer
    return answer is True


async def ask_question(reply: Reply, question: str, choices: list[str]) -> str:
    if not (answer := await put_question(reply, question, choices)):
        raise NoAnswer
    return well_formed(answer)


async def put_question(reply: Reply, question: str, choices: list[str]) -> str | None:
    title = reply.render(Text(Say.question))
    if not choices or not host_abilities().asks_with_choices:
        message = "\n".join([question, *(f"- {choice}" for choice in choices)])
        answer = await call_browser(reply, "input", {"title": title, "message": message})
        return answer if isinstance(answer, str) else None
    options = [{"label": choice, "description": ""} for choice in choices]
    asked = {"id": "q", "header": title, "question": question, "options": options}
    dialog = {"questions": [{**asked, "allow_other": True}], "timeout_ms": DIALOG_SECONDS * 1000}
    result = await call_browser(reply, "request:user_input", dialog)
    answer = as_object(as_object(as_object(result).get("answers")).get("q"))
    return as_text(answer.get("label") or answer.get("text")) or None
