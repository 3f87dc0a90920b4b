"""Asking the person at the browser. A dialog waits for them through reloads and other chats.

The host's own pending calls cannot serve: it runs an approved call itself, and so only its own
tools, and takes no question without two or three short choices.
"""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakValueDictionary

from copilot_pipe.core.concurrency import cancel_all, in_thread
from copilot_pipe.core.json_values import Json, as_object, as_text, well_formed
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.plain_text import plain_text
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.names import webui
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.openwebui.request import ChatRequest

DIALOG_SECONDS = 12 * 3_600
LOOK_SECONDS = 1
TAB_ANSWER_SECONDS = 2
# The page's dialogs do not scroll, so a long one would push its buttons off the screen. They also
# leave Markdown unstyled.
PAGE_PROBE = """
if (!document.getElementById("copilot-dialogs")) document.head.insertAdjacentHTML("beforeend",
  `<style id="copilot-dialogs">
  .z-99999999 .text-gray-500.flex-1 { flex: none; max-height: 62dvh; overflow: auto }
  .z-99999999 .text-gray-500.flex-1 {
    color: #333; overflow-wrap: anywhere; .dark & { color: #ddd }
    h1, h2, h3, h4, p, ol, ul, th, td, blockquote { all: revert; font-size: 1em }
    h1, h2, h3, h4, p, ol, ul { margin: .5em 0 } ol, ul { padding-inline-start: 1.6em }
    table { display: block; overflow-x: auto; margin: .5em 0; border-collapse: collapse }
    th, td { overflow-wrap: normal; word-break: normal;
      border: 1px solid #8886; padding: .25em .6em }
    blockquote { margin: .5em 0; padding-inline-start: .8em; border-inline-start: 3px solid #8886 }
    pre { white-space: pre-wrap; font: .9em/1.5 monospace }
    ins, del { display: block; text-decoration: none }
    ins { background: #2ea04330 } del { background: #f8514930 }
    a[tabindex] { position: absolute; outline: none }
    select { position: sticky; bottom: 0; background-color: #eee }
    .dark & select { background-color: #262626 } }
  form section.rounded-2xl { max-height: 55dvh; overflow: auto; overflow-wrap: anywhere }
  form section.rounded-2xl .leading-relaxed { white-space: pre-wrap }
  form section.rounded-2xl button > .min-w-0.shrink-0 { flex-shrink: 1; text-align: start }
  </style>`);
return { path: location.pathname, covered: !!document.querySelector(".z-99999999") };"""
PROBE_EVENT = {"type": "execute", "data": {"code": PAGE_PROBE}}
# A dialog's first control gets the focus, and on a list a stray Enter would approve.
FOCUS_HOLDER = '<a tabindex="0"></a>\n\n'
QUESTION_CARD = "request:user_input"  # The card sits above the input. Other dialogs cover the page.
TabState = Literal["elsewhere", "covered", "free"]  # A "covered" tab shows the chat under a dialog.


class NoAnswer(Exception):
    """Nobody answered a dialog, or they cancelled a question. The agent must not go on."""


async def call_browser(request: ChatRequest, kind: str, data: Json, seconds: float | None) -> Any:
    """Have the tab that sent the message do something. Return None if it does not answer."""
    if not request.has_browser or not request.call:
        return None
    try:
        async with asyncio.timeout(seconds):
            return await request.call({"type": kind, "data": data})
    except TimeoutError:
        return None


async def call_tab(request: ChatRequest, socket: str, event: Json) -> Any:
    """Call a tab directly. The host's call drops a question and its draft after four minutes."""
    place = {"chat_id": request.chat_id, "message_id": request.metadata["message_id"]}
    dialog = {"interaction_id": uuid.uuid4().hex}
    shown = event | {"data": event["data"] | dialog}
    try:
        return await webui.sio.call("events", place | {"data": shown}, to=socket, timeout=None)
    finally:
        if event is not PROBE_EVENT:
            closing = {"type": "request:interaction:done", "data": dialog}
            await webui.sio.emit("events", place | {"data": closing}, to=socket)


def connected_tabs(request: ChatRequest) -> list[str]:
    """List the sockets, on any worker, that could be showing the chat. It blocks."""
    theirs = [
        one for one, user in list(webui.SESSION_POOL.items()) if user.get("id") == request.user_id
    ]
    return [one for one in theirs if request.is_saved or one == request.metadata["session_id"]]


async def look_at_tab(request: ChatRequest, socket: str) -> TabState:
    """A tab that shows another chat does not answer."""
    try:
        async with asyncio.timeout(TAB_ANSWER_SECONDS):  # `wait_for` can lose a cancellation.
            seen = as_object(await call_tab(request, socket, PROBE_EVENT))
    except TimeoutError:
        return "elsewhere"
    path = as_text(seen.get("path"))
    is_leaving = path.startswith("/c/") and request.chat_id not in path
    if not path or is_leaving:
        return "elsewhere"
    return "covered" if seen.get("covered") else "free"


