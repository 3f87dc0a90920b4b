"""A session on an official model. The runtime makes the requests, so it gets all that they hold."""

from __future__ import annotations

import json
import math
import re
from dataclasses import replace

from copilot_pipe.core.branch import as_stored
from copilot_pipe.core.concurrency import in_thread_if_large
from copilot_pipe.core.errors import NoModelError
from copilot_pipe.core.json_values import dump_json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import CONTINUE, Message, Prompt, last_question
from copilot_pipe.providers.attempt import PreparedRequest
from copilot_pipe.providers.client import BYTES_PER_MESSAGE, Completion
from copilot_pipe.providers.parameters import TOOL_PARAMETERS
from copilot_pipe.providers.shaping import as_received, shape_prompt
from copilot_pipe.sdk.seed import restore_reasoning
from copilot_pipe.sdk.session_config import MODEL_ALIAS, SessionConfig
from copilot_pipe.sdk.transport import Transport

# The runtime has no setting for these, so the pipe builds a request that has one.
# https://github.com/github/copilot-sdk/issues/23
CALLERS_PARAMETERS = {"response_format", *TOOL_PARAMETERS}
# The runtime tells a sub-agent that it works in the runtime's own folder, which is not true here.
RUNTIMES_FOLDER_NOTE = re.compile(
    rb"<environment_context>[^<]{0,400}/copilot-pipe-\w+/empty.{0,400}?</environment_context>"
)


class OfficialTransport(Transport):
    async def model_request(self, prompt: Prompt) -> PreparedRequest:
        request, model = self._model_call.request, self.config.model
        seeded = () if self._subagent else self._session.config.history

        def checked() -> PreparedRequest:
            content = RUNTIMES_FOLDER_NOTE.sub(b"You work in the chat's workspace.", request.body)
            body = json.loads(content)
            named, body["model"] = body.get("model"), model
            # https://github.com/github/copilot-sdk/issues/250
            if named not in (model, MODEL_ALIAS + model):  # The runtime swaps an unknown model.
                raise NoModelError(Say.substituted, model=model, other=named)
            if CALLERS_PARAMETERS & prompt.parameters.keys():
                return replace(request, body=b"")
            is_changed = restore_reasoning(body, seeded) or named != model
            return replace(request, body=dump_json(body) if is_changed else content)

        return await in_thread_if_large(len(request.body), checked)

    def can_continue(self, before: Prompt, after: Prompt) -> bool:
        has_same_start = after.messages[: len(before.messages)] == before.messages
        return self._has_all_results and has_same_start and before.tools == after.tools

    async def prepare_next(self, prompt: Prompt) -> None:
        question = last_question(prompt.messages)
        # Reasoning and tools' images stay, because the pipe will restore them.
        added = (replace(m, text=as_stored(m).text) for m in prompt.messages[question:])
        shown = [*prompt.messages[:question], *added]
        config, _ = await self._opening(replace(prompt, messages=shown), by_user=True)
        self._pool.prepare(self.runtime, config, self.session_id)

    async def _opening(
        self, prompt: Prompt, *, by_user: bool
    ) -> tuple[SessionConfig, Message | None]:
        if by_user and prompt.messages[-1].role != "user":  # Copilot would take it for the agent's.
            prompt = replace(prompt, messages=[*prompt.messages, CONTINUE])
        has_images = any(message.images for message in prompt.messages)
        work = math.inf if has_images else BYTES_PER_MESSAGE * len(prompt.messages)
        shaped = await in_thread_if_large(
            work, lambda: shape_prompt(prompt, self._route(), results_hold_images=True)
        )
        history = [replace(message, shown_as=None, failed=False) for message in shaped.messages]
        message = history.pop() if by_user else None
        tools, effort = tuple(shaped.tools), shaped.parameters.get("reasoning_effort")
        config = replace(
            self.config,
            tools=tools,
            system=shaped.system,
            reasoning_effort=effort,
            history=tuple(history),
        )
        return config, message

    def _response(self, completion: Completion) -> bytes:
        return completion.response

    async def _result(self, result: Message) -> Message:
        work = math.inf if result.images else 0
        return await in_thread_if_large(work, lambda: as_received(result, self._route()))
