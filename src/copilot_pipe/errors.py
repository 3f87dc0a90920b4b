"""Errors: what can go wrong, and whom it is told to."""

from __future__ import annotations

import logging

from .texts import Text

log = logging.getLogger(__name__)


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    def __init__(self, key: str, **values: object) -> None:
        self.text = Text(key, **values)
        super().__init__(self.text.render("en"))


class TooLongError(PipeError):
    """The chat does not fit. `window` is the model's size, where the provider named it."""

    def __init__(self, detail: object, window: int | None = None) -> None:
        super().__init__("too_long", detail=detail)
        self.detail = detail
        self.window = window


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""
