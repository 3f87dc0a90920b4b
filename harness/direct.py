"""The built file without Open WebUI, loaded and called as the host does it."""

import asyncio
import functools
import re
import sys
import types
import uuid

from harness import install


@functools.cache
def compiled_pipe():
    return compile(install.PIPE_FILE.read_text(), install.PIPE_FILE, "exec")


def load_pipe_module():
    module = types.ModuleType(f"function_copilot_{uuid.uuid4().hex}")
    sys.modules[module.__name__] = module
    exec(compiled_pipe(), vars(module))
    return sys.modules.pop(module.__name__)


async def eventually(condition, seconds=15):
    async with asyncio.timeout(seconds):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


class Answer:
    """What the host would show of a reply, and the messages that it would send back next time."""

    def __init__(self):
        self.text = self.thinking = self.error = self.asides = self._quote = self._joint = ""
        self.usage, self.events, self.items, self.messages = {}, [], [], []
        self.live = []  # It has each state of a running command's latest lines.

    @property
    def statuses(self):
        return [event["data"]["description"] for event in self.events if event["type"] == "status"]

    @property
    def notices(self):
        """What the page shows: the quote at the reply's end, or else the status above it."""
        if self._quote:
            return " ".join(re.sub(r"\\(.)|^>", r"\1", self._quote, flags=re.M).split())
        last = [{}, *(event["data"] for event in self.events if event["type"] == "status")][-1]
        return "" if last.get("hidden") else last.get("description", "")

    @property
    def faults(self):
        """The failed checks of /doctor. One is left out: these tests run without Matplotlib."""
        return [
            line for line in self.text.splitlines() if "❌" in line and "pip install" not in line
        ]

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    async def emit(self, event):
        self.events.append(event)

    def _assistant(self):
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        return self.messages[-1]

    def take(self, chunk):
        self.usage = chunk.get("usage", self.usage)
        self.error += chunk.get("error", {}).get("detail", "")
        for choice in chunk.get("choices", []):
            delta = choice.get("delta", choice.get("message"))
            if thought := delta.get("reasoning_content"):
                self.thinking += thought
                self._joint = "\n" if self.messages and self.messages[-1]["role"] != "tool" else ""
            if text := delta.get("content"):
                text, self._joint = self._joint + text, ""  # The host joins texts around thinking.
                self.text += text
                self._assistant()["content"] += text
        if (item := chunk.get("item")) and item["type"] == "copilot:output":
            self.live.append(item["content"][0]["text"])
        elif item and item["type"] == "copilot:notice":
            text = item["content"][0]["text"]
            self._quote, self.asides = (
                (text, self.asides) if text[0] == ">" else (self._quote, self.asides + text)
            )
        elif item:
            is_update = any(known["id"] == item["id"] for known in self.items)
            self.items.append(item)
            if is_update:  # The host replaces the item, which only changes how its card looks.
                return
            if item["type"] == "function_call":
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                self._assistant().setdefault("tool_calls", []).append(call)
            else:
                text = item["output"][0]["text"]
                self.messages.append(
                    {"role": "tool", "tool_call_id": item["call_id"], "content": text}
                )


class DirectChat:
    def __init__(
        self, pipe, model="my-llama", user="ann", role="user", chat_id=None, **user_valves
    ):
        self.pipe, self.model, self.messages = pipe, model, []
        self.user = {"id": user, "role": role, "valves": pipe.UserValves(**user_valves)}
        self.metadata = {"chat_id": str(uuid.uuid4()) if chat_id is None else chat_id}
        self.tools, self.browser, self.answer = {}, None, Answer()

    async def say(self, content, **body):
        self.messages.append({"role": "user", "content": content})
        return await self.reply(**body)

    async def regenerate(self):
        while self.messages[-1]["role"] != "user":
            self.messages.pop()
        return await self.reply()

    async def reply(self, task=None, **body):
        answer = self.answer = Answer()
        metadata = {"message_id": "reply", "session_id": self.browser and "socket", **self.metadata}
        body = {"model": f"copilot.{self.model}", "messages": self.messages, "stream": True, **body}
        try:
            result = await self.pipe.pipe(
                body,
                __user__=self.user,
                __metadata__=metadata,
                __tools__=self.tools,
                __task__=task,
                __event_emitter__=answer.emit,
                __event_call__=self.browser,
            )
            if isinstance(result, dict):
                answer.take(result)
            else:
                async for chunk in result:
                    answer.take(chunk)
        finally:
            self.messages += [] if task else answer.messages
        return answer

    async def stop_when(self, condition, content):
        """Send a message, and press Stop once the condition holds."""
        self.answer = Answer()
        task = asyncio.create_task(self.say(content))
        await eventually(condition)
        task.cancel()
        await asyncio.wait([task])
        return self.answer
