"""Agent tool: a tool that the pipe runs for the model."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .request import Json
from .session_config import ToolSpec

STRING = {"type": "string"}
BOOLEAN = {"type": "boolean"}


@dataclass(frozen=True)
class ToolOutput:
    text: str
    images: tuple[str, ...] = ()


@dataclass(frozen=True)
class AgentTool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[ToolOutput]]
    needs_approval: bool = True  # when the chat is in the host's "ask" mode


def object_schema(*required: str, **properties: object) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def choice_schema(*choices: str) -> Json:
    return {**STRING, "enum": list(choices)}
