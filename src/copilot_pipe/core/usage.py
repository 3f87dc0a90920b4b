"""What requests used and cost: one request's charge, sums of them, and one reply's usage."""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

from copilot_pipe.core.json_values import Json

RequestKind = Literal["agent", "subagents", "compaction", "tasks"]
USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
NANO = 10**9
HIGHEST_CHARGE = 1e6  # The cap keeps an absurd report from overflowing the ledger's columns.


@dataclass
class Tokens:
    """One request's usage. `input` includes what was read from the cache or written to it."""

    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0
    cache_written: int = 0


@dataclass(frozen=True)
class Totals:
    """Sums over requests, in whole numbers so that they add up exactly. The names are stored."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    nano_usd: int = 0
    nano_credits: int = 0
    priced: int = 0  # Three fields from here count requests.
    tokens_estimated: int = 0
    cost_estimated: int = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(*map(operator.add, vars(self).values(), vars(other).values()))

    def __sub__(self, other: Totals) -> Totals:
        return Totals(*map(operator.sub, vars(self).values(), vars(other).values()))

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usd(self) -> float:
        return self.nano_usd / NANO

    @property
    def credits(self) -> float:
        return self.nano_credits / NANO

    @property
    def unpriced(self) -> int:
        return self.requests - self.priced

    @property
    def is_cost_unknown(self) -> bool:
        """A refused request is known to be free, which says nothing of those beside it."""
        return self.unpriced > 0 and not self.nano_usd

    def for_host(self) -> Json:
        shown: Json = {name: getattr(self, name) for name in (*USAGE_FIELDS, "requests")}
        shown["cost"] = None if self.unpriced else self.usd
        if self.credits:
            shown["credits"] = self.credits
        if self.unpriced or self.cost_estimated:
            shown["cost_note"] = "Unknown" if self.unpriced else "An estimate"
        if self.tokens_estimated:
            shown["tokens_note"] = "Not reported by the provider, so an estimate"
        return shown


TOTALS_FIELDS = tuple(column.name for column in dataclasses.fields(Totals))


@dataclass(frozen=True)
class Charge:
    """One request's tokens and cost. None is unknown, which is never the same as zero."""

    tokens: Tokens
    usd: float | None = 0
    credits: float | None = None
    tokens_estimated: bool = False
    cost_estimated: bool = False

    @property
    def totals(self) -> Totals:
        return Totals(
            requests=1,
            input_tokens=self.tokens.input,
            output_tokens=self.tokens.output,
            cached_tokens=self.tokens.cached,
            reasoning_tokens=self.tokens.reasoning,
            nano_usd=round(min(self.usd or 0, HIGHEST_CHARGE) * NANO),
            nano_credits=round(min(self.credits or 0, HIGHEST_CHARGE) * NANO),
            priced=int(self.usd is not None),
            tokens_estimated=int(self.tokens_estimated),
            cost_estimated=int(self.cost_estimated),
        )


@dataclass
class PremiumRequests:
    """On a Copilot plan that counts requests. `used` and `left` are the account's."""

    this_reply: float = 0
    used: int | None = None
    left: int | None = None


@dataclass
class Usage:
    """One reply's, or one chat's."""

    parts: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    by_subagent: defaultdict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    last_input: int = 0
    last_output: int = 0
    premium: PremiumRequests | None = None
    earlier: Json = field(default_factory=dict)  # The reply had shown this before Continue.

    @property
    def total(self) -> Totals:
        return sum(self.parts.values(), Totals())

    def add(self, kind: RequestKind, charge: Charge, subagent: str = "") -> None:
        self.parts[kind] += charge.totals
        if subagent:
            self.by_subagent[subagent] += charge.totals
        if kind == "agent" and charge.tokens.input:
            self.last_input, self.last_output = charge.tokens.input, charge.tokens.output

    def for_host(self, *, displayed: bool) -> Json:
        total = self.total
        usage = total.for_host() | {"total_tokens": total.tokens}
        # The host reads these two as the chat's size; API clients read them as the bill.
        usage["prompt_tokens"] = self.last_input if displayed else total.input_tokens
        usage["completion_tokens"] = self.last_output if displayed else total.output_tokens
        for kind in ("compaction", "subagents"):
            if kind in self.parts:
                usage[kind] = self.parts[kind].for_host()
        if self.by_subagent:
            usage["team"] = {name: part.for_host() for name, part in self.by_subagent.items()}
        if self.premium:
            premium = vars(self.premium).items()
            usage["premium_requests"] = {name: n for name, n in premium if n is not None}
        return added_usage(self.earlier, usage)


def added_usage(earlier: Json, later: Json) -> Json:
    """The usage of a reply that was continued, in the host's form."""
    whole, not_sums = earlier | later, {"prompt_tokens", "completion_tokens", "used", "left"}
    for name in earlier.keys() & later.keys() - not_sums:
        values = (earlier[name], later[name])
        if all(isinstance(value, dict) for value in values):
            whole[name] = added_usage(*values)
        elif all(isinstance(value, int | float) for value in values):
            whole[name] = round(sum(values), 9)
        elif None in values:
            whole[name] = None
    if whole.get("cost", 0) is None:
        whole["cost_note"] = "Unknown"
    return whole
