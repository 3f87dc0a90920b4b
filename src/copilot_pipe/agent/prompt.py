"""The start of the agent's system prompt. All users have the same, and so share a cache."""

import re
from collections.abc import Container
from datetime import date
from functools import lru_cache

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution

SMALLEST_ROOMY_WINDOW = 16_000  # A smaller window has no room for the runtime's instructions.
IDENTITY = "You are GitHub Copilot, an agent in an Open WebUI chat."
RULED_TOOLS = ("bash", "view", "glob", "apply_patch")  # Some of the runtime's rules name these.


@lru_cache(maxsize=256)
def rules_without(instructions: str, absent: tuple[str, ...]) -> str:
    """Leave out the rules about tools that the agent lacks."""
    named = re.compile(rf"\b({'|'.join(absent)})\b")
    return "\n".join(
        line for line in instructions.split("\n") if not (absent and named.search(line))
    )


def base_prompt(context: ToolContext, instructions: str, tools: Container[str]) -> Contribution:
    """`instructions` are the runtime's, and blank where there is no room for them."""
    work = "You help with any work: code, data, documents and questions."
    rules = rules_without(instructions, tuple(name for name in RULED_TOOLS if name not in tools))
    facts = [
        "Use tools only when they help, and answer in Markdown in the user's language.",
        "Your computer is the terminal."
        if context.is_on_terminal
        else "You have a workspace; give paths relative to it.",
        "The user sees a file only once you link or embed its path, or a tool publishes it.",
    ]
    if rules:
        facts += ["Calls in one response run in order, so one can use what an earlier one makes."]
        facts += [] if context.is_on_terminal else ["The workspace lasts as long as this chat."]
    opening = [f"{IDENTITY} {work}", rules, "# This chat"] if rules else [IDENTITY]
    return Contribution(facts="\n".join([*opening, *facts, f"Today is {date.today()}."]))
