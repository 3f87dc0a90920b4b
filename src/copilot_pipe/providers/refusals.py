"""What a provider's error means. It reads the same as a status, a 200 body or an event."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Collection
from enum import Enum
from typing import Any

from copilot_pipe.core.errors import (
    KeyRefusedError,
    NoSuchRouteError,
    PipeError,
    SourceError,
    TooLongError,
)
from copilot_pipe.core.json_values import (
    Json,
    as_count,
    as_object,
    as_objects,
    as_text,
    dump_json,
    parse_json,
    well_formed,
)
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import redact, without_blocks
from copilot_pipe.providers.github_refusals import OUTDATED_CLIENT, copilot_refusal
from copilot_pipe.providers.routes import prompt_limit
from copilot_pipe.providers.sources import CopilotAccount

ERROR_BYTES = 65_536
LONGEST_WORDS = 600
JUDGED_CHARACTERS = 4_000
# An error that names no status gets the first of these that fits.
ERROR_STATUSES = {
    "rate_limit|resource_exhausted|too_many_requests|limit_requests|throttl": 429,
    "authentication|api_key": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "invalid|bad_request": 400,
    "overloaded": 529,
    "unavailable|over_capacity": 503,
    "server_(had_an_)?error|api_error|internal": 500,
    "upstream": 502,
    "timeout": 504,
}
# What follows these keys is quoted from the chat, and could say anything.
QUOTATION = re.compile(r"""(?s),\s?\\{0,7}["'](failed_generation|input)\\{0,7}["']:.*""")
NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|credit balance|no credit|out of credits|"
    r"budget[_ ](has been )?exceeded|billing_(error|hard_limit)|quota_exceeded|"
    r"n't have any credits|specified API usage limits",
    re.I,
)
WRONG_KEY = re.compile(
    r"api[_ -]?key (is )?(not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key", re.I
)
MODERATED = re.compile(r"moderation|flagged", re.I)
RATE_LIMITED = re.compile(
    r"rate[_ -]?limit|per (minute|hour|day)\b|\bTP[MD]\b|tokens, please wait", re.I
)
TOO_LONG = re.compile(
    r"(exceed|maximum|longer|larger|greater|too long|overflow|fit).{0,80}context[ "
    r"_-]?(length|window|size|limit)|"
    r"context[ _-]?(length|window|size|limit).{0,80}(exceed|only|overflow|is full|"
    r"too)|prompt is too long|max_prompt_tokens|"
    r"(prompt|input) token count|input (is )?too long|maximum (prompt|model|sequence) length|"
    r"reduce the length|model token limit|max[_-]model[_-]len|too many (input )?tokens|"
    r"(prompt|input)\b[^\"]{0,60}tokens[^\"]{0,40}(at most|exceeds|must be <=)|"
    r"range of input length|(prompt|input)( length( \d+)?)? exceeds|exceed max message tokens|"
    r"too many images|too much media|at most [1-9]\d? image|request (entity )?too large",
    re.I,
)
TOO_MANY_IMAGES = re.compile(r"too many images|too much media|at most \d+ image", re.I)
STATED_WINDOW = re.compile(
    r"(?:length is(?: only)?|length of|limit of|context size \(|allowed \(|\d(?: tokens)? > |"
    r"at most|max_total_tokens=|input length should be \[1,) ?(\d{4,9})\b",
    re.I,
)
STATED_SIZE = re.compile(
    r"(\d{1,9}) in the messages|(?:request|prompt) (?:has|contains) (\d{1,9}) (?:input )?tok|"
    r"context limit: (\d{1,9}) \+|(?:resulted in|too long:|request \(|count \(|count of) ?(\d{1,9})"
)


class RefusalKind(Enum):
    """Each has the class of error that it becomes, and that error's text."""

    QUOTA = SourceError, Say.refused_quota
    RATE = SourceError, Say.refused_rate
    KEY = KeyRefusedError, Say.refused_key
    ADDRESS = NoSuchRouteError, Say.refused_address
    REQUEST = SourceError, Say.refused_request
    OUTPUT_LIMIT = SourceError, Say.refused_output
    SERVER = SourceError, Say.refused_other
    TOO_LONG = SourceError, Say.too_long


