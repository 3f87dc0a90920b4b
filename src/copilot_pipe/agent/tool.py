"""A tool that the pipe runs for the model."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ValidationError

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.messages import ToolOutput, ToolSpec
from copilot_pipe.core.text import Text

# "reads" is asked about only in the host's "ask" mode, and is allowed while planning.
Effect = Literal["none", "reads", "changes"]
Arguments = TypeVar("Arguments", bound=BaseModel)
ToolFunction = Callable[[Arguments], Awaitable[ToolOutput]]


@dataclass(frozen=True)
class AgentTool:
    spec: ToolSpec
    run: Callable[[Json], Awaitable[ToolOutput]]
    effect: Effect = "changes"
    always_asks: bool = False
    question: Callable[[Json], tuple[Text, str]] | None = (
        None  # The result is a title and Markdown.
    )
    has_own_clock: bool = False  # The runner does not apply TOOL_TIMEOUT to it.
    uses_computer: bool = False  # Its calls work on the files of the workspace or the terminal.
    details: str = ""  # The description goes on with what a model would else learn by failing.
    is_offered: Callable[[], bool] = lambda: True

    def unlisted(self) -> Self:
        """The tool still runs, but no request pays for its definition."""
        return replace(self, is_offered=lambda: False)


def checked_arguments(arguments: type[Arguments], given: Json) -> Arguments:
    try:
        return arguments.model_validate({k: v for k, v in given.items() if v is not None})
    except ValidationError as error:
        findings = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise ToolError("; ".join(findings)) from None


def typed_tool(
    name: str,
    description: str,
    arguments: type[Arguments],
    run: ToolFunction[Arguments],
    *,
    effect: Effect = "changes",
    uses_computer: bool = False,
    details: str = "",
) -> AgentTool:
    """Make a tool whose schema and checks both come from the model of its arguments."""

    async def checked(given: Json) -> ToolOutput:
        return await run(checked_arguments(arguments, given))

    spec = ToolSpec(name, description, plain_schema(arguments))
    return AgentTool(spec, checked, effect, uses_computer=uses_computer, details=details)


@cache
def plain_schema(arguments: type[BaseModel]) -> Json:
    """Drop the schema's titles, defaults and references, which cost tokens and can be refused."""
    whole = arguments.model_json_schema()

    def plain(schema: Json) -> Json:
        schema = whole["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        kept = {key: schema[key] for key in ("type", "enum", "description") if key in schema}
        if "properties" in schema:
            kept["properties"] = {name: plain(part) for name, part in schema["properties"].items()}
            kept["required"] = schema.get("required", [])
        if "items" in schema:
            kept["items"] = plain(schema["items"])
        return kept | ({"anyOf": list(map(plain, schema["anyOf"]))} if "anyOf" in schema else {})

    return plain(whole)


def folded(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(folded)


def free_name(name: str, taken: Collection[str]) -> str:
    """Give a name that every provider accepts and no other tool has."""
    base = candidate = re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "tool"
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{base[:58]}_{number}"
    return candidate
