"""recall: searching the original messages that a summary stands for. It asks no model."""

from __future__ import annotations

import heapq
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pydantic import BaseModel

from copilot_pipe.config.parsing import tidy
from copilot_pipe.core.concurrency import in_thread
from copilot_pipe.core.messages import Message, ToolOutput
from copilot_pipe.spend.summary_prompt import transcript_entry
from copilot_pipe.tools.tool import AgentTool, ToolContext, typed_tool

PASSAGE_LENGTH = 700
PASSAGE_OVERLAP = 200  # so that no sentence is found only in halves
MOST_PASSAGES = 6
LONGEST_QUERY = 500
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts that put no space between words


class Recall(BaseModel, coerce_numbers_to_str=True):
    query: str


@dataclass(frozen=True)
class Passage:
    number: int  # of its message
    start: int
    text: str


def search_terms(text: str) -> list[str]:
    """Words by their stem, and pairs of characters where there are no spaces."""
    terms = []
    for run in re.findall(rf"[{UNSPACED}]+|[^\W_{UNSPACED}]+", tidy(text).casefold()):
        if re.match(rf"[{UNSPACED}]", run):
            terms += [*run, *map("".join, itertools.pairwise(run))]
        else:
            terms.append(run.removesuffix("s")[:6] if run.isalpha() else run)
    return terms


def passages(messages: Sequence[Message]) -> Iterator[Passage]:
    for number, message in enumerate(messages, 1):
        text = transcript_entry(message)
        for start in range(
            0, max(len(text) - PASSAGE_OVERLAP, 1), PASSAGE_LENGTH - PASSAGE_OVERLAP
        ):
            yield Passage(number, start, text[start : start + PASSAGE_LENGTH])


def best_passages(
    messages: Sequence[Message], query: str, most: int = MOST_PASSAGES
) -> list[Passage]:
    """Ranked by the rarity of the query's terms that they hold, then given in the chat's order."""
    wanted, phrase = set(search_terms(query[:LONGEST_QUERY])), query.strip().casefold()
    found = [(p, wanted.intersection(search_terms(p.text))) for p in passages(messages)]
    holders = Counter(term for _, terms in found for term in terms)

    def score(entry: tuple[Passage, set[str]]) -> tuple[float, int]:
        rarity = sum(math.log(1 + len(found) / holders[term]) for term in sorted(entry[1]))
        return rarity * (2 if phrase in entry[0].text.casefold() else 1), entry[0].number

    best = heapq.nlargest(most, (entry for entry in found if entry[1]), key=score)
    return sorted((passage for passage, _ in best), key=lambda p: (p.number, p.start))


def recall_tool(context: ToolContext, covered: Callable[[], int]) -> AgentTool:
    """`covered` gives how many messages the summary stands for now."""

    async def recall(given: Recall) -> ToolOutput:
        found = await in_thread(best_passages, context.messages[: covered()], given.query)
        texts = [f"[Message {passage.number}] {passage.text}" for passage in found]
        return ToolOutput("\n\n".join(texts) or "Nothing matches. Try other words.")

    description = (
        "Search the original messages behind the summary by keywords, and get the matching "
        "passages word for word, oldest first. Use it for details that the summary lacks."
    )
    tool = typed_tool("recall", description, Recall, recall, effect="none")
    return replace(tool, is_offered=lambda: covered() > 0)
