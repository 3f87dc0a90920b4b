"""The one interface through which a feature adds to a reply, and the sum of what all have added."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from copilot_pipe.agent.on_demand import OTHER_TOOL
from copilot_pipe.agent.tool import AgentTool, free_name
from copilot_pipe.core.messages import Call, ToolSpec
from copilot_pipe.providers.attempt import Listener
from copilot_pipe.sdk.session_config import Subagent


class FileHook(Protocol):
    """A feature that keeps files elsewhere, and puts them on the agent's computer when needed."""

    async def fetch(self, mention: str) -> None:
        """Runs before files are used. Their paths occur in `mention`."""

    async def notes(self) -> str:
        """Runs afterwards. The model reads the text at the end of the call's result."""


class AnswerRewriter(Listener, Protocol):
    """Stands between one answer of the model and the screen."""

    async def finish(self, written: str) -> str:
        """Give the answer as the chat has it."""

    async def aclose(self) -> None: ...


@dataclass(frozen=True, repr=False)
class Contribution:
    tools: Sequence[AgentTool] = ()
    facts: str = ""  # Facts open the system prompt, and sub-agents get them too.
    notes: Sequence[str] = ()  # Notes follow them, for the chat's own agent alone.
    instructions: str = ""  # Instructions follow the notes, and sub-agents get them too.
    subagents: Sequence[Subagent] = ()
    clean_up: Callable[[], Awaitable[None]] | None = None  # Runs however the reply ends.
    edit_hosts_prompt: Callable[[str], Awaitable[str]] | None = None
    file_hook: FileHook | None = None
    new_rewriter: Callable[[], AnswerRewriter] | None = None


@dataclass(repr=False)
class Toolset:
    tools: dict[str, AgentTool] = field(default_factory=dict)
    parts: list[Contribution] = field(default_factory=list)
    is_brief: bool = False  # The window has no room for the tools' details.

    def add(self, part: Contribution) -> None:
        self.parts.append(part)
        for tool in part.tools:
            name = free_name(tool.spec.name, self.tools.keys())
            details = "" if self.is_brief else tool.details
            description = f"{tool.spec.description} {details}" if details else tool.spec.description
            spec = replace(tool.spec, name=name, description=description)
            self.tools[name] = replace(tool, spec=spec)

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self.tools.values() if tool.is_offered()]

    @property
    def has_file_tools(self) -> bool:
        return "view" in self.tools and self.tools["view"].uses_computer

    @property
    def file_hooks(self) -> list[FileHook]:
        return [part.file_hook for part in self.parts if part.file_hook]

    @property
    def subagents(self) -> dict[str, Subagent]:
        members = (member for part in self.parts for member in part.subagents)
        return {one.name: replace(one, prompt=self._instructed([one.prompt])) for one in members}

    def uses_computer(self, call: Call) -> bool:
        return call.name in self.tools and self.tools[call.name].uses_computer

    def may_change(self, call: Call) -> bool:
        tool = self.tools.get(call.name)
        return call.name == OTHER_TOOL or bool(tool and tool.effect == "changes")

    async def fetch(self, mention: str) -> None:
        for hook in self.file_hooks:
            await hook.fetch(mention)

    def new_rewriter(self) -> AnswerRewriter | None:
        return next((part.new_rewriter() for part in self.parts if part.new_rewriter), None)

    async def system_prompt(self, hosts_prompt: str) -> str:
        for edit in filter(None, (part.edit_hosts_prompt for part in self.parts)):
            hosts_prompt = await edit(hosts_prompt)
        return self._instructed([note for part in self.parts for note in part.notes], hosts_prompt)

    def _instructed(self, notes: list[str], last: str = "") -> str:
        facts, instructions = ([p.facts for p in self.parts], [p.instructions for p in self.parts])
        return "\n\n".join(filter(None, [*facts, *notes, *instructions, last]))
