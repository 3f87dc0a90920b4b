"""The one place that joins the features: their commands, and what they add to a reply."""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import replace

from copilot_pipe.agent.prompt import base_prompt
from copilot_pipe.agent.runner import ToolRunner
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.chat.worker import Worker
from copilot_pipe.config.settings import Settings
from copilot_pipe.features.attachments.feature import attachments_feature
from copilot_pipe.features.choice.command import CHOICE_COMMANDS
from copilot_pipe.features.doctor.checks import DOCTOR_COMMANDS
from copilot_pipe.features.downloads.feature import downloads_feature
from copilot_pipe.features.files.feature import FILE_COMMANDS, files_feature, workspace_notes
from copilot_pipe.features.github.account import GitHubContext
from copilot_pipe.features.github.feature import github_feature
from copilot_pipe.features.github.login import GITHUB_COMMANDS, sign_ins_of
from copilot_pipe.features.host_tools.tools import HostToolContext, host_tools_feature
from copilot_pipe.features.jobs.command import JOB_COMMANDS
from copilot_pipe.features.jobs.endings import recover_jobs
from copilot_pipe.features.jobs.feature import with_jobs_feature
from copilot_pipe.features.planning.feature import PLANNING_COMMANDS, plan_mode, planning_feature
from copilot_pipe.features.projects.borrowing import project_context
from copilot_pipe.features.projects.feature import projects_feature
from copilot_pipe.features.publishing.feature import publishing_feature
from copilot_pipe.features.reports.feature import REPORT_COMMANDS
from copilot_pipe.features.sandbox.access import Sandboxes
from copilot_pipe.features.sandbox.feature import open_computer, sandbox_feature
from copilot_pipe.features.skills.feature import skills_feature
from copilot_pipe.features.skills.loading import SkillContext
from copilot_pipe.features.skills.shipped import SHIPPED_SKILLS
from copilot_pipe.features.summaries.commands import SUMMARY_COMMANDS
from copilot_pipe.features.summaries.recall import recall_feature
from copilot_pipe.features.team.feature import team_feature
from copilot_pipe.sdk.family import family_of_model
from copilot_pipe.sdk.transport import Transport

COMMANDS = (
    PLANNING_COMMANDS
    | REPORT_COMMANDS
    | DOCTOR_COMMANDS
    | SUMMARY_COMMANDS
    | FILE_COMMANDS
    | CHOICE_COMMANDS
    | GITHUB_COMMANDS
    | JOB_COMMANDS
)
COMMAND_SYNTAX = {name: command.pattern for name, command in COMMANDS.items()}


async def recover_features(worker: Worker, settings: Settings) -> None:
    """Finish what a dead worker has left."""
    await recover_jobs(worker, settings)


async def all_features(
    chat: OpenChat, worker: Worker, runner: ToolRunner, transport: Transport | None
) -> AsyncIterator[Contribution]:
    """Tools and notes keep this order. What most chats share comes first, for caches."""
    context, given, host = runner.context, chat.context, chat.context.host
    skills = SkillContext(**vars(context), skills=host.skills, http=given.http)
    projects = project_context(context, worker)
    if transport and context.settings.allows("ENABLE_AGENT_TOOLS"):
        sandboxes = worker.shared(Sandboxes)
        family = await family_of_model(transport.runtime, chat.route.model.id)
        computer = (
            None if context.is_on_terminal else await open_computer(context, given, sandboxes)
        )
        tools = [spec.name for spec in family.file_tools] if computer else []
        tools += ["bash"] if computer and computer.access != "none" else []
        yield base_prompt(context, "" if runner.toolset.is_brief else family.instructions, tools)
        if computer:
            shell = await sandbox_feature(context, computer, host.server, runner.toolset.is_brief)
            yield await with_jobs_feature(shell, chat, context, worker, computer.shell)
            yield files_feature(context, computer, projects.documents, transport, family.file_tools)
            yield downloads_feature(context, given, sandboxes)
        yield await planning_feature(context, host.chats)
        yield publishing_feature(projects, runner.toolset)
        yield await team_feature(chat, runner, transport)
        shipped = SHIPPED_SKILLS if "bash" in tools and not runner.toolset.is_brief else ()
        yield await skills_feature(replace(skills, shipped=shipped), has_tools=True)
        github = GitHubContext(**vars(context), http=given.http, sign_ins=sign_ins_of(given))
        yield await github_feature(github, computer, transport.runtime)
        yield await projects_feature(projects, worker.chats, has_tools=True)
        calls_tools = chat.route.profile.calls_tools
        yield await attachments_feature(projects, chat.messages, calls_tools=calls_tools)
        if not context.terminal:
            yield workspace_notes(context)
    else:
        yield await skills_feature(skills, has_tools=False)
        if transport:
            yield await projects_feature(projects, worker.chats, has_tools=False)
    recall = recall_feature(chat, runner.toolset)
    plan = plan_mode(context, is_asked_for=chat.is_planning)
    hosts = HostToolContext(**vars(context), files=host.files, chats=host.chats)
    yield host_tools_feature(hosts, runner, len(recall.tools) + len(plan.tools))
    yield recall
    yield plan
