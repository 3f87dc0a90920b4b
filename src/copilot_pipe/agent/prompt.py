"""The start of the agent's system prompt. All chats share it, so that providers cache it."""

from __future__ import annotations

from datetime import date

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution


def base_prompt(context: ToolContext) -> Contribution:
    lines = [
        "You are GitHub Copilot, an agent in an Open WebUI chat.",
        "Use tools only when they help, and answer in Markdown in the user's language.",
        "Your computer is the terminal."
        if context.is_on_terminal
        else "You have a workspace; give paths relative to it.",
        "The user sees a file only once you publish it, or link or embed its path.",
        f"Today is {date.today()}.",
    ]
    return Contribution(notes=["\n".join(lines)])
