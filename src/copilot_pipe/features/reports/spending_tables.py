"""Showing what was spent."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.core.usage import USAGE_FIELDS, Totals
from copilot_pipe.openwebui.reply import Reply
from copilot_pipe.spend.pricing import cost_text

MOST_TABLE_ROWS = 50
SPENT_LABELS = {
    "agent": Say.spent_agent,
    "subagents": Say.spent_subagents,
    "compaction": Say.spent_compaction,
    "tasks": Say.spent_tasks,
}


def cell(name: str) -> str:
    """Format a name so that it stays text in a Markdown table."""
    return code_span(name[:100]).replace("|", r"\|")


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """Namesakes are told apart by the start of their id."""
    counts = Counter(names.values())
    return {key: f"{name} ({key[:8]})" if counts[name] > 1 else name for key, name in names.items()}


def shown_cost(reply: Reply, totals: Totals) -> str:
    """Escape the dollar signs, because the page reads text between two of them as a formula."""
    return reply.render(cost_text(totals)).replace("$", r"\$")


def spending_table(
    reply: Reply, subject: Text, rows: Sequence[tuple[str, Totals]], *, with_note: bool = True
) -> str:
    total = sum((totals for _, totals in rows), Totals())
    shown = list(rows[:MOST_TABLE_ROWS])
    if rest := rows[MOST_TABLE_ROWS:]:
        others = reply.render(Text(Say.spent_others, count=len(rest)))
        shown.append((others, sum((totals for _, totals in rest), Totals())))
    lines = [reply.render(Text(Say.spending_head, subject=subject))]
    for label, totals in (*shown, (reply.render(Text(Say.spent_total)), total)):
        tokens = " | ".join(f"{getattr(totals, name):,}" for name in USAGE_FIELDS)
        # A phone shows only the first columns, so the cost comes before the tokens.
        lines.append(f"| {label} | {totals.requests:,} | {shown_cost(reply, totals)} | {tokens} |")
    if with_note and total.tokens_estimated:
        lines += ["", reply.render(Text(Say.tokens_estimated, count=total.tokens_estimated))]
    return "\n\n" + "\n".join(lines) + "\n\n"
