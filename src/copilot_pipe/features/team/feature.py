"""What a team adds to a reply: the tool that delegates, its members, and what they cost."""

from __future__ import annotations

from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.features.team.members import load_team
from copilot_pipe.features.team.subagents import HELPER, task_tool
from copilot_pipe.sdk.transport import Transport
from copilot_pipe.spend.pricing import cost_text


async def team_feature(chat: OpenChat, runner: ToolRunner, transport: Transport) -> Contribution:
    async def report_costs() -> None:
        for name, spent in chat.context.usage.by_subagent.items():
            if name != HELPER.display_name:
                text = Text(
                    Say.subagent_cost, name=name, count=spent.requests, cost=cost_text(spent)
                )
                chat.context.reply.notice(text)

    team = await load_team(chat)
    members = (HELPER, *team.members)
    tool = task_tool(chat, runner, transport, members)
    return Contribution(
        [tool], notes=[team.leaders_prompt], subagents=members, clean_up=report_costs
    )
