"""Usage: what one reply cost, as the provider reported it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from .request import Json

USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read_tokens",
    "reasoning_tokens": "reasoning_tokens",
}


@dataclass
class Usage:
    # By kind of request: agent, subagents, compaction, tasks.
    parts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    last_input: int = 0
    last_output: int = 0
    overhead: int = 0  # tokens of the system prompt and tools, which no summary can shrink
    premium: Json = field(default_factory=dict)

    @property
    def total(self) -> Counter[str]:
        return sum(self.parts.values(), Counter())

    @property
    def chat_size(self) -> int:
        return self.last_input + self.last_output

    def add(self, kind: str, report: Any) -> None:
        counts = {name: getattr(report, key, 0) or 0 for name, key in USAGE_FIELDS.items()}
        self.parts[kind].update(counts)
        if kind == "agent":
            self.last_input, self.last_output = counts["input_tokens"], counts["output_tokens"]

    def add_premium(self, report: Json) -> None:
        """Copilot charges a model's multiplier for each request that a user started."""
        charged = (report.get("cost") or 0) if report.get("initiator") == "user" else 0
        self.premium["this_reply"] = self.premium.get("this_reply", 0) + charged
        quota = (report.get("quotaSnapshots") or {}).get("premium_interactions")
        if quota and not quota["isUnlimitedEntitlement"]:
            left = max(quota["entitlementRequests"] - quota["usedRequests"], 0)
            self.premium.update(used=quota["usedRequests"], left=left)

    def for_host(self, *, displayed: bool) -> Json:
        total = self.total
        usage: Json = {name: total[name] for name in (*USAGE_FIELDS, "requests")}
        usage["total_tokens"] = total["input_tokens"] + total["output_tokens"]
        # The host reads these two as the chat's size; API clients read them as the bill.
        usage["prompt_tokens"] = self.last_input if displayed else total["input_tokens"]
        usage["completion_tokens"] = self.last_output if displayed else total["output_tokens"]
        for kind in ("compaction", "subagents"):
            if part := self.parts.get(kind):
                usage[kind] = dict(part)
        if self.premium:
            usage["premium_requests"] = self.premium
        return usage
