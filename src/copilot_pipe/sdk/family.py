"""What the runtime gives a family of models: its instructions for the agent, and its file tools.

The instructions are read from a request that the runtime makes in its customize mode, and that
reaches no model. They then are part of the prompt like any other text, on every provider.
"""

import contextlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from copilot_pipe.core.chat_format import read_system
from copilot_pipe.core.messages import Message, ToolSpec
from copilot_pipe.providers.profiles import bare_name
from copilot_pipe.sdk.agent_session import AgentSession
from copilot_pipe.sdk.events import MAIN_AGENT, ModelCall
from copilot_pipe.sdk.file_tools import file_tool_specs
from copilot_pipe.sdk.process import Runtime
from copilot_pipe.sdk.session_config import family_config

MAX_KNOWN_FAMILIES = 256
# These sections describe a terminal, the runtime's own folder, and a computer without a sandbox.
REMOVED_SECTIONS = ("preamble", "tone", "environment_context", "safety", "custom_instructions")
# The other sections mix working rules with the next blocks and words, which are false here.
FALSE_BLOCKS = (
    "system_notifications|session_context|version_information|model_information|tool_calling|"
    "code_search_tools|file_paths_for_edit_view_create"
)
FALSE_TEXT = re.compile(
    rf"<({FALSE_BLOCKS})>(?s:.*?)</\1>"
    r"|^.*(software engineering tasks|command-line interface|code intelligence|Lxxx:).*"
    r"|You have access to several tools\..*|; session artifacts[^.]*| \(e\.g\., test with [^)]*\)",
    re.M,
)
EMPTY_BLOCK = re.compile(r"<(\w+)>\s*</\1>")


@dataclass(frozen=True)
class Family:
    instructions: str
    file_tools: Sequence[ToolSpec]


async def runtimes_instructions(runtime: Runtime, model: str) -> str:
    sections = {name: {"action": "remove"} for name in REMOVED_SECTIONS}
    options = {"system_message": {"mode": "customize", "sections": sections}}
    session = AgentSession(runtime, family_config(model), None, "", options)
    with contextlib.closing(session):
        await session.send(Message("user", "Hello."))
        call = await session.receive(MAIN_AGENT)
    assert isinstance(call, ModelCall)  # The session has no tool.
    text = FALSE_TEXT.sub("", read_system(json.loads(call.request.body)["messages"]))
    return re.sub(r"\n\s*\n", "\n", EMPTY_BLOCK.sub("", text)).strip()


async def family_of_model(runtime: Runtime, model: str) -> Family:
    """The answer is kept for each runtime and model name."""
    if not (family := runtime.families.get(name := bare_name(model))):
        specs = await file_tool_specs(runtime, model)
        family = Family(await runtimes_instructions(runtime, model), specs)
        if len(runtime.families) >= MAX_KNOWN_FAMILIES:
            runtime.families.clear()
        runtime.families[name] = family
    return family
