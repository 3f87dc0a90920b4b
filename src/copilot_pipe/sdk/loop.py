"""The agent's loop, for the chat's agent and for sub-agents alike.

The pipe runs it: the pipe asks the model, runs the tools, and decides when the agent is done. The
runtime follows each step in its session, where it makes the next request. On an official model that
request is what GitHub gets. On a BYOK model the runtime sees only placeholders, and its request is
dropped for one of the pipe's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Literal, Protocol

from copilot_pipe.core.messages import Call, Message, Prompt
from copilot_pipe.providers.attempt import PreparedRequest
from copilot_pipe.providers.client import Completion
from copilot_pipe.sdk.transport import Transport


class Outcome(Enum):
    """How one step of the loop ended."""

    ANSWERED = "the model answered without calling a tool"
    AWAITS_USER = "a dialog got no answer"
    RAN_TOOLS = "the model's calls have their results"
    PROMPT_REFUSED = "the provider refused the prompt, and the next one will differ"


class Agent(Protocol):
    """One agent's conversation and tools."""

    @property
    def awaits_user(self) -> bool: ...

    async def next_prompt(self) -> Prompt: ...

    async def ask(
        self, prompt: Prompt, prepared: PreparedRequest | None
    ) -> Completion | Literal[Outcome.PROMPT_REFUSED]: ...

    async def run_calls(self, calls: Sequence[Call]) -> dict[str, Message]:
        """Return the results by call id."""


async def run_loop(agent: Agent, transport: Transport) -> Outcome:
    """Run the agent until it has answered or awaits the user."""
    prompt = await agent.next_prompt()
    while True:
        async with transport.open(prompt):
            is_in_step = True  # A summary or a change of tools calls for a new session.
            while is_in_step:
                outcome = await take_step(agent, transport, prompt)
                if outcome in (Outcome.ANSWERED, Outcome.AWAITS_USER):
                    return outcome
                before, prompt = prompt, await agent.next_prompt()
                is_in_step = transport.can_continue(before, prompt)


async def take_step(agent: Agent, transport: Transport, prompt: Prompt) -> Outcome:
    completion = await agent.ask(prompt, await transport.model_request(prompt))
    if completion is Outcome.PROMPT_REFUSED:
        return completion
    if not (calls := completion.answer.message.calls):
        transport.send_last_answer(completion)
        return Outcome.ANSWERED
    await transport.send_answer(completion)
    results = await transport.unless_failed(agent.run_calls(calls))
    if agent.awaits_user:
        return Outcome.AWAITS_USER
    await transport.send_results(results)
    return Outcome.RAN_TOOLS
