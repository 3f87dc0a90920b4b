"""Every slash command. Neither a command nor its answer reaches the model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from copilot_pipe.commands.context import context_command
from copilot_pipe.commands.diff import diff_command
from copilot_pipe.commands.doctor import doctor_command
from copilot_pipe.commands.files import files_command
from copilot_pipe.commands.invocation import Invocation
from copilot_pipe.commands.login import login_command, logout_command
from copilot_pipe.commands.models import models_command
from copilot_pipe.commands.storage import storage_command
from copilot_pipe.commands.summaries import compact_command, summary_command
from copilot_pipe.commands.usage import usage_command
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.history import MISTYPED, VisibleChat
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.tools.audit import audited


@dataclass(frozen=True)
class Command:
    pattern: str  # Its argument has to match this. Otherwise the text is a message.
    run: Callable[[Invocation], Awaitable[None]]


async def help_command(invocation: Invocation) -> None:
    invocation.context.reply.say(Text(Say.help))


async def plan_off_command(invocation: Invocation) -> None:
    """Later messages find this command in the chat, so it holds on this branch only."""
    is_forced = "plan" in invocation.context.settings.session_modes
    invocation.context.reply.say(Text(Say.plan_stays if is_forced else Say.plan_off))


COMMANDS = {
    "plan": Command("off[.!。！]?", plan_off_command),
    "help": Command("", help_command),
    "context": Command("", context_command),
    "doctor": Command("(-*deep)?", doctor_command),
    "compact": Command(r"(?!now\s*\n\n).*", compact_command),
    "summary": Command(r"((drop|show)[.!。！]?|add([\s:：].*)?)?", summary_command),
    "usage": Command(r"((all|this|last|past|from|since)\s.*|\d.*|\S*(\s+\d{4})?)", usage_command),
    "files": Command(r"[^\n]{0,300}", files_command),
    "diff": Command(r"[^\n]{0,300}", diff_command),
    "storage": Command("(-*all)?", storage_command),
    "models": Command(r"\S*|[\w.-]+( [\w.-]+){1,3}", models_command),
    # A token that is pasted after it must not go to a model as a message.
    "login": Command(r"((\S*|.*[\W_])(gh[a-z]|github_pat)_.*)?", login_command),
    "logout": Command("", logout_command),
}
COMMAND_SYNTAX = {name: command.pattern for name, command in COMMANDS.items()}


def report_commands_not_run(reply: Reply, visible: VisibleChat) -> None:
    if visible.commands_not_run:
        reply.notice(Text(Say.commands_not_run, names=", ".join(visible.commands_not_run)))


def refuse_to_continue(reply: Reply) -> None:
    """The answer stays as it is. Text or a notice would be stored with it at each press."""
    words = reply.render(Text(Say.nothing_to_continue))
    reply.event("notification", {"type": "info", "content": words})


async def run_command(name: str, invocation: Invocation) -> None:
    if name == MISTYPED:
        raise PipeError(Say.mistyped_command, name=invocation.argument)
    context = invocation.context
    with audited(context.settings, context.request, {"command": f"/{name}"}, context.secrets):
        await COMMANDS[name].run(invocation)
