"""Many tools behind one small tool, so that a chat pays for a definition only when it is used."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from copilot_pipe.agent.tool import AgentTool, Effect, typed_tool
from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, parse_json
from copilot_pipe.core.messages import ToolOutput, ToolSpec

OTHER_TOOL = "call_other_tool"


def as_json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class IndirectCall(BaseModel):
    tool: str = Field("", description="Omit it to list the tools")
    # The type is text, because some providers refuse an object whose properties are not declared.
    arguments: Annotated[str, BeforeValidator(as_json_text)] = Field(
        "", description="A JSON object. Omit it to read the tool's definition"
    )


def tool_signature(name: str, spec: ToolSpec) -> str:
    required = spec.parameters.get("required") or ()
    names = (n if n in required else f"{n}?" for n in spec.parameters.get("properties") or ())
    return f"{name}({', '.join(names)}): {' '.join(spec.description.split())[:120]}"


def on_demand_tool(
    name: str,
    description: str,
    load: Callable[[], Awaitable[Mapping[str, ToolSpec]]],
    run: Callable[[str, Json], Awaitable[ToolOutput]],
    effect: Effect,
) -> AgentTool:
    async def answer(given: IndirectCall) -> ToolOutput:
        specs, wanted = await load(), given.tool.strip()
        if not (spec := specs.get(wanted)):
            listed = "\n".join(map(tool_signature, specs, specs.values()))
            return ToolOutput(f"The tools are:\n{listed}", failed=bool(wanted))
        definition = f"{spec.description}\n{json.dumps(spec.parameters)}"
        if not given.arguments.strip():
            return ToolOutput(definition)
        if not isinstance(arguments := parse_json(given.arguments), dict):
            raise ToolError("arguments must be a JSON object.")
        # A model that guesses would lose an argument in silence.
        known, required = spec.parameters.get("properties"), spec.parameters.get("required") or ()
        is_closed = not spec.parameters.get("additionalProperties")
        if (known and is_closed and arguments.keys() - known.keys()) or set(
            required
        ) - arguments.keys():
            return ToolOutput(f"The arguments do not fit {wanted}:\n{definition}", failed=True)
        return await run(wanted, arguments)

    tool = typed_tool(name, description, IndirectCall, answer, effect=effect)
    return replace(tool, has_own_clock=True)
