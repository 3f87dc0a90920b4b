"""Budgets: which ones bind a user, and how much of each is used."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from copilot_pipe.config.amounts import (
    Budget,
    Period,
    Unit,
    period_days,
    read_budgets,
    read_group_budgets,
    utc_today,
)
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.text import Text
from copilot_pipe.core.usage import Totals
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.pricing import dollars

WARNING_SHARE = 0.8
EVERYONE = "*"  # The star takes the place of a user's id.
DailyTotals = dict[str, Totals]  # The key is the day, as in 2030-01-31.
PERIOD_NAMES: dict[Period, Say] = {"day": Say.per_day, "week": Say.per_week, "month": Say.per_month}


@dataclass(frozen=True)
class Allowance:
    """Budgets that must all hold."""

    valve: str
    budgets: Sequence[Budget]
    is_shared: bool = False  # A shared budget is for all users together.

    def statuses(
        self, units: Container[Unit], spent: DailyTotals, needed: Totals
    ) -> Iterator[BudgetStatus]:
        for budget in self.budgets:
            if (unit := budget.unit) in units:
                first, resets = period_days(budget.period, utc_today())
                used = sum((totals for day, totals in spent.items() if day >= str(first)), Totals())
                yield BudgetStatus(
                    self.valve, budget, amount_in(unit, used), resets, amount_in(unit, needed)
                )


@dataclass(frozen=True)
class BudgetStatus:
    valve: str
    budget: Budget
    used: float
    resets: date
    needed: float  # The next request's prompt would take this much.

    @property
    def share(self) -> float:
        return self.used / self.budget.amount if self.budget.amount else math.inf

    @property
    def has_room(self) -> bool:
        return self.share < 1 and round(self.used + self.needed, 9) <= self.budget.amount

    @property
    def fits_after_reset(self) -> bool:
        return replace(self, used=0).has_room

    def text(self, key: Say) -> Text:
        budget = self.budget
        return Text(
            key,
            valve=self.valve,
            budget=Text(PERIOD_NAMES[budget.period], amount=in_unit(budget.amount, budget.unit)),
            used=in_unit(self.used, budget.unit),
            left=in_unit(max(budget.amount - self.used, 0), budget.unit),
            needed=in_unit(self.needed, budget.unit),
            resets=f"{self.resets} 00:00 UTC",
        )


def in_unit(amount: float, unit: Unit) -> object:
    if unit == "USD":
        return dollars(amount)
    number = f"{amount:,.2f}".rstrip("0").rstrip(".")
    return Text(Say.in_tokens if unit == "tokens" else Say.in_credits, amount=number)


def allowances(
    settings: Settings, payer: Payer, groups: Mapping[str, bool]
) -> list[list[Allowance]]:
    """Each inner list must have one allowance with room. `groups`: whether the user is in each."""
    if payer is Payer.USER:
        choices = [[Allowance("BUDGET", read_budgets("BUDGET", settings.user.BUDGET))]]
    else:
        admin = settings.admin
        by_group = read_group_budgets(admin.GROUP_BUDGETS)
        if unknown := by_group.keys() - groups.keys():
            raise SettingError(Say.unknown_group, "GROUP_BUDGETS", group=min(unknown))
        default = Allowance("USER_BUDGET", read_budgets("USER_BUDGET", admin.USER_BUDGET))
        theirs = [
            Allowance(f"GROUP_BUDGETS ({name})", budgets)
            for name, budgets in by_group.items()
            if groups[name]
        ]
        total = Allowance(
            "TOTAL_BUDGET", read_budgets("TOTAL_BUDGET", admin.TOTAL_BUDGET), is_shared=True
        )
        choices = [theirs or [default], [total]]
    return [options for options in choices if all(option.budgets for option in options)]


def amount_in(unit: Unit, totals: Totals) -> float:
    return {"USD": totals.usd, "credits": totals.credits, "tokens": totals.tokens}[unit]


def most_generous(options: Iterable[Iterable[BudgetStatus]]) -> list[BudgetStatus]:
    """Budgets in different units and periods compare by how much of them is left."""
    return min(map(list, options), key=lambda found: max([(False, 0.0), *map(tightness, found)]))


def tightness(status: BudgetStatus) -> tuple[bool, float]:
    return not status.has_room, status.share
