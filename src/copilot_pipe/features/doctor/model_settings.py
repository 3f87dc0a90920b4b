"""The part of `/doctor` that knows which of the host's models set valves of their own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce

from copilot_pipe.config.overrides import ParameterLayer
from copilot_pipe.config.parsing import read_windows
from copilot_pipe.config.settings import Settings
from copilot_pipe.core.errors import PipeError
from copilot_pipe.core.markup import code_span

MOST_NAMED_MODELS = 20


@dataclass
class ModelSettings:
    """Each model's name, with its settings or with the reason why it has none that work."""

    usable: list[tuple[str, Settings]] = field(default_factory=list)
    broken: list[tuple[str, PipeError]] = field(default_factory=list)

    def differing(
        self, shared: Settings, aspect: Callable[[Settings], Hashable]
    ) -> list[tuple[str, Settings]]:
        """One entry for each other value of that aspect, named after the models that have it."""
        groups: defaultdict[Hashable, list[tuple[str, Settings]]] = defaultdict(list)
        for name, settings in self.usable:
            groups[aspect(settings)].append((name, settings))
        groups.pop(aspect(shared), None)
        return [(model_names([name for name, _ in g]), g[0][1]) for g in groups.values()]


def read_model_settings(
    shared: Settings, models: Iterable[Sequence[ParameterLayer]]
) -> ModelSettings:
    found = ModelSettings()
    for layers in models:
        try:
            settings = reduce(Settings.under, layers, shared)
            if settings.admin.BYOK_CONTEXT_WINDOW != shared.admin.BYOK_CONTEXT_WINDOW:
                read_windows("BYOK_CONTEXT_WINDOW", settings.admin.BYOK_CONTEXT_WINDOW)
            found.usable.append((layers[-1].model, settings))
        except PipeError as failure:
            found.broken.append((layers[-1].model, failure))
    return found


def model_names(names: Sequence[str]) -> str:
    more = ["…"] if len(names) > MOST_NAMED_MODELS else []
    return ", ".join([*map(code_span, names[:MOST_NAMED_MODELS]), *more])


def shell_aspect(settings: Settings) -> tuple[str, bool, str]:
    """Who has a shell, and what its sandbox is to reach."""
    admin = settings.admin
    access = admin.SHELL_ACCESS if admin.ENABLE_AGENT_TOOLS else "off"
    is_sandboxed = access in ("auto", "unconfined_admins")
    return access, admin.SANDBOX_NETWORK and is_sandboxed, admin.SANDBOX_HOSTS * is_sandboxed


def compaction_aspect(settings: Settings) -> tuple[object, ...]:
    admin = settings.admin
    switches = admin.INFINITE_SESSION, admin.INFINITE_SESSION_BYOK
    return *switches, admin.COMPACTION_MODEL, admin.COMPACTION_THRESHOLD, admin.BUFFER_THRESHOLD
