"""Stored summaries. Each chat holds its own copy, so a summary goes with the last that uses it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from copilot_pipe.compaction.plan import Summary
from copilot_pipe.core.branch import Branch
from copilot_pipe.core.chat_store import ChatStore
from copilot_pipe.core.disk import read_record


class SummaryRecord(BaseModel):
    text: str = Field(min_length=1)
    focus: str = ""
    moment: str = ""  # See `SummaryMarks.markers`.


def save_summary(store: ChatStore, summary: Summary) -> None:
    record = SummaryRecord(text=summary.text, focus=summary.focus, moment=summary.marker)
    store.write(f"summary-{summary.digest}", record)


def stored_summaries(history: Branch, paths: Iterable[Path]) -> Iterator[Summary]:
    """List the summaries that stand for a prefix of this branch, the longest first."""
    places = {f"summary-{digest}.json": covers for covers, digest in enumerate(history.digests)}
    for path in sorted((p for p in paths if p.name in places), key=lambda p: -places[p.name]):
        if record := read_record(path, SummaryRecord):
            covers = places[path.name]
            digest = history.digests[covers]
            yield Summary(covers, digest, record.text, focus=record.focus, marker=record.moment)


def own_summaries(store: ChatStore, history: Branch) -> Iterator[Summary]:
    return stored_summaries(history, store.folder.glob("summary-*.json"))


def summary_in_use(store: ChatStore, history: Branch, markers: Collection[str]) -> Summary | None:
    """A chat that begins with a history is a fork, and takes over the summary that it shows."""
    # After `/summary drop` the blank marker is gone, and only a summary taken since then counts.
    shown = (s for s in own_summaries(store, history) if "" in markers or s.marker in markers)
    own = next(shown, None)
    if own or not store.is_new or len(history.messages) < 2 or store.names("summary-"):
        return own
    others = stored_summaries(history, store.siblings("summary-"))
    if inherited := next((summary for summary in others if summary.marker in markers), None):
        save_summary(store, inherited)
    return inherited


def paid_summary(
    store: ChatStore, history: Branch, after: int, end: int, focus: str
) -> Summary | None:
    """The longest that this user has bought, in any chat, which ends between those places.

    It must have been told to keep the same `focus`: this is how a user replaces a poor summary.
    Without one, any of the chat's own will do too.
    """
    own = list(own_summaries(store, history))
    found = stored_summaries(history, store.siblings("summary-"))
    fitting = (s for s in found if s.focus == focus or (not focus and s in own))
    return next((s for s in fitting if after < s.covers <= end), None)
