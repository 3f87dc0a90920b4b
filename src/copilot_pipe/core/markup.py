"""Putting outside text into Markdown, and finding tags in it, all in linear time."""

from __future__ import annotations

import re
from collections.abc import Iterable

THINKING_TAGS = ("<think>", "</think>")  # The host takes these blocks out of a reply's text.
ATTACHMENT_TAGS = ("<attached_files>", "</attached_files>")
SHORTEST_SECRET = 8  # Stand-in keys such as "ollama" also occur as plain words.


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


class Secrets:
    """The keys that one reply has used, so that nothing shown or logged holds one."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, secrets: Iterable[str]) -> None:
        self._known.update(secrets)

    def redact(self, text: str) -> str:
        return redact(text, sorted(self._known, key=len, reverse=True))


def fenced(text: str, language: str = "") -> str:
    """A code block that the text cannot break out of."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def code_span(text: object) -> str:
    return f"`{' '.join(str(text).replace('`', ' ').split())}`"


def as_markdown(text: str) -> str:
    """Plain text on one line, in which the page finds no link, tag, formula or emphasis."""
    # An opening bracket stays bare, because the page reads an escaped one as a formula's start.
    return re.sub(r"[\\`*_\]<>$~|#&]", r"\\\g<0>", " ".join(text.split()))


def shorten(text: str, length: int) -> str:
    """At most about `length` characters: the beginning and the end."""
    half = max(length // 2, 1)
    return text if len(text) <= length else f"{text[:half]}\n[…]\n{text[-half:]}"


def split_blocks(text: str, opening: str, closing: str) -> list[str]:
    """The text in pieces, with the blocks at the odd places.

    A pattern would search to the end of the text again from each opening that is never closed.
    """
    pieces, position = [], 0
    while (start := text.find(opening, position)) >= 0 and (end := text.find(closing, start)) >= 0:
        end += len(closing)
        pieces += [text[position:start], text[start:end]]
        position = end
    return [*pieces, text[position:]]


def without_blocks(text: str, opening: str, closing: str) -> str:
    """The text less those blocks and the white space after each."""
    first, *others = split_blocks(text, opening, closing)[::2]
    return first + "".join(piece.lstrip() for piece in others)


def without_opening_thought(text: str) -> str:
    """Some chat templates write the opening tag themselves, so that an answer only closes it."""
    thought, closing, answer = text.partition(THINKING_TAGS[1])
    is_quoted = thought.count("`") % 2 or not answer.startswith("\n")
    return answer.lstrip() if closing and not (is_quoted or THINKING_TAGS[0] in thought) else text
