"""Compaction policy: the only place that decides whether a chat may be summarised."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .errors import PipeError
from .route import Route, prompt_limit
from .settings import Settings, parameter_name
from .texts import Text
from .typed_input import read_switch

if TYPE_CHECKING:
    from copilot.session import InfiniteSessionConfig

ASSUMED_WINDOW = 128_000
UNLIMITED_WINDOW = 1_000_000_000


@dataclass(frozen=True)
class CompactionPolicy:
    enabled: bool
    decided_by: Text
    valve: str
    start_at: float
    wait_at: float
    limit: int  # tokens that a prompt may hold, known or assumed

    @property
    def runtime_limit(self) -> int:
        """The runtime compacts and truncates near its limit whatever `enabled` says."""
        return self.limit if self.enabled else UNLIMITED_WINDOW

    @property
    def infinite_sessions(self) -> InfiniteSessionConfig:
        return {
            "enabled": self.enabled,
            "background_compaction_threshold": self.start_at if self.enabled else 1.0,
            "buffer_exhaustion_threshold": self.wait_at if self.enabled else 1.0,
        }


def read_thresholds(settings: Settings) -> tuple[float, float]:
    start_at, wait_at = settings.admin.COMPACTION_THRESHOLD, settings.admin.BUFFER_THRESHOLD
    if not 0 < start_at < wait_at <= 1:
        raise PipeError("bad_thresholds", start=start_at, wait=wait_at)
    return start_at, wait_at


def decide_compaction(settings: Settings, route: Route) -> CompactionPolicy:
    """The most specific choice wins, but only the payer's side can say yes."""
    start_at, wait_at = read_thresholds(settings)
    valve = "INFINITE_SESSION_BYOK" if route.is_byok_model else "INFINITE_SESSION"
    choices: list[tuple[str, bool | None, bool]] = []  # who, what, whether they may say yes
    if route.endpoint:
        choices.append(("by_endpoint", route.endpoint.compaction, True))
    if model := settings.workspace_model:
        parameters = {parameter_name(key): value for key, value in model.parameters.items()}
        choice = read_switch(valve.lower(), parameters.get(valve.lower()))
        choices.append(("by_workspace", choice, model.by_admin))
    choices.append(
        ("by_user", read_switch(valve, getattr(settings.user, valve)), route.is_users_own)
    )

    source, enabled = "by_admin", bool(getattr(settings.admin, valve))
    for who, choice, may_enable in choices:
        if choice is not None and (may_enable or not choice):
            source, enabled = who, choice
    decided_by = Text(source, valve=valve, parameter=valve.lower())
    limit = route.limit or prompt_limit(ASSUMED_WINDOW)
    return CompactionPolicy(enabled, decided_by, valve, start_at, wait_at, limit)
