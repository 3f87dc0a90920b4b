"""The order of an answer's thoughts, texts and calls. Providers demand it back as it was."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from copilot_pipe.core.json_values import Json, well_formed
from copilot_pipe.core.messages import Message
from copilot_pipe.providers.shaping import trace_data

USUAL_ORDER = ("thought", "text", "call")


@dataclass
class AnswerPart:
    kind: str  # USUAL_ORDER lists the kinds.
    pieces: list[str] = field(default_factory=list)
    phase: str = ""  # OpenAI tells commentary from the final answer by it.


def order_trace(parts: Iterable[AnswerPart]) -> Json:
    """The usual answer needs no trace, since a message describes it."""
    kept = [part for part in parts if part.kind != "text" or "".join(part.pieces).strip()]
    order = [part.kind for part in kept]
    texts = [(well_formed("".join(p.pieces)), p.phase) for p in kept if p.kind == "text"]
    is_plain = len(texts) <= 1 and not any(phase for _, phase in texts)
    is_usual = is_plain and order == sorted(order, key=USUAL_ORDER.index)
    return {} if is_usual else {"order": order, "texts": texts}


def in_order(
    message: Message, thoughts: list[Json], as_item: Callable[[str, str], Json], calls: list[Json]
) -> list[Json]:
    """A text that the user has edited, or a filter has changed, goes back as it is now."""
    trace = trace_data(message)
    texts = trace.get("texts") or [("", "")]
    if "".join("".join(text for text, _ in texts).split()) != "".join(message.text.split()):
        texts = [(message.text, texts[-1][1])]
    said = [as_item(text, phase) for text, phase in texts if text.strip()]
    left = dict(zip(USUAL_ORDER, map(deque, (thoughts, said, calls)), strict=True))
    placed = [left[kind].popleft() for kind in trace.get("order", ()) if left[kind]]
    return placed + [item for items in left.values() for item in items]
