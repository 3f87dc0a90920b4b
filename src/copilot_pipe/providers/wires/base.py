"""What all wire formats share: building the body of a request."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from copilot_pipe.core.images import image_details
from copilot_pipe.core.json_values import Json, as_object, as_text, dump_json
from copilot_pipe.core.messages import Prompt, ToolSpec
from copilot_pipe.providers.losses import lost_parameters
from copilot_pipe.providers.parameters import OUTPUT_PARAMETERS, asked_output_limit
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.shaping import named_in_words, shape_prompt
from copilot_pipe.providers.wires.reader import StreamReader, without_blanks


class Wire(ABC):
    """One request."""

    path: ClassVar[str]  # The path is below the root of the API.
    reader: ClassVar[type[StreamReader]]
    headers: ClassVar[dict[str, str]] = {}
    results_hold_images: ClassVar[bool] = True
    takes_detail: ClassVar[bool] = False  # An image can be asked for in low detail.
    takes_names: ClassVar[bool] = False

    def __init__(self, route: Route) -> None:
        self.route, self.profile = route, route.profile
        self.left_out: list[str] = []  # These parameters were asked for and could not be sent.

    def request(self, prompt: Prompt) -> bytes:
        self.profile = self.route.profile.for_parameters(prompt.parameters)
        route = replace(self.route, profile=self.profile)
        shaped = shape_prompt(prompt, route, results_hold_images=self.results_hold_images)
        if not self.takes_names:
            shaped = replace(shaped, messages=list(map(named_in_words, shaped.messages)))
        body = {"model": self.route.model.id, "stream": self.profile.streams}
        body = self.accepted(body | self.build(shaped))
        self.left_out = lost_parameters(prompt, shaped, body)
        if not self.takes_detail and "low" in image_details(shaped.messages):
            self.left_out.append("detail")
        return dump_json(body)

    @abstractmethod
    def build(self, prompt: Prompt) -> Json:
        """The request's body, less its model."""

    def accepted(self, fields: Json) -> Json:
        """The fields less those that are empty or that this endpoint has refused."""
        refused = self.profile.refused_fields
        return without_blanks({k: v for k, v in fields.items() if k not in refused})

    def output_limit(self, parameters: Json) -> int | None:
        """Take the asked limit out of the parameters, and give it within what the model allows."""
        asked = asked_output_limit(parameters)
        for name in OUTPUT_PARAMETERS:
            parameters.pop(name, None)
        return min(asked, self.profile.output_limit or asked) or None


def described(tool: ToolSpec) -> str:
    """A tool's description, for a format in which bare text must come as an argument."""
    if tool.grammar is None:
        return tool.description
    return f'{tool.name}: put text of this grammar in "input".\n{tool.grammar.get("definition")}'


def function_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": described(tool), "parameters": tool.parameters}
    return {"type": "function", "function": function | ({"strict": True} if tool.strict else {})}


def chosen_tool(parameters: Json) -> str:
    """The name of the one tool that `tool_choice` demands, if it does."""
    return as_text(as_object(as_object(parameters.get("tool_choice")).get("function")).get("name"))