class Refusal(Exception):
    """A provider's error, not yet judged."""

    def __init__(self, status: int, text: str, retry_after: int | None = None) -> None:
        super().__init__(status)
        self.status, self.retry_after = status, retry_after
        self.words = provider_words(text)
        # The raw text has the error's code and type.
        judged = (self.words, text[:JUDGED_CHARACTERS])
        self.evidence = " ".join(QUOTATION.sub("", part) for part in judged)
        self._fields = as_object(as_object(parse_json(text)).get("error"))

    @classmethod
    def in_reply(cls, error: object) -> Refusal:
        """An error that came with status 200, given the status that it would have had."""
        fields = as_object(error)
        numbers = (as_count(fields.get(key)) for key in ("code", "status", "status_code"))
        text = dump_json({"error": error})[:ERROR_BYTES].decode(errors="replace")
        names = " ".join(as_text(fields.get(key)) for key in ("code", "type", "status"))
        by_name = named_status(names) or named_status(provider_words(text)) or 400
        status = next((number for number in numbers if 400 <= number < 600), by_name)
        return cls(status, text)

    @property
    def kind(self) -> RefusalKind:
        if self.status == 402 or NO_CREDIT.search(self.evidence):
            return RefusalKind.QUOTA
        if self.status == 429 or RATE_LIMITED.search(self.evidence):
            return RefusalKind.RATE
        if self.status == 403 and MODERATED.search(self.evidence):
            return RefusalKind.REQUEST
        if self.status in (401, 403, 407) or WRONG_KEY.search(self.evidence):
            return RefusalKind.KEY
        if self.status == 413 or (self.status <= 500 and TOO_LONG.search(self.evidence)):
            return RefusalKind.OUTPUT_LIMIT if self._blames_output else RefusalKind.TOO_LONG
        if self.status in (404, 405) or self.status < 400:
            return RefusalKind.ADDRESS
        return (
            RefusalKind.SERVER if self.status == 408 or self.status >= 500 else RefusalKind.REQUEST
        )

    @property
    def _blames_output(self) -> bool:
        """Whether the room that was asked for the answer is too much, and the chat is not."""
        if not re.search(r"max_(\w+_)?tokens|in the completion|output tokens", self.words):
            return False
        window, size = self.stated_sizes
        # Past the limit, vLLM stops counting and names a lower bound.
        # https://github.com/NousResearch/hermes-agent/pull/69045
        if floor := re.search(r"contains at least (\d{1,9})", self.words):
            size = int(floor[1])
        if window and size:
            return size <= prompt_limit(window)
        return not re.search(r"(?i)prompt|input|message|request too large", self.words)

    @property
    def stated_sizes(self) -> tuple[int | None, int | None]:
        """The window and the prompt's size."""
        words = re.sub(r"(?<=\d),(?=\d{3})", "", self.words)
        window, size = STATED_WINDOW.search(words), STATED_SIZE.search(words)
        return int(window[1]) if window else None, int(size[size.lastindex or 0]) if size else None

    @property
    def is_retryable(self) -> bool:
        """Whether the same request may succeed a moment later."""
        is_limited = self.kind is RefusalKind.RATE and self.status != 413
        return is_limited or self.kind is RefusalKind.SERVER

    def error(self, source: str, secrets: Collection[str] = ()) -> PipeError:
        words = redact(self.words, secrets)
        if self.kind is RefusalKind.TOO_LONG:
            detail = f"{source} ({self.status}): {words}"
            if TOO_MANY_IMAGES.search(words):
                return TooLongError(detail, *self.stated_sizes, "images")
            return TooLongError(
                detail, *self.stated_sizes, "bytes" if self.status == 413 else "tokens"
            )
        is_forbidden = self.status == 403 and self.kind is RefusalKind.KEY
        if source == CopilotAccount.label and (is_forbidden or self.status == OUTDATED_CLIENT):
            return copilot_refusal(self.status, words)
        error_class, key = self.kind.value
        failure: PipeError = error_class(key, source, status=self.status, words=words)
        labels = {key: redact(as_text(self._fields.get(key)), secrets) for key in ("type", "code")}
        failure.labels = {k: v for k, v in labels.items() if re.fullmatch(r"[\w.-]{1,80}", v)}
        failure.retry_after = self.retry_after
        return failure.with_status(self.status if self.status >= 400 else 502)


def named_status(words: str) -> int | None:
    name = "_".join(words.lower().split())
    return next((status for kind, status in ERROR_STATUSES.items() if re.search(kind, name)), None)


def provider_words(text: str, depth: int = 3) -> str:
    """The cause in plain words, from wherever the provider or a proxy before it put them."""
    found = parse_json(text)
    if found is None:
        found = page_words(text) if text.lstrip().startswith("<") else text
    while isinstance(found, dict | list) and (inner := inner_error(found)):
        if depth and (raw := as_object(as_object(found).get("metadata")).get("raw")):
            return provider_words(as_text(raw) or json.dumps(raw), depth - 1)
        found = inner
    return " ".join(well_formed(str(found)).split())[:LONGEST_WORDS]


def inner_error(found: Json | list[Any]) -> object:
    if isinstance(found, list):
        findings = [  # A validator lists its findings, each with its place.
            f"{'.'.join(map(str, item.get('loc') or ()))}: {item['msg']}"
            for item in as_objects(found)
            if "msg" in item and isinstance(item.get("loc", []), list)
        ]
        return "; ".join(findings) or (found[0] if found else None)
    return next(filter(None, map(found.get, ("message", "error", "detail", "msg", "errors"))), None)


def page_words(page: str) -> str:
    page = re.sub(r"(?i)</?(style|script)", lambda tag: tag[0].lower(), page)
    for tag in ("style", "script"):
        page = without_blocks(page, f"<{tag}", f"</{tag}>")
    return html.unescape(" ".join(re.sub(r"<[^<>]*>", " ", page).split())[:LONGEST_WORDS])
