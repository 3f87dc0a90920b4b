"""Asking the person at the browser. A dialog waits for them through reloads and other chats.

The host's own pending calls cannot serve: it runs an approved call itself, and so only its own
tools, and takes no question without two or three short choices.
"""

from __future__ import annotations

import asyncio
import itertools
from typing import Any

from copilot_pipe.core.concurrency import cancel_all
from copilot_pipe.core.json_values import Json, as_object, as_text, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.host import host_abilities, host_env
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest

DIALOG_SECONDS = 12 * 3_600
LOOK_SECONDS = 1.5
# The page's dialog does not scroll, so a long one would push its buttons off the screen.
PAGE_PROBE = """
if (!document.getElementById("copilot-dialogs")) document.head.insertAdjacentHTML("beforeend",
  `<style id="copilot-dialogs">.z-99999999 .text-gray-500.flex-1 { flex: none; max-height: 62dvh;
  overflow: auto } .z-99999999 pre { white-space: pre-wrap; overflow-wrap: anywhere }</style>`);
return location.pathname;"""


class NoAnswer(Exception):
    """Nobody answered a dialog, or they cancelled a question. The agent must not go on."""


async def call_browser(reply: Reply, kind: str, data: Json, seconds: float | None) -> Any:
    """Have the tab that sent the message do something. None when it does not answer."""
    request = reply.request
    if not request.has_browser or not request.call:
        return None
    try:
        return await asyncio.wait_for(request.call({"type": kind, "data": data}), seconds)
    except TimeoutError:
        return None


async def tab_showing_chat(request: ChatRequest) -> str | None:
    """The socket of a tab of this user that has the chat open. Only such a tab answers."""
    from open_webui.socket.main import get_session_ids_from_room

    async def answers(socket: str) -> bool:
        probe = {"type": "execute", "data": {"code": PAGE_PROBE}}
        try:
            path = await asyncio.wait_for(call_tab(request, socket, probe), LOOK_SECONDS)
        except TimeoutError:
            return False
        return isinstance(path, str) and (request.chat_id in path or not path.startswith("/c/"))

    sockets = [
        request.metadata["session_id"],
        *get_session_ids_from_room(f"user:{request.user_id}"),
    ]
    sockets = list(dict.fromkeys(sockets if request.is_saved else sockets[:1]))
    found = await asyncio.gather(*map(answers, sockets))
    return next(itertools.compress(sockets, found), None)


async def call_tab(request: ChatRequest, socket: str, event: Json) -> Any:
    from open_webui.socket.main import get_event_call

    call = await get_event_call(request.metadata | {"session_id": socket})
    return await call(event)


async def show_until_answered(request: ChatRequest, event: Json) -> Any:
    """Show the dialog, and show it again whenever the user comes back to the chat."""
    # Naming a socket keeps the host from showing it again by itself.
    event = event | {"data": event["data"] | {"session_id": None}}
    tab = await tab_showing_chat(request)
    showing = asyncio.create_task(call_tab(request, tab or request.metadata["session_id"], event))
    try:
        while True:
            await (
                asyncio.sleep(LOOK_SECONDS)
                if showing.done()
                else asyncio.wait([showing], timeout=LOOK_SECONDS)
            )
            answer = showing.result() if showing.done() else None
            is_cancelled = as_object(answer).get("status") == "cancelled"
            is_lost = "error" in as_object(answer)
            if showing.done() and not is_lost and not is_cancelled:
                return answer
            await asyncio.sleep(0.5 if is_cancelled else 0)  # leaving the chat cancels it too
            earlier, tab = tab, await tab_showing_chat(request)
            if is_cancelled and tab and tab == earlier:
                return answer
            if tab and (tab != earlier or is_lost) and (answer is not None or not showing.done()):
                await cancel_all([showing])
                showing = asyncio.create_task(call_tab(request, tab, event))
    finally:
        await cancel_all([showing])


async def show_dialog(reply: Reply, kind: str, data: Json) -> Any:
    """None when nobody answers. The browser shows one dialog at a time, so they queue."""
    reply.open_dialogs += 1
    try:
        async with reply.dialog_lock, asyncio.timeout(DIALOG_SECONDS):
            if reply.is_over or not reply.request.has_browser:
                return None
            reply.progress(Text(Say.waiting_for_answer))
            if not host_env():
                return await call_browser(reply, kind, data, None)
            return await show_until_answered(reply.request, {"type": kind, "data": data})
    except TimeoutError:
        return None
    finally:
        reply.open_dialogs -= 1
        reply.settle()


async def confirm(reply: Reply, title: Text, markdown: str) -> bool:
    """With no browser at all, the answer is no."""
    answer = await show_dialog(
        reply, "confirmation", {"title": reply.render(title), "message": markdown}
    )
    if reply.request.has_browser and not isinstance(answer, bool):
        raise NoAnswer
    return answer is True


async def ask_question(reply: Reply, question: str, choices: list[str]) -> str:
    title = reply.render(Text(Say.question))
    if choices and host_abilities().asks_with_choices:
        options = [{"label": choice, "description": ""} for choice in choices]
        asked = {"id": "q", "header": title, "question": question, "options": options}
        dialog = {
            "questions": [{**asked, "allow_other": True}],
            "timeout_ms": DIALOG_SECONDS * 1000,
        }
        result = as_object(await show_dialog(reply, "request:user_input", dialog))
        chosen = as_object(as_object(result.get("answers")).get("q"))
        answer = chosen.get("label") or chosen.get("text")
    else:
        message = "\n".join([question, *(f"- {choice}" for choice in choices)])
        answer = await show_dialog(reply, "input", {"title": title, "message": message})
    if not as_text(answer):
        raise NoAnswer
    return well_formed(as_text(answer))
