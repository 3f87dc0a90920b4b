"""The gate: the only place that decides whether a chat may be summarised unasked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypedDict

from copilot_pipe.config.parsing import read_switch
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.providers.routes import Route
from copilot_pipe.providers.sources import Payer


class InfiniteSessionConfig(TypedDict, total=False):
    """The SDK's type of that name, declared here because the file must load without the SDK."""

    enabled: bool
    background_compaction_threshold: float
    buffer_exhaustion_threshold: float


@dataclass(frozen=True)
class CompactionDecision:
    """What the gate is built from, and how to explain it. Only the gate itself is obeyed."""

    enabled: bool
    decided_by: Text
    valve: str
    start_at: float
    wait_at: float
    remark: Text | None = None  # A remark explains a choice that was made and does not count.
    user_can_enable: bool = False  # Turning on their own valve would open the gate.


def read_thresholds(settings: Settings) -> tuple[float, float]:
    start_at, wait_at = settings.admin.COMPACTION_THRESHOLD, settings.admin.BUFFER_THRESHOLD
    if not 0 < start_at < wait_at <= 1:
        raise SettingError(Say.bad_thresholds, "COMPACTION_THRESHOLD", start=start_at, wait=wait_at)
    return start_at, wait_at


def decide_compaction(settings: Settings, route: Route, valve: str) -> CompactionDecision:
    """The most specific choice wins, but only the payer's side can say yes."""
    parameter, remark = valve.lower(), None
    # Each holds who chose, what they chose, and whether they may say yes.
    choices: list[tuple[Say, bool | None, bool]] = []
    if route.endpoint:
        choices.append((Say.by_endpoint, route.endpoint.compaction, True))
    overrides = [override for override in settings.overrides if override.valve == valve]
    choices += [(Say.by_workspace, o.asked, o.layer.may_widen) for o in overrides if o.layer.model]
    users_choice = read_switch(valve, getattr(settings.user, valve))
    choices.append((Say.by_user, users_choice, route.payer is Payer.USER))
    choices += [(Say.by_chat, o.asked, False) for o in overrides if not o.layer.model]
    others = [one.valve for one in settings.overrides if one.valve.startswith("INFINITE_SESSION")]
    if others and not overrides:
        remark = Text(Say.other_parameter, given=code_span(others[0].lower()), parameter=parameter)

    decider, enabled = Say.by_admin, bool(getattr(settings.shared.admin, valve))
    for who, choice, may_enable in choices:
        if choice is not None and (may_enable or not choice):
            decider, enabled = who, choice
    if users_choice and not enabled:
        remark = Text(Say.needs_own_key)
    decided_by = Text(decider, valve=valve, parameter=parameter)
    can_enable = route.payer is Payer.USER and decider is not Say.by_chat
    thresholds = read_thresholds(settings)
    return CompactionDecision(enabled, decided_by, valve, *thresholds, remark, can_enable)
