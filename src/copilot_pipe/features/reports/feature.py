"""The commands that report on the pipe and on what it has spent."""

from __future__ import annotations

from copilot_pipe.chat.command import Command, Invocation
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.reports.context import context_command
from copilot_pipe.features.reports.storage import storage_command
from copilot_pipe.features.reports.usage import usage_command


async def help_command(invocation: Invocation) -> None:
    invocation.context.reply.say(Text(Say.help))


REPORT_COMMANDS = {
    "help": Command("", help_command),
    "context": Command("", context_command),
    "usage": Command(r"((all|this|last|past|from|since)\s.*|\d.*|\S*(\s+\d{4})?)", usage_command),
    "storage": Command("(-*all)?", storage_command),
}
