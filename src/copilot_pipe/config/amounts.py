"""Reading budgets, prices and periods as people write them."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from copilot_pipe.config.parsing import QUOTE_MARKS, read_list, split_pair, tidy, unquoted
from copilot_pipe.core.errors import RequestError, SettingError
from copilot_pipe.core.languages.english import Say

Unit = Literal["USD", "tokens", "credits"]
Period = Literal["day", "week", "month"]
NUMBER = r"\d{1,15}(?:\.\d{1,9})?|\.\d{1,9}"
BUDGET_PATTERN = re.compile(
    rf"(?P<before>\$|usd|us\$)? ?(?P<number>{NUMBER}) ?(?P<factor>k|m|million)? ?"
    r"(?P<after>\$|usd|dollars?|tokens?|(?:ai )?credits?)? ?(?:/|per|a|each|every)? ?"
    r"(?P<period>day|daily|week|weekly|month|monthly|mo)\.?"
)
# A comma between thousands, or in a group's quoted name, does not end an item.
ITEM_PATTERN = re.compile(r'(?:"[^"=:\n]{1,200}" *[=:]|(?<=\d),(?=\d{3}(?!\d))|[^,;、\t\r\n])+')
THOUSANDS_PATTERN = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:[,_ '’]\d{3}){1,4}(?!\d)")
# The key is a unit's first letter.
UNITS: dict[str, Unit] = {"t": "tokens", "c": "credits", "a": "credits"}
PERIODS: dict[str, Period] = {"d": "day", "w": "week", "m": "month"}


@dataclass(frozen=True)
class Budget:
    amount: float
    unit: Unit
    period: Period


class Prices(BaseModel, frozen=True):
    """US dollars per million tokens."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None


def amount_items(text: str) -> list[str]:
    """Repeated items stay, as two groups can have the same budget. Only a blank has none."""
    items = (unquoted(" ".join(item.split())) for item in ITEM_PATTERN.findall(tidy(text)))
    return list(filter(None, items)) or list(filter(None, [tidy(text)]))


def read_budget(name: str, item: str) -> Budget:
    ungrouped = THOUSANDS_PATTERN.sub(lambda number: re.sub(r"\D", "", number[0]), item)
    found = BUDGET_PATTERN.fullmatch(ungrouped.lower())
    unit = found and (found["after"] or found["before"])
    # In much of the world "1.000" is a thousand.
    is_unclear = found and not found["factor"] and re.fullmatch(r"[1-9]\d*\.\d{3}", found["number"])
    if not found or not unit or is_unclear or (found["before"] and unit[0] in UNITS):
        raise SettingError(Say.bad_budget, name, value=item[:200])
    factor = {"k": 1_000, "m": 1_000_000}.get((found["factor"] or " ")[0], 1)
    return Budget(
        float(found["number"]) * factor, UNITS.get(unit[0], "USD"), PERIODS[found["period"][0]]
    )


def read_budgets(name: str, text: str) -> list[Budget]:
    """All of them must hold. Only a blank or the word "unlimited" means no budget."""
    parts = [part for item in amount_items(text) for part in re.split(r"(?i) and | ?\+ ?", item)]
    return [read_budget(name, part) for part in parts if part.lower() != "unlimited"]


def group_key(name: str) -> str:
    return unquoted(" ".join(tidy(name).casefold().split()))


def read_group_budgets(text: str) -> dict[str, list[Budget]]:
    """By `group_key`. An item without a name belongs to the group before it."""
    groups: dict[str, list[Budget]] = {}
    group = ""
    for item in amount_items(text):
        name, amount = split_pair(item)
        group = group if amount == item.strip() else group_key(name)
        if not group or not unquoted(amount):
            raise SettingError(Say.bad_group_budget, "GROUP_BUDGETS", value=item[:200])
        groups.setdefault(group, []).extend(read_budgets("GROUP_BUDGETS", amount))
    return groups


def read_prices(text: str) -> dict[str, Prices]:
    """`model=in/out/cached/written`, or less of it, by the id or pattern in lower case."""
    prices: dict[str, Prices] = {}
    for item in read_list(text):
        model, written = map(unquoted, split_pair(item.lower()))
        numbers = [part.replace("usd", "").strip(f" ${QUOTE_MARKS}") for part in written.split("/")]
        if (
            not model
            or len(numbers) not in (2, 3, 4)
            or not all(re.fullmatch(NUMBER, n) for n in numbers)
        ):
            raise SettingError(Say.bad_prices, "BYOK_PRICES", value=item[:200])
        stated = Prices(**dict(zip(Prices.model_fields, map(float, numbers), strict=False)))
        # A comma is missing, or the model has two prices.
        if "=" in model or prices.setdefault(model, stated) != stated:
            raise SettingError(Say.bad_prices, "BYOK_PRICES", value=item[:200])
    return prices


def period_days(period: Period, today: date) -> tuple[date, date]:
    """Its first day, and the first of the next. Weeks begin on Monday."""
    if period == "month":
        first = today.replace(day=1)
        return first, (first + timedelta(31)).replace(day=1)
    first = today - timedelta(today.weekday() if period == "week" else 0)
    return first, first + timedelta(7 if period == "week" else 1)


def read_span(text: str, today: date) -> tuple[date, date]:
    """The first and the last day of a period that a report was asked for."""
    words = (
        " ".join(tidy(text).lower().split())
        .replace("today", "day")
        .replace("yesterday", "last day")
    )
    if found := re.fullmatch(r"(this |last )?(day|week|month)|", words):
        period = PERIODS[(found[2] or "month")[0]]
        first = period_days(period, today)[0]
        return (
            (period_days(period, first - timedelta(1))[0], first - timedelta(1))
            if found[1] == "last "
            else (first, today)
        )
    if found := re.fullmatch(r"(?:last )?([1-9]\d{0,3}) ?d(?:ays?)?", words):
        return today - timedelta(int(found[1]) - 1), today
    ends = [
        re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", end)
        for end in re.split(r" ?(?:\.\.|[\u2013\u2014]) ?| to | - | ", words)
    ]
    with contextlib.suppress(ValueError, OverflowError):  # The calendar has no such day.
        if len(ends) <= 2 and (start := ends[0]) and (end := ends[-1]):
            first, last = (date(int(e[1]), int(e[2]), int(e[3] or 1)) for e in (start, end))
            last = last if end[3] else period_days("month", last)[1] - timedelta(1)
            if first <= last:
                return first, last
    raise RequestError(Say.bad_period, value=text[:200])


def utc_today() -> date:
    return datetime.now(UTC).date()
