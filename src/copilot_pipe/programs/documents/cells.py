"""A cell's value as text, and how wide it is on screen."""

from __future__ import annotations

import datetime
import re
from functools import cache
from typing import Any

from .common import is_wide

# A format consists of quoted text, escapes, padding, brackets and single characters.
FORMAT_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|[eE][+-]|.', re.I)
DIGIT_MARKS = ("0", "#", "?", "General")
ELAPSED_TIME = re.compile(r"\[(h+|m+|s+)\]", re.I)
DATE_NAMES = {"dddd": "%A", "ddd": "%a", "mmmm": "%B", "mmm": "%b"}
DATE_PARTS = {"d": "day", "m": "month", "h": "hour"}
NARROW, NARROW_WIDTH = ",.:-/ ()", 0.6  # A digit has the width 1.


def literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    if token[0] in '"\\':
        return token[1:].removesuffix('"')
    return "" if token[0] in "[_*,.@" else token


@cache
def number_layout(number_format: str) -> tuple[str, list[str], str, float]:
    """Give what stands before the digits, their tokens, what follows, and the value's factor."""
    tokens = FORMAT_TOKEN.findall(number_format)
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens
    # The scale depends on a condition, or the decimal point is only drawn.
    if re.search(r'\[[<>=]|!\.|0(\\\.|"\.")0', number_format):
        return "", [], "", 1
    if not (places := [place for place, token in enumerate(tokens) if token in DIGIT_MARKS]):
        return "", [], "", 1
    before, after = tokens[: places[0]], tokens[places[-1] + 1 :]
    thousands = len(after) - len("".join(token[0] for token in after).lstrip(","))
    factor = 100 ** tokens.count("%") / 1000**thousands
    digits = tokens[places[0] : places[-1] + 1]
    return "".join(map(literal, before)).lstrip(), digits, "".join(map(literal, after)), factor


def number_text(value: float, number_format: str) -> str:
    """It keeps all its digits, and gains its currency, its unit or the zeros of a code."""
    before, digits, after, factor = number_layout(number_format)
    is_whole = factor == 1 and abs(value) < 1e21 and value == int(value)
    text = str(abs(int(value))) if is_whole else f"{abs(value) * factor:.15g}"
    if is_whole and not {"#", "?", ".", ",", "/", "General"} & set(digits):
        rest = list(text.zfill(digits.count("0")))
        shown = [rest.pop() if token == "0" else literal(token) for token in reversed(digits)]
        text = "".join([*rest, *reversed(shown)])
    return f"{'-' * (value < 0)}{before}{text}{after}".strip()


def cell_text(value: Any, number_format: str) -> str:
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return number_text(value, number_format)
    return "" if value is None else re.sub(r"\r?\n", r"\\n", str(value))  # A row is one line.


def date_sample(value: Any, number_format: str) -> str:
    """Give a text as wide as the date, the time or the duration is shown."""

    def sample(token: str) -> str:
        if ELAPSED_TIME.match(token) and isinstance(value, datetime.timedelta):
            return str(value // datetime.timedelta(hours=1))
        if token in DATE_NAMES and isinstance(value, datetime.date):
            return value.strftime(DATE_NAMES[token])
        part = getattr(value, DATE_PARTS.get(token, ""), 0)
        return (
            str(part)
            if part
            else "AM"
            if token == "am/pm"
            else token
            if token.isalpha()
            else literal(token) or "," * (token in ",.")
        )

    pattern = rf"am/pm|d+|m+|y+|h+|s+|{FORMAT_TOKEN.pattern}"
    return "".join(map(sample, re.findall(pattern, number_format.lower().partition(";")[0])))


def shown_width(value: Any, number_format: str) -> float:
    """Give 0 for what never shows as ###: text spills over, and a General number is rounded."""
    before, digits, after, factor = number_layout(number_format)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        shown = date_sample(value, number_format)
    elif type(value) in (int, float) and digits and not {"General", "/"} & set(digits):
        decimals = "".join(digits).upper().partition(".")[2].partition("E")[0].count("0")
        style = f"{',' * (',' in digits)}.{decimals}{'e' if 'E+' in digits else 'f'}"
        padding = " " * number_format.partition(";")[0].count("_")
        shown = f"{before}{value * factor:{style}}{after}{padding}"
    else:
        return 0
    return sum(NARROW_WIDTH if one in NARROW else 1 + is_wide(one) for one in shown)
