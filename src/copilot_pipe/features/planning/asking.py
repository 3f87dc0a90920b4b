"""Tools that turn to the user: a question, and a plan to approve."""

from __future__ import annotations

from dataclasses import replace

from pydantic import BaseModel, Field

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.questions import wholly_visible
from copilot_pipe.agent.tool import AgentTool, typed_tool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import PLAN_APPROVED, PLAN_TOOL, ToolOutput
from copilot_pipe.core.text import Text
from copilot_pipe.openwebui.dialogs import NoAnswer

PLANNING_PROMPT = (
    "Plan first. Read and ask what you need, then call propose_plan. Until the user approves it, "
    "no tool can change anything."
)


class Question(BaseModel, coerce_numbers_to_str=True):
    question: str
    choices: list[str] = Field([], description="The first is shown as your recommendation")


class Plan(BaseModel):
    plan: str = Field(description="The steps, in Markdown")


def ask_user_tool(context: ToolContext) -> AgentTool:
    async def ask(given: Question) -> ToolOutput:
        answer = await context.approvals.dialogs.ask(context.reply, given.question, given.choices)
        return ToolOutput(
            f"User {'selected' if answer in given.choices else 'responded'}: {answer}"
        )

    tool = typed_tool(
        "ask_user", "Ask the user one question, and wait.", Question, ask, effect="none"
    )
    return replace(tool, has_own_clock=True)


def plan_tool(context: ToolContext) -> AgentTool:
    approvals, reply = context.approvals, context.reply

    async def propose(given: Plan) -> ToolOutput:
        if not context.request.has_browser:
            raise ToolError("Nobody can approve a plan here. Give it as your answer.")
        if not await approvals.confirm(Text(Say.confirm_plan), wholly_visible(given.plan)):
            raise ToolError(f"The user did not approve the plan. {await wanted_change()}")
        approvals.is_planning = False
        return ToolOutput(PLAN_APPROVED)

    async def wanted_change() -> str:
        try:
            change = await approvals.dialogs.ask(reply, reply.render(Text(Say.what_to_change)), [])
        except NoAnswer:
            approvals.awaits_user = True
            return "They have not said why."
        return f"Propose a revised one. They say: {change}"

    tool = typed_tool(PLAN_TOOL, "Ask the user to approve your plan.", Plan, propose, effect="none")
    return replace(tool, has_own_clock=True)
