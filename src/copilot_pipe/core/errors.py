"""What can go wrong. Code tells errors apart by their class, and words them only for a reader.

PipeError                   the user reads it
    RequestError            the request cannot be read, or a command cannot be done
        UnsupportedParameterError
    SettingError            a valve or a parameter cannot be used
    NoModelError            no model can be found for the request
    AccessError             the user may not do this
        RightEndedError
    SignInError
        TokenRefusedError, SignInNeededError
    SpendError              the payer does not allow the cost
        BudgetError, RequestLimitError, LoopError
    TooLongError
    SummaryError
    SourceError             a provider or GitHub failed; `Refusal.error` maps their answers
        UnreachableError, NoAnswerYetError, KeyRefusedError, NoSuchRouteError, BrokenStreamError,
        StaleReasoningError, PolicyError
    ServerError             this server or its installation failed
        RuntimeCallError, RuntimeDiedError
ToolError                   the model reads it
"""

from __future__ import annotations

import logging
from typing import Literal, Self

from copilot_pipe.core.languages.english import Phrase, Say
from copilot_pipe.core.text import Text

log = logging.getLogger(__name__)
Excess = Literal["tokens", "images", "bytes"]  # A request can have too many of these.


class PipeError(Exception):
    """A failure that the user reads, in their language."""

    status = 400  # API callers get the status and the wait.
    retry_after: int | None = None
    summary = Say.menu_other  # The model menu has room for these few words only.
    subject = ""  # The valve or the source that is at fault, where one is.

    def __init__(self, key: Phrase, **values: object) -> None:
        self.text = Text(key, **values)
        self.labels: dict[str, str] = {}  # An OpenAI error's `type` and `code`.
        super().__init__(self.text.render())

    def with_status(self, status: int) -> Self:
        self.status = status
        return self


class RequestError(PipeError): ...


class NoModelError(PipeError): ...


class SignInError(PipeError): ...


class SpendError(PipeError): ...


class SummaryError(PipeError): ...


class AccessError(PipeError):
    status = 403


class ServerError(PipeError):
    status = 500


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


class TokenRefusedError(SignInError):
    status, summary = 401, Say.menu_token

    def __init__(self) -> None:
        super().__init__(Say.bad_token)


class SignInNeededError(SignInError):
    """Signing in would let the message through."""

    status = 401


class PolicyError(SourceError):
    """GitHub knows the account, and does not allow it this."""


class NoSuchRouteError(SourceError):
    """The server answers, but not at this path or not with what belongs there."""

    summary = Say.menu_list


class BrokenStreamError(SourceError):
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


class UnsupportedParameterError(RequestError):
    """An API caller has sent something that would not reach the model, or not come back."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(Say.parameters_refused, names=", ".join(names))
        self.labels = {"type": "invalid_request_error", "code": "unsupported_parameter"}


class BudgetError(SpendError):
    """A budget has no room for the next request."""

    status = 402

    def __init__(self, cause: Text, resume: Text | None = None) -> None:
        super().__init__(Say.budget_pause, cause=cause, resume=resume or Text(Say.continue_word))
        self.cause = cause


class RequestLimitError(SpendError):
    """One message has caused as many requests as it may."""

    def __init__(self, limit: int) -> None:
        super().__init__(Say.too_many_requests, limit=limit)
        self.limit = limit


class LoopError(SpendError):
    """The model repeats itself."""


class RightEndedError(AccessError):
    """A right that the reply needs was taken away."""


class RuntimeCallError(ServerError):
    """The Copilot runtime is alive, but has refused a call or failed a turn."""

    def __init__(self, detail: str) -> None:
        super().__init__(Say.runtime_error, detail=detail)
        self.detail = detail


class RuntimeDiedError(ServerError):
    def __init__(self) -> None:
        super().__init__(Say.runtime_died)


class ToolError(Exception):
    """A failure that the model reads, as the result of its tool call."""