# https://github.com/open-webui/open-webui/issues/29988
async def answer_in_tab(request: ChatRequest, socket: str, event: Json) -> Any:
    """Keep the dialog in one tab whenever that has the chat open, until it is answered there."""
    # The sender's tab is asked even if the probe fails, which a security policy can cause.
    ignores_probe = socket == request.metadata["session_id"]
    while True:
        if await look_at_tab(request, socket) == "free" or ignores_probe:
            ignores_probe = False
            answer = await show_once(request, socket, event)
            if as_object(answer).get("status") == "cancelled":
                await asyncio.sleep(LOOK_SECONDS)  # Leaving the chat also cancels the dialog.
                if await look_at_tab(request, socket) != "elsewhere":
                    return answer
            elif answer is not None and "error" not in as_object(answer):
                return answer
        await asyncio.sleep(LOOK_SECONDS)


async def show_once(request: ChatRequest, socket: str, event: Json) -> Any:
    """Return None if the page dropped the dialog. Only a question card reports that itself."""
    showing = asyncio.create_task(call_tab(request, socket, event))
    is_dropped = False
    try:
        # One more wait follows a look, for an answer that was on its way.
        while not (await asyncio.wait([showing], timeout=LOOK_SECONDS))[0]:
            if is_dropped:
                return None
            if event["type"] != QUESTION_CARD:
                is_dropped = await look_at_tab(request, socket) == "free"
        return showing.result()
    finally:
        await cancel_all([showing])


async def show_until_answered(request: ChatRequest, event: Json) -> Any:
    """Return the first answer from any tab of the user, even a tab that is opened later."""
    tabs: dict[str, asyncio.Task[Any]] = {}
    try:
        # An unsaved chat ends with its tab.
        while (sockets := await in_thread(connected_tabs, request)) or request.is_saved:
            await cancel_all([tabs.pop(closed) for closed in tabs.keys() - sockets])
            for socket_id in sockets - tabs.keys():
                tabs[socket_id] = asyncio.create_task(answer_in_tab(request, socket_id, event))
            if not tabs:
                await asyncio.sleep(LOOK_SECONDS)
                continue
            answered, _ = await asyncio.wait(
                tabs.values(), timeout=LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if answered:
                return answered.pop().result()
        return None
    finally:
        await cancel_all(list(tabs.values()))


class HostDialogs:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def confirm(
        self, reply: Reply, title: Text, markdown: str, choices: Sequence[Say] = ()
    ) -> bool | Say:
        """Return the choice that was made, or else yes or no. With no browser, it is no."""
        dialog: Json = {"title": reply.render(title), "message": markdown}
        if options := [{"value": one.name, "label": reply.render(Text(one))} for one in choices]:
            dialog |= {"type": "select", "options": options, "value": choices[0].name}
            dialog |= {"message": FOCUS_HOLDER + markdown, "placeholder": dialog["title"]}
        kind = "input" if choices else "confirmation"
        answer = await self._show(reply, {"type": kind, "data": dialog})
        if reply.request.has_browser and not isinstance(answer, bool | str):
            raise NoAnswer
        # The page confirms a plain question with whatever value its last dialog held.
        return next((one for one in choices if one.name == answer), bool(answer))

    async def ask(self, reply: Reply, question: str, choices: list[str]) -> str:
        """The card shows no Markdown. A choice is returned as it was given."""
        question, labels = plain_text(question), {plain_text(one): one for one in choices}
        if len(labels) < len(choices):  # Only their marks tell some of them apart.
            labels = {one: one for one in choices}
        options = [{"label": label, "description": ""} for label in labels]
        asked = {"id": "q", "header": reply.render(Text(Say.question)), "question": question}
        questions = [{**asked, "options": options, "allow_other": True}]
        dialog = {"questions": questions, "timeout_ms": DIALOG_SECONDS * 1000}
        result = as_object(await self._show(reply, {"type": QUESTION_CARD, "data": dialog}))
        chosen = as_object(as_object(result.get("answers")).get("q"))
        if not (answer := as_text(chosen.get("label") or chosen.get("text"))):
            raise NoAnswer
        return well_formed(labels.get(answer, answer))

    async def _show(self, reply: Reply, event: Json) -> Any:
        """Return None if nobody answers. Dialogs queue, as the browser shows one at a time."""
        request = reply.request
        # Replies side by side answer one message, and share the queue.
        question = as_text(as_object(request.metadata.get("user_message")).get("id"))
        lock = self._locks.setdefault((request.user_id, question or str(id(reply))), asyncio.Lock())
        reply.open_dialogs += 1
        try:
            async with lock, asyncio.timeout(DIALOG_SECONDS):
                if reply.is_over or not request.has_browser:
                    return None
                reply.progress(Text(Say.waiting_for_answer))
                return await self._wait_for_answer(request, event)
        except TimeoutError:
            return None
        finally:
            reply.open_dialogs -= 1
            reply.settle()

    async def _wait_for_answer(self, request: ChatRequest, event: Json) -> Any:
        return await call_browser(request, event["type"], event["data"], None)


class WebUIDialogs(HostDialogs):
    async def _wait_for_answer(self, request: ChatRequest, event: Json) -> Any:
        return await show_until_answered(request, event)
