"""The audit log: a line of JSON when a tool call or command is asked for, and one when it ends."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from contextvars import ContextVar

from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import log
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.markup import redact
from copilot_pipe.core.messages import Call
from copilot_pipe.openwebui.reply import Reply

# The running call's task notes here how it was approved and how it ends.
AUDIT_ENDING = ContextVar[Json]("audit_ending")
LONGEST_AUDITED = 2_000
SECRET_VALVES = (
    "GH_TOKEN",
    "BYOK_API_KEY",
    "BYOK_BEARER_TOKEN",
    "BYOK_HEADERS",
    "BYOK_ENDPOINTS",
    "CUSTOM_ENV_VARS",
)
# Of a tool's arguments only these are logged: the others can hold anything that was said.
AUDITED_ARGUMENTS = (
    "command",
    "url",
    "path",
    "paths",
    "filename",
    "source",
    "destination",
    "action",
    "skill",
    "skill_name",
    "packages",
    "tool",
    "repository",
    "fork",
    "branch",
)
LIKE_A_SECRET = re.compile(
    r"(?i)((?:key|token|secret|password|passwd|authorization)[\"']? ?[=: ] ?"
    r"|bearer |(?:-u|--user) [\"']?[^\s:]{1,100}:)"
    r"""(?:"[^"]*"|'[^']*'|["']?(?:bearer |basic |token )?[^\s"']+)"""
    r"|\b(?:sk-|gh[pousr]_|github_pat_)[\w-]{8,}|(://[^\s/:@]{1,100}:)[^\s/@]{1,200}(?=@)"
)


def audit(settings: Settings, reply: Reply, entry: Json) -> None:
    if not settings.admin.AUDIT_LOG:
        return
    request, used = reply.request, reply.secrets
    typed = " ".join(
        getattr(valves, name, "")
        for valves in (settings.admin, settings.user)
        for name in SECRET_VALVES
    )
    secrets = re.split(r"[\s\"',{}\[\]]+", typed)

    def masked(value: object) -> object:
        if not isinstance(value, str | list):
            return value
        text = redact(used.redact(str(value)[: 2 * LONGEST_AUDITED]), secrets)[:LONGEST_AUDITED]
        return LIKE_A_SECRET.sub(lambda found: f"{found[1] or found[2] or ''}***", text)

    who = {
        "user_id": request.user_id,
        "user": request.user.get("email"),
        "chat_id": request.chat_id,
    }
    log.info(
        "copilot_audit %s", json.dumps(who | {key: masked(value) for key, value in entry.items()})
    )


@contextlib.contextmanager
def audited(settings: Settings, reply: Reply, entry: Json) -> Iterator[Json]:
    """Log a call before and after it runs, so that it is on record even if the server dies."""
    entry = entry | {"id": uuid.uuid4().hex}
    audit(settings, reply, entry | {"outcome": "requested"})
    ending: Json = {"approved_by": None}
    reset = AUDIT_ENDING.set(ending)
    try:
        yield ending
        ending.setdefault("outcome", "done")
    except asyncio.CancelledError:
        ending["outcome"] = "stopped"
        raise
    finally:
        AUDIT_ENDING.reset(reset)
        audit(settings, reply, {**entry, "outcome": "failed", **ending})


def audited_call(
    settings: Settings, reply: Reply, call: Call
) -> contextlib.AbstractContextManager[Json]:
    entry = {"tool": call.name} | {
        "argument_tool" if name == "tool" else name: str(call.arguments[name])
        for name in AUDITED_ARGUMENTS
        if name in call.arguments
    }
    return audited(settings, reply, entry)
