"""What can go wrong, and whom it is told to."""

from __future__ import annotations

import logging
from typing import Self

from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text

log = logging.getLogger(__name__)


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    def __init__(self, key: Say, **values: object) -> None:
        self.text = Text(key, **values)
        # For API callers. The labels are an OpenAI error's `type` and `code`.
        self.status = 400
        self.labels: dict[str, str] = {}
        self.retry_after: int | None = None
        super().__init__(self.text.render())

    def with_status(self, status: int) -> Self:
        self.status = status
        return self


class TooLongError(PipeError):
    """The chat does not fit. `window` and `size` are in tokens, where the provider named them."""

    def __init__(self, detail: object, window: int | None = None, size: int | None = None) -> None:
        super().__init__(Say.too_long, detail=detail)
        self.detail = detail
        self.window = window
        self.size = size
        self.labels = {"type": "invalid_request_error", "code": "context_length_exceeded"}

    def with_advice(self, key: Say, **values: object) -> PipeError:
        advice = PipeError(key, detail=self.detail, **values)
        advice.labels = self.labels
        return advice


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""
