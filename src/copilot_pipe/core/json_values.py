"""JSON from outside: read without trusting its shape, and written so that any parser takes it."""

from __future__ import annotations

import hashlib
import json
import math
import sys
from typing import Any

Json = dict[str, Any]
FINITE_NUMBERS = {"Infinity": sys.float_info.max, "-Infinity": -sys.float_info.max}


MAX_JSON_PARTS = 1_000_000


def count_parts(text: str | bytes) -> int:
    content = text.encode(errors="replace") if isinstance(text, str) else text
    return content.count(b",") + 2 * content.count(b"[") + 2 * content.count(b"{")


def parse_json(text: str | bytes) -> Any:
    """The value, or None if the text is not JSON or has too many parts.

    Parsing holds every thread of the process, and takes long only for very many small parts.
    """
    try:
        if len(text) > MAX_JSON_PARTS and count_parts(text) > MAX_JSON_PARTS:
            return None
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def dump_json(value: object) -> bytes:
    """Strict JSON. Python would also write `Infinity` and halves of an emoji."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        return dump_json(json.loads(json.dumps(value), parse_constant=FINITE_NUMBERS.get))
    return text.encode(errors="replace")


def well_formed(text: str) -> str:
    """The text without halves of an emoji, which browsers and tools can send."""
    return text.encode(errors="replace").decode()


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 16 else 0


def as_amount(value: object) -> float | None:
    """A price or a cost, as a number or as text. A negative one stands for "it depends"."""
    try:
        amount = float(value) if isinstance(value, int | float | str) else math.nan
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < 1e15 else None
