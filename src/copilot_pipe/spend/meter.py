"""The meter: every model request of a reply is admitted, priced and recorded here."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import get_args

from yarl import URL

from copilot_pipe.config.amounts import Unit, period_days, utc_today
from copilot_pipe.config.parsing import tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.concurrency import finish_despite_stop, in_thread
from copilot_pipe.core.errors import RequestLimitError, ServerError, SpendError
from copilot_pipe.core.json_values import as_count
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.usage import Charge, PremiumRequests, Tokens, Totals, Usage
from copilot_pipe.providers.attempt import Attempt, RequestOutcome
from copilot_pipe.providers.listing import MAX_ID_LENGTH
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.budgets import (
    EVERYONE,
    WARNING_SHARE,
    Allowance,
    BudgetStatus,
    allowances,
    most_generous,
)
from copilot_pipe.spend.ceilings import price_rejection
from copilot_pipe.spend.ledger import Ledger
from copilot_pipe.spend.ledger_tables import SENT, LedgerRow
from copilot_pipe.spend.pricing import charge_for, priced_charge
from copilot_pipe.spend.refusal import budget_refusal


@dataclass(repr=False)
class Meter:
    settings: Settings
    user_id: str
    usage: Usage
    ledger: Ledger
    groups: Callable[[], Awaitable[Mapping[str, bool]]]
    is_admin: bool
    user_name: str
    # The reply has asked these, by identity.
    routes: dict[str, Route] = field(default_factory=dict)
    _groups: Mapping[str, bool] | None = None
    admitted: int = 0  # The message has caused this many requests.
    _in_flight: dict[int, LedgerRow] = field(default_factory=dict)  # The key is an attempt's id.

    async def admit(self, attempt: Attempt) -> None:
        """Enter a request in the ledger, by the cost of its prompt, if the budgets have room."""
        route, limit = attempt.route, self.settings.admin.MAX_REQUESTS_PER_TURN
        if 0 < limit <= self.admitted:
            raise RequestLimitError(limit)
        self.admitted += 1
        self.routes[route.identity] = route
        estimate = await in_thread(self._estimate, route, attempt.expected)
        row = LedgerRow(
            user_id=self.user_id,
            user_name=self.user_name,
            payer=route.payer.value,
            source=route.source.label,
            model=route.model.id[:MAX_ID_LENGTH].replace("\0", ""),
            kind=attempt.request.kind,
            outcome=SENT,
            counts=estimate.totals,
        )
        try:
            async with await self._turn(route.payer):
                await self._require_room(attempt, row.counts)
                self._in_flight[id(attempt)] = row
                await finish_despite_stop(self.ledger.begin(row))
        except OSError as error:
            raise ServerError(Say.cannot_count, detail=error.strerror).with_status(503) from error
        except asyncio.CancelledError:
            if (
                self._in_flight.get(id(attempt)) is row
            ):  # The request was entered, but will not be sent.
                attempt.is_billed = False
                await finish_despite_stop(self.settle(attempt, "stopped"))
            raise

    async def settle(self, attempt: Attempt, outcome: RequestOutcome) -> None:
        """Replace an admitted request's estimate, however the request ended."""
        route, request, charge = attempt.route, attempt.request, Charge(Tokens())
        if attempt.is_billed:
            charge = await in_thread(
                charge_for, self.settings, route, attempt.reader, attempt.expected
            )
            self._count_premium_request(attempt)
        self.usage.add(request.kind, charge, request.subagent)
        ended = {"outcome": outcome, "counts": charge.totals}
        await self.ledger.end(self._in_flight.pop(id(attempt)).model_copy(update=ended))

    def forget_groups(self) -> None:
        self._groups = None

    def _estimate(self, route: Route, prompt_size: int) -> Charge:
        """Blocks. A typo in the prices fails here, before anything is paid."""
        served = route.profile.served_as
        if served and (refusal := price_rejection(self.settings, route)):
            raise refusal  # Only its replies have shown which model a deployment is.
        return priced_charge(self.settings, route, Tokens(prompt_size), is_estimate=True)

    async def _turn(self, payer: Payer) -> AbstractAsyncContextManager[None]:
        if not (choices := await self._allowances(payer)):
            return contextlib.nullcontext()
        is_shared = any(options[0].is_shared for options in choices)
        return self.ledger.turn(EVERYONE if is_shared else self.user_id)

    async def _require_room(self, attempt: Attempt, needed: Totals) -> None:
        route = attempt.route
        for status in (statuses := await self.budget_statuses(route.payer, route, needed)):
            if status.budget.unit != "tokens" and needed.unpriced:
                can_price = self.is_admin or route.payer is Payer.USER
                key = Say.budget_needs_price if can_price else Say.budget_needs_admins_price
                raise SpendError(key, valve=status.valve, model=route.model.id)
            if not status.has_room:
                raise budget_refusal(statuses, attempt, self.settings, is_admin=self.is_admin)

    def _count_premium_request(self, attempt: Attempt) -> None:
        """Copilot's header reads `ent=300&rem=55.5`: the entitlement, and the percentage left."""
        model = attempt.route.model
        if attempt.reader.reported_credits is not None:  # This plan has no premium requests.
            self.usage.premium = None
        elif model.multiplier is not None and not model.token_prices:
            premium = self.usage.premium = self.usage.premium or PremiumRequests()
            premium.this_reply += model.multiplier if attempt.request.by_user else 0
            quota = URL.build(query_string=attempt.quota).query
            if entitled := as_count(quota.get("ent")):
                left = round(entitled * float(quota.get("rem") or 0) / 100)
                premium.used, premium.left = entitled - left, max(left, 0)

    async def nearest_budget(self, route: Route) -> BudgetStatus | None:
        """The budget that is closest to its end, if it is time to warn of it."""
        nearly = [
            s for s in await self.budget_statuses(route.payer, route) if s.share >= WARNING_SHARE
        ]
        return max(nearly, key=lambda status: status.share, default=None)

    async def budget_statuses(
        self, payer: Payer, route: Route | None = None, needed: Totals | None = None
    ) -> list[BudgetStatus]:
        """Of the budgets that bind this user on that payer's credentials, the longest first."""
        if not (choices := await self._allowances(payer)):
            return []
        units = await in_thread(units_spent, self.settings, route) if route else get_args(Unit)
        today = utc_today()
        since = min(period_days("week", today)[0], period_days("month", today)[0])
        found: list[BudgetStatus] = []
        for options in choices:
            spent = await self.ledger.daily(
                EVERYONE if options[0].is_shared else self.user_id, payer, since
            )
            found += most_generous(
                option.statuses(units, spent, needed or Totals()) for option in options
            )
        return sorted(found, key=lambda status: status.resets, reverse=True)

    async def _allowances(self, payer: Payer) -> list[list[Allowance]]:
        has_groups = payer is Payer.ADMIN and tidy(self.settings.admin.GROUP_BUDGETS)
        if self._groups is None and has_groups:
            self._groups = await self.groups()
        return allowances(self.settings, payer, self._groups or {})


def units_spent(settings: Settings, route: Route) -> tuple[Unit, ...]:
    """Only budgets in these units bind a model, so a free one outlasts the money. Blocks."""
    if priced_charge(settings, route, Tokens(1, 1)).usd == 0:
        return ("tokens",)
    return ("tokens", "USD") if route.is_byok_model else ("tokens", "USD", "credits")


def require_prices(settings: Settings, routes: Iterable[Route], valve: str) -> None:
    """A budget in money cannot hold a model whose price is unknown. Blocks."""
    for route in routes:
        if priced_charge(settings, route, Tokens(1, 1)).usd is None:
            raise SpendError(Say.budget_needs_price, valve=valve, model=route.model.id)
