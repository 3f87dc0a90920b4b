"""The meter: every model request of a reply is admitted and counted here."""

from __future__ import annotations

from dataclasses import dataclass

from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.providers.wires.base import Tokens
from copilot_pipe.spend.usage import RequestKind, Usage


@dataclass
class Meter:
    usage: Usage
    max_requests: int  # 0: no limit
    may_summarise: bool

    def admit(self, kind: RequestKind) -> None:
        if kind == "compaction" and not self.may_summarise:
            raise PipeError(Say.no_summary)
        if 0 < self.max_requests <= self.usage.total["requests"]:
            raise PipeError(Say.too_many_requests, limit=self.max_requests)
        self.usage.parts[kind]["requests"] += 1

    def settle(self, kind: RequestKind, tokens: Tokens) -> None:
        """Count an admitted request, however it ended."""
        self.usage.add(kind, tokens)

    def stop_summaries(self) -> None:
        """After one has failed, no other is bought for this reply."""
        self.may_summarise = False
