"""The wire formats by name."""

from copilot_pipe.providers.sources import WireName
from copilot_pipe.providers.wires.anthropic import AnthropicWire
from copilot_pipe.providers.wires.base import Wire
from copilot_pipe.providers.wires.completions import CompletionsWire
from copilot_pipe.providers.wires.ollama import OllamaWire
from copilot_pipe.providers.wires.responses import ResponsesWire

WIRES: dict[WireName, type[Wire]] = {
    "completions": CompletionsWire,
    "responses": ResponsesWire,
    "anthropic": AnthropicWire,
    "ollama": OllamaWire,
}
