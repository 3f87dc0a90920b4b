"""The file tools of a reply, the notes on its workspace, and the commands that show files."""

from __future__ import annotations

import json
from collections.abc import Sequence

from copilot_pipe.agent.context import ToolContext
from copilot_pipe.agent.toolset import Contribution
from copilot_pipe.chat.command import Command
from copilot_pipe.core.branch import UNANSWERED_MARK
from copilot_pipe.core.messages import Message, ToolSpec
from copilot_pipe.features.documents.program import DocumentProgram
from copilot_pipe.features.files.diff import diff_command
from copilot_pipe.features.files.file_tools import CHANGING_TOOLS, FileTools
from copilot_pipe.features.files.listing import files_command
from copilot_pipe.features.sandbox.feature import Computer
from copilot_pipe.sdk.transport import Transport
from copilot_pipe.workspace.agents_file import INSTRUCTIONS_FILE
from copilot_pipe.workspace.versions import ORIGIN

WORKSPACE_CALLS = {*CHANGING_TOOLS, "bash", "move", "clone_repository", "download"}
FILE_COMMANDS = {
    "files": Command(r"[^\n]{0,300}", files_command),
    "diff": Command(r"[^\n]{0,300}", diff_command),
}


def files_feature(
    context: ToolContext,
    computer: Computer,
    documents: DocumentProgram,
    transport: Transport,
    specs: Sequence[ToolSpec],
) -> Contribution:
    files = FileTools(context, computer, documents, transport)
    return Contribution(files.tools(specs), clean_up=files.runtime.aclose)


def has_made_files(messages: Sequence[Message]) -> bool:
    run = {m.call_id for m in messages if m.role == "tool" and not m.failed}
    return any(c.name in WORKSPACE_CALLS and c.id in run for m in messages for c in m.calls)


def workspace_notes(context: ToolContext) -> Contribution:
    workspace, version, note = context.workspace, context.workspace.version, ""
    if workspace.is_outdated:
        note = "The latest files of this branch were removed to make room. Check what is left."
    elif workspace.key.startswith(UNANSWERED_MARK) and (changes := version.outline):
        note = f"An interrupted reply left these changes: {json.dumps(changes, ensure_ascii=False)}"
    elif workspace.key == ORIGIN and not version.tree and has_made_files(context.messages):
        note = (
            "This chat was copied without its files: what earlier messages "
            "made is not in the workspace."
        )
    told = (
        version.instructions
        and f"The workspace's {INSTRUCTIONS_FILE} says:\n{version.instructions}"
    )
    return Contribution(notes=[note], instructions=told)
