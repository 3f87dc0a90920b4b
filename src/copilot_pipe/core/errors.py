"""What can go wrong. Code tells errors apart by their class, and words them only for a reader."""

from __future__ import annotations

import logging
from typing import Literal, Self

from copilot_pipe.core.languages.english import Phrase, Say
from copilot_pipe.core.text import Text

log = logging.getLogger(__name__)
Excess = Literal["tokens", "images", "bytes"]  # It is what a request has too many of.


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    status = 400  # This and the next are for API callers.
    retry_after: int | None = None
    summary = Say.menu_other  # The model menu has room for these few words only.
    subject = ""  # It is the valve or the source that is at fault, where one is.

    def __init__(self, key: Phrase, **values: object) -> None:
        self.text = Text(key, **values)
        self.labels: dict[str, str] = {}  # They are an OpenAI error's `type` and `code`.
        super().__init__(self.text.render())

    def with_status(self, status: int) -> Self:
        self.status = status
        return self


class SettingError(PipeError):
    """A valve holds something that cannot be used."""

    def __init__(self, key: Phrase, name: str, **values: object) -> None:
        super().__init__(key, name=name, **values)
        self.subject = name


class SourceError(PipeError):
    """A provider or GitHub gave no usable answer."""

    def __init__(self, key: Phrase, source: str, **values: object) -> None:
        super().__init__(key, source=source, **values)
        self.subject = source


class UnreachableError(SourceError):
    status, summary = 502, Say.menu_unreachable


class NoAnswerYetError(SourceError):
    summary = Say.menu_waiting


class KeyRefusedError(SourceError):
    summary = Say.menu_key


class TokenRefusedError(PipeError):
    status, summary = 401, Say.menu_token

    def __init__(self) -> None:
        super().__init__(Say.bad_token)


class NoSuchRouteError(SourceError):
    """The server answers, but not at this path or not with what belongs there."""

    summary = Say.menu_list


class StreamCutError(SourceError):
    status = 502


class StaleReasoningError(SourceError):
    """The provider no longer accepts reasoning that it gave earlier."""


class TooLongError(PipeError):
    """The request does not fit. `window` and `size` are in tokens, if the provider named them."""

    def __init__(
        self,
        detail: object,
        window: int | None = None,
        size: int | None = None,
        measure: Excess = "tokens",
    ) -> None:
        super().__init__(Say.too_long, detail=detail)
        self.detail, self.window, self.size, self.measure = detail, window, size, measure
        self.labels = {"type": "invalid_request_error", "code": "context_length_exceeded"}

    def with_advice(self, key: Phrase, **values: object) -> PipeError:
        advice = PipeError(key, detail=self.detail, **values)
        advice.labels = self.labels
        return advice


class UnsupportedParameterError(PipeError):
    """An API caller has sent something that would not reach the model, or not come back."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(Say.parameters_refused, names=", ".join(names))
        self.labels = {"type": "invalid_request_error", "code": "unsupported_parameter"}


class BudgetError(PipeError):
    """A budget has no room for the next request."""

    status = 402

    def __init__(self, cause: Text, resume: Text | None = None) -> None:
        super().__init__(Say.budget_pause, cause=cause, resume=resume or Text(Say.continue_word))
        self.cause = cause


class RequestLimitError(PipeError):
    """One message has caused as many requests as it may."""

    def __init__(self, limit: int) -> None:
        super().__init__(Say.too_many_requests, limit=limit)
        self.limit = limit


class RightEndedError(PipeError):
    """A right that the reply needs was taken away."""

    status = 403


class RuntimeCallError(PipeError):
    """The Copilot runtime is alive, but has refused a call or failed a turn."""

    status = 500

    def __init__(self, detail: str) -> None:
        super().__init__(Say.runtime_error, detail=detail)
        self.detail = detail


class RuntimeDiedError(PipeError):
    status = 500

    def __init__(self) -> None:
        super().__init__(Say.runtime_died)


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""
