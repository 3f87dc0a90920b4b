"""A session on a BYOK model. The runtime gets the user's words and the names of the calls."""

from __future__ import annotations

from dataclasses import replace

from copilot_pipe.core.chat_format import chat_call
from copilot_pipe.core.json_values import dump_json
from copilot_pipe.core.messages import Message, Prompt, ToolSpec, last_question
from copilot_pipe.providers.client import Completion
from copilot_pipe.sdk.session_config import SessionConfig
from copilot_pipe.sdk.transport import Transport

ANY_ARGUMENTS = {"type": "object"}
PLACEHOLDER = "(The pipe holds this.)"


class ByokTransport(Transport):
    async def model_request(self, prompt: Prompt) -> None:
        """The pipe builds each request, so that the runtime never sees the address or the key."""

    def can_continue(self, before: Prompt, after: Prompt) -> bool:
        return before.tools == after.tools

    async def prepare_next(self, prompt: Prompt) -> None:
        """The session holds no history, so the pool's spare one will do."""

    async def _opening(
        self, prompt: Prompt, *, by_user: bool
    ) -> tuple[SessionConfig, Message | None]:
        tools = tuple(ToolSpec(tool.name, tool.name, ANY_ARGUMENTS) for tool in prompt.tools)
        subagents = tuple(replace(agent, prompt=agent.name) for agent in self.config.subagents)
        text = prompt.messages[last_question(prompt.messages)].text.strip()
        config = replace(self.config, tools=tools, subagents=subagents)
        return config, Message("user", text or PLACEHOLDER)

    def _response(self, completion: Completion) -> bytes:
        bare = (replace(call, arguments={}) for call in completion.answer.message.calls)
        calls = [chat_call(call) | {"index": index} for index, call in enumerate(bare)]
        delta = {"role": "assistant", "content": PLACEHOLDER, "tool_calls": calls}
        choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
        event = {"id": "answer", "object": "chat.completion.chunk", "choices": [choice]}
        return b"data: %s\n\ndata: [DONE]\n\n" % dump_json(event)

    async def _result(self, result: Message) -> Message:
        return Message("tool", PLACEHOLDER)
