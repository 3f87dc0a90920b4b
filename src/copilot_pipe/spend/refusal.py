"""What a person is told at a budget's end. Only advice that would work for them is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from copilot_pipe.config.endpoint_entries import EndpointEntry
from copilot_pipe.config.parsing import tidy
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import BudgetError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.messages import Message
from copilot_pipe.core.text import Text, sentences
from copilot_pipe.core.tokens import prompt_tokens
from copilot_pipe.providers.attempt import Attempt, ModelRequest
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.budgets import BudgetStatus

SHORT_CHAT = (Message("user", "word " * 40),)


def budget_refusal(
    statuses: Sequence[BudgetStatus], attempt: Attempt, settings: Settings, *, is_admin: bool
) -> BudgetError:
    """`statuses` are all that bind the request, the longest first. One of them has no room."""
    full = [status for status in statuses if not status.has_room]
    too_small = next((status for status in full if not status.fits_after_reset), None)
    status = too_small or full[0]
    request = attempt.request
    return BudgetError(
        sentences(
            status.text(Say.budget_used_up if status.share >= 1 else Say.budget_too_small),
            *(ways_to_need_less(statuses, request) if request.kind == "agent" else ()),
            status.text(Say.budget_never_enough if too_small else Say.budget_resets),
            way_to_pay(attempt.route, settings, is_admin=is_admin),
        )
    )


def ways_to_need_less(statuses: Sequence[BudgetStatus], request: ModelRequest) -> list[Text]:
    """The fewest changes after which the request would fit, if any would do."""
    prompt = request.prompt
    size = max(prompt_tokens(prompt), 1)
    plain = replace(prompt, system=request.hosts_system, tools=())
    fewer_tools = Say.send_fewer_tools if prompt.needs_tools else Say.turn_off_tools
    for keys, smaller in (
        ([Say.shorten_chat], replace(prompt, messages=SHORT_CHAT)),
        ([fewer_tools], plain),
        ([fewer_tools, Say.also_shorten_chat], replace(plain, messages=SHORT_CHAT)),
    ):
        share = prompt_tokens(smaller) / size
        if all(replace(status, needed=status.needed * share).has_room for status in statuses):
            return [Text(key) for key in keys]
    return []


def way_to_pay(route: Route, settings: Settings, *, is_admin: bool) -> Text:
    if route.payer is Payer.USER:
        return Text(Say.raise_own_budget)
    if is_admin:
        return Text(Say.raise_shared_budget)
    asking = Text(Say.ask_for_budget)
    if not (endpoint := route.endpoint):
        can_sign_in = tidy(settings.admin.GH_CLIENT_ID)
        return sentences(asking, Text(Say.sign_in_to_go_on if can_sign_in else Say.token_to_go_on))
    # A user's key is sent only to a main endpoint that needs one. One that is set has not counted.
    is_main = not (endpoint.name or endpoint.connection)
    shared = EndpointEntry.from_valves(settings.admin)
    own = EndpointEntry.from_valves(settings.user)
    if is_main and shared.has_key and not own.has_key:
        return sentences(asking, Text(Say.own_key_would_work, source=endpoint.label))
    return asking
