"""Searching the original messages that a summary stands for. It asks no model."""

from __future__ import annotations

import heapq
import itertools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from copilot_pipe.compaction.prompt import transcript_entry
from copilot_pipe.config.parsing import tidy
from copilot_pipe.core.messages import Message

RECALL = "recall"
# Text without stops, such as JSON, is taken in pieces that end between words.
SENTENCE = re.compile(r".{1,300}?(?:[.!?]\s|[\n。！？]|\Z)|.{1,300}\b|.{1,300}", re.S)
THOUSANDS_SEPARATOR = re.compile(r"(?<=\d),(?=\d{3}\b)")
SURROUNDINGS = 150  # So many characters are shown on each side of a matching sentence.
NEIGHBOUR_WEIGHT = 0.15  # A term counts this much if only the sentence before or after holds it.
# Each better match with the same terms lowers a score, so that the results vary.
REPEAT_WEIGHT = 0.75
MOST_PASSAGES = 8
LONGEST_QUERY = 500
UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # These scripts put no space between words.


@dataclass(frozen=True)
class Match:
    number: int  # The number of its message.
    start: int
    end: int
    terms: frozenset[str]  # The sentence holds these terms of the query.
    nearby: frozenset[str]
    has_phrase: bool


def word_stem(word: str) -> str:
    if not word.isalpha():
        return word
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word[:12]))
    return re.sub(r"(?<=...)(ing|ie[sd]|ed|es|e|s|y)$", "", unaccented)[:6]


def search_terms(text: str) -> list[str]:
    """Words by their stem, and pairs of characters where there are no spaces."""
    terms, plain = [], THOUSANDS_SEPARATOR.sub("", tidy(text).casefold())
    for run in re.findall(rf"[{UNSPACED}]+|[^\W_{UNSPACED}]+", plain):
        if re.match(rf"[{UNSPACED}]", run):
            terms += [*run, *map("".join, itertools.pairwise(run))]
        else:
            terms.append(word_stem(run))
    return terms


def searchable_texts(messages: Sequence[Message]) -> dict[int, str]:
    """By message number. Earlier searches are left out: they would match best, and add nothing."""
    searches: set[str] = set()
    texts = {}
    for number, message in enumerate(messages, 1):
        if message.role != "tool":
            searches = {call.id for call in message.calls if call.name == RECALL}
        if message.call_id not in searches:
            calls = tuple(call for call in message.calls if call.id not in searches)
            texts[number] = transcript_entry(replace(message, calls=calls))
    return texts


def matching_sentences(texts: dict[int, str], query: str) -> Iterator[Match]:
    wanted, phrase = frozenset(search_terms(query)), query.strip().casefold()
    for number, text in texts.items():
        sentences = list(SENTENCE.finditer(text))
        held = [wanted.intersection(search_terms(sentence[0])) for sentence in sentences]
        for place, (sentence, terms) in enumerate(zip(sentences, held, strict=True)):
            if terms:
                nearby = terms.union(*held[max(place - 1, 0) : place + 2]) - terms
                yield Match(
                    number, *sentence.span(), terms, nearby, phrase in sentence[0].casefold()
                )


def best_matches(matches: Sequence[Match]) -> list[Match]:
    """By the rarity of their terms. Of equals the latest wins, as it may overrule the others."""
    holders = Counter(term for match in matches for term in match.terms)
    rarity = {term: math.log(1 + len(matches) / count) for term, count in holders.items()}

    def score(match: Match) -> float:
        own, nearby = (math.fsum(map(rarity.__getitem__, t)) for t in (match.terms, match.nearby))
        return own * (2 if match.has_phrase else 1) + nearby * NEIGHBOUR_WEIGHT

    alike: defaultdict[frozenset[str], list[Match]] = defaultdict(list)
    for match in reversed(matches):
        alike[match.terms].append(match)
    ranked = (
        (score(match) * REPEAT_WEIGHT**rank, match)
        for group in alike.values()
        for rank, match in enumerate(heapq.nlargest(MOST_PASSAGES, group, key=score))
    )
    return [match for _, match in heapq.nlargest(MOST_PASSAGES, ranked, key=lambda pair: pair[0])]


def recalled_passages(messages: Sequence[Message], query: str) -> list[str]:
    """The best matches with their surroundings, in the chat's order. Those that touch are one."""
    texts = searchable_texts(messages)
    best = best_matches(list(matching_sentences(texts, query[:LONGEST_QUERY])))
    spans: list[tuple[int, int, int]] = []
    for match in sorted(best, key=lambda match: (match.number, match.start)):
        start = max(match.start - SURROUNDINGS, 0)
        if spans and spans[-1][0] == match.number and start <= spans[-1][2]:
            start = spans.pop()[1]
        spans.append((match.number, start, match.end + SURROUNDINGS))
    return [f"[Message {number}] {texts[number][start:end]}" for number, start, end in spans]
