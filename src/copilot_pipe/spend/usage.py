"""What one reply cost, as the providers reported it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from yarl import URL

from copilot_pipe.core.json_values import Json, as_count
from copilot_pipe.spend.pricing import Charge

RequestKind = Literal["agent", "subagents", "compaction", "tasks"]
USAGE_FIELDS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")


@dataclass
class Usage:
    parts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_subagent: defaultdict[str, Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    last_input: int = 0
    last_output: int = 0
    premium: Json = field(default_factory=dict)

    @property
    def total(self) -> Counter[str]:
        return sum(self.parts.values(), Counter())

    def add(self, kind: RequestKind, charge: Charge) -> None:
        tokens = charge.tokens
        self.parts[kind].update(charge.counts())
        if kind == "agent" and tokens.input:
            self.last_input, self.last_output = tokens.input, tokens.output

    def add_premium(self, charged: float, quota_header: str) -> None:
        """Copilot's header reads `ent=300&rem=55.5`: the entitlement, and the percentage left."""
        self.premium["this_reply"] = self.premium.get("this_reply", 0) + charged
        quota = URL.build(query_string=quota_header).query
        if entitled := as_count(quota.get("ent")):
            left = round(entitled * float(quota.get("rem") or 0) / 100)
            self.premium.update(used=entitled - left, left=max(left, 0))

    def for_host(self, *, displayed: bool) -> Json:
        total = self.total
        usage = readable_counts(total)
        usage["total_tokens"] = total["input_tokens"] + total["output_tokens"]
        # The host reads these two as the chat's size; API clients read them as the bill.
        usage["prompt_tokens"] = self.last_input if displayed else total["input_tokens"]
        usage["completion_tokens"] = self.last_output if displayed else total["output_tokens"]
        for kind in ("compaction", "subagents"):
            if part := self.parts.get(kind):
                usage[kind] = readable_counts(part)
        if self.by_subagent:
            usage["team"] = {name: readable_counts(part) for name, part in self.by_subagent.items()}
        if self.premium:
            usage["premium_requests"] = self.premium
        return usage


def readable_counts(counts: Counter[str]) -> Json:
    fields: Json = {name: counts[name] for name in (*USAGE_FIELDS, "requests")}
    is_known = counts["priced"] == counts["requests"]
    fields["cost"] = counts["nano_usd"] / 1e9 if is_known else None
    if counts["nano_credits"]:
        fields["credits"] = counts["nano_credits"] / 1e9
    if not is_known or counts["cost_estimated"]:
        fields["cost_note"] = "An estimate" if is_known else "Unknown"
    if counts["tokens_estimated"]:
        fields["tokens_note"] = "Not reported by the provider, so an estimate"
    return fields


def added_usage(earlier: Json, later: Json) -> Json:
    """The usage of a reply that was continued."""
    whole = earlier | later
    for name in earlier.keys() & later.keys() - {
        "prompt_tokens",
        "completion_tokens",
        "used",
        "left",
    }:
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
