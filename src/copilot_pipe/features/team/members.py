"""An agent team: workspace models as named sub-agents. Each lends only its system prompt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from copilot_pipe.agent.tool import free_name
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.config.parsing import read_list, read_value, tidy
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.team.subagents import HELPER
from copilot_pipe.sdk.session_config import Subagent


@dataclass(frozen=True)
class Team:
    members: Sequence[Subagent] = ()
    leaders_prompt: str = ""


async def load_team(chat: OpenChat) -> Team:
    """Load the user's team if they name one, and otherwise the admin's."""
    settings, models_in_host = chat.context.settings, chat.context.host.models
    is_users = tidy(settings.user.AGENT_TEAM_TAG + settings.user.AGENT_TEAM_MODEL_IDS)
    valves = settings.user if is_users else settings.admin
    tag = read_value(valves.AGENT_TEAM_TAG).casefold()
    ids = read_list(valves.AGENT_TEAM_MODEL_IDS.casefold())
    if not (tag or ids):
        return Team()
    models = await models_in_host.usable_presets(
        chat.context.request, lambda m: tag in m.tags if tag else m.id.casefold() in ids
    )
    models.sort(key=lambda model: (0 if tag else ids.index(model.id.casefold()), model.id))
    if chat.route.is_at_users_address:
        models = [m for m in models if not m.is_hidden]  # The user's server would see the prompt.
    if len(models) < (1 if tag else len(ids)):
        await chat.say_once(Text(Say.team_incomplete, count=len(models)))
    if not models:
        return Team()
    wanted = tidy(settings.user.AGENT_TEAM_LEADER or valves.AGENT_TEAM_LEADER).casefold()
    named = [model for model in models if wanted in (model.id.casefold(), model.name.casefold())]
    leader = (named or models)[0]
    if wanted and not named:
        await chat.say_once(Text(Say.no_such_leader, name=leader.name))
    members: dict[str, Subagent] = {}
    for model in models:
        name = free_name(model.id if model.id.isascii() else "member", {HELPER.name, *members})
        description = " ".join(f"{model.name}. {model.description}".split())[:300]
        members[name] = Subagent(name, description, model.prompt or HELPER.prompt, model.name)
    lead = (
        f"You lead a team as {leader.name}. Use task to give its members the work that suits them."
    )
    return Team(list(members.values()), f"{lead}\n{leader.prompt}")
