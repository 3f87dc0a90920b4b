"""The one count of a prompt's size: an estimate, corrected by what the provider reported."""

from __future__ import annotations

from dataclasses import dataclass

from copilot_pipe.core.markup import shorten
from copilot_pipe.core.messages import Message, Prompt

IMAGE_TOKENS = 1_000
MESSAGE_TOKENS = 5
# The padding keeps a template's fixed cost from passing for a high rate in a tiny prompt.
STEADYING_TOKENS = 500


def text_tokens(text: str) -> int:
    """Four ASCII characters, or one Chinese character, make about a token."""
    extra_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return (2 * len(text) + 3 * extra_bytes) // 8


def message_tokens(message: Message) -> int:
    calls = sum(text_tokens(f"{c.name}{c.arguments}") + 4 * MESSAGE_TOKENS for c in message.calls)
    return text_tokens(message.text) + calls + IMAGE_TOKENS * len(message.images) + MESSAGE_TOKENS


def overhead_tokens(prompt: Prompt) -> int:
    """The system prompt and the tools, which no summary can shrink."""
    tools = sum(text_tokens(tool.text) + 2 * MESSAGE_TOKENS for tool in prompt.tools)
    return text_tokens(prompt.system) + tools


def prompt_tokens(prompt: Prompt) -> int:
    return overhead_tokens(prompt) + sum(map(message_tokens, prompt.messages))


def shorten_to_tokens(text: str, tokens: int) -> str:
    while (size := text_tokens(text)) > max(tokens, MESSAGE_TOKENS):
        text = shorten(text, len(text) * tokens // size * 19 // 20 - 8)
    return text


@dataclass(frozen=True)
class TokenScale:
    """One prompt's size by our estimate and by the provider's count."""

    estimated: int = 0
    reported: int = 0

    @property
    def rate(self) -> float:
        rate = (self.reported + STEADYING_TOKENS) / (self.estimated + STEADYING_TOKENS)
        return min(max(rate, 0.4), 4.0)

    def count(self, estimate: int) -> int:
        counted = round((estimate + STEADYING_TOKENS) * self.rate) - STEADYING_TOKENS
        return max(counted, estimate // 3)
