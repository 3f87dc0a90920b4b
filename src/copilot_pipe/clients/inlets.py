"""The `inlet` filters of the model behind an agent's entry, which the host does not know of.

As in the host, they see a chat once for each message, and not the steps that the reply adds. They
change only what is sent, so the chat's summaries and files keep their keys.
"""

from __future__ import annotations

import copy
import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from copilot_pipe.clients.filtering import body_for_filters, filtered_prompt
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.errors import AccessError
from copilot_pipe.core.json_values import as_objects
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import CONTINUE, Message, Prompt
from copilot_pipe.openwebui.context import RequestContext
from copilot_pipe.providers.attempt import ModelRequest
from copilot_pipe.providers.routes import Route

# An inlet finds these in the body. The host takes them out before it calls a model.
HOST_FIELDS = ("files", "features", "tool_ids", "skill_ids", "terminal_id", "variables")


def host_ids_of(route: Route) -> tuple[str, ...]:
    return (route.host_id,) if route.endpoint and route.endpoint.connection else ()


@dataclass(repr=False)
class Inlets:
    """One client's, for one reply."""

    context: RequestContext
    route: Route
    host_ids: tuple[str, ...]
    _results: list[tuple[Prompt, Prompt | None]] = field(default_factory=list)

    async def applied(self, request: ModelRequest) -> Prompt:
        prompt = request.prompt
        if not self.host_ids or request.kind == "tasks":  # The host runs no inlet on a task.
            return prompt
        shown = await in_thread(self._shown_part, prompt)
        if (result := await self._result(shown)) is None:
            return prompt
        notes = prompt.system.removesuffix(shown.system)
        return replace(
            prompt,
            system=f"{notes}{result.system}"
            if shown.system
            else f"{notes}\n{result.system}".strip(),
            messages=[*result.messages, *prompt.messages[len(shown.messages) :]],
            tools=result.tools if prompt.needs_tools else prompt.tools,
            parameters=result.parameters,
        )

    async def passed_text(self, text: str) -> str:
        """Filter a part of the chat that reaches the model by another way than its messages."""
        result = await self._result(Prompt("", [Message("user", text)]))
        return "".join(message.text for message in result.messages[-1:]) if result else text

    @cached_property
    def _earlier_calls(self) -> set[str]:
        messages = self.context.request.messages
        return {str(call.get("id")) for m in messages for call in as_objects(m.get("tool_calls"))}

    def _shown_part(self, prompt: Prompt) -> Prompt:
        """What the host would show an inlet: no model's own prompt, notes, tools or steps."""

        def is_earlier(message: Message) -> bool:
            is_step = bool(message.calls) and message.calls[0].id not in self._earlier_calls
            return not is_step and message is not CONTINUE

        given = self.context.reply.request.system  # The model behind has added nothing yet.
        return replace(
            prompt,
            system=given if prompt.system.endswith(given) else prompt.system,
            messages=list(itertools.takewhile(is_earlier, prompt.messages)),
            tools=prompt.tools if prompt.needs_tools else (),
        )

    async def _result(self, shown: Prompt) -> Prompt | None:
        """Return None if there is no inlet to run."""
        for before, after in self._results:
            if before == shown:
                return after
        result, done = None, set[str]()
        for host_id in self.host_ids:  # A summary's model follows the chat's.
            found = await self.context.host.filters.missed_inlets(self.context.request, host_id)
            if inlets := [one for one in found if one.id not in done]:
                done |= {one.id for one in inlets}
                result = await self._run(inlets, host_id, result or shown)
        self._results.append((shown, result))
        return result

    async def _run(self, inlets: list[Any], host_id: str, prompt: Prompt) -> Prompt:
        request = self.context.request
        given = {name: request.metadata[name] for name in HOST_FIELDS if request.metadata.get(name)}
        body = await in_thread(lambda: body_for_filters(prompt) | copy.deepcopy(given))
        body = await self.context.host.filters.apply(request, inlets, "inlet", body, host_id)
        # The model is chosen and the files are read by now, so sending would leak them.
        if body.get("model") != host_id:
            raise AccessError(Say.filter_too_late, field="model")
        if len(as_objects(body.get("files"))) < len(as_objects(given.get("files"))):
            raise AccessError(Say.filter_too_late, field="files")
        rest = {name: value for name, value in body.items() if name not in HOST_FIELDS}
        return await in_thread(filtered_prompt, prompt, rest, self.route)
