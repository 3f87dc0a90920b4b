"""Valves that a workspace model or a chat sets."""

import math
import random
from functools import reduce
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import pytest

from copilot_pipe.config.overrides import ParameterLayer
from copilot_pipe.config.settings import Settings
from copilot_pipe.config.valves import VALVE_SCOPES, AdminValves, PersonalValves, valve_groups
from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.languages.chinese_valves import CHINESE_GROUPS
from copilot_pipe.features.sandbox.access import Sandbox, decide_shell
from copilot_pipe.features.sandbox.packages import installable_names
from copilot_pipe.openwebui.host import Host

PER_CHAT = [name for name, scope in VALVE_SCOPES.items() if scope.per_chat]
# Every user has these as valves of their own, with no ceiling.
FREE = (
    *("REASONING_EFFORT", "SHOW_THINKING"),
    *("AGENT_TEAM_TAG", "AGENT_TEAM_MODEL_IDS", "AGENT_TEAM_LEADER"),
)
FIXED = (
    "SANDBOX_HOSTS",
    "COMPACTION_MODEL",
    "BYOK_CONTEXT_WINDOW",
    "COMPACTION_THRESHOLD",
    "BUFFER_THRESHOLD",
)


class Caller:
    has_browser = True

    def __init__(self, is_admin):
        self.is_admin = is_admin


def shells(settings):
    rank, access = ["none", "sandboxed", "unconfined"].index, settings.admin.SHELL_ACCESS
    return [rank(decide_shell(access, Caller(a), Sandbox("landlock"))) for a in (False, True)]


def packages(settings):
    return installable_names(SimpleNamespace(settings=settings), Host().server)


def allows_no_more(name, after, before):
    """It is written from what each valve does, so that it checks the declared scopes."""
    new, old = getattr(after.admin, name), getattr(before.admin, name)
    if name in FIXED:
        return new == old
    if name == "SHELL_ACCESS":
        return all(a <= b for a, b in zip(shells(after), shells(before), strict=True))
    if name == "SESSION_MODE":
        return after.session_modes >= before.session_modes
    if name == "PACKAGE_INSTALLS":
        return "*" in packages(before) or packages(after) <= packages(before)
    if name in ("DISABLED_SKILLS", "EXCLUDE_KEYWORDS"):
        return set(getattr(after, listed := LISTS[name])) >= set(getattr(before, listed))
    kind = AdminValves.model_fields[name].annotation
    if kind is int:
        return (new or math.inf) <= (old or math.inf)
    assert kind in (bool, float, float | None), f"Say here what makes {name} narrower."
    return old is None or (new is not None and new <= old)


LISTS = {"DISABLED_SKILLS": "disabled_skills", "EXCLUDE_KEYWORDS": "excluded_keywords"}


def some_values(chance):
    texts = ["a", "b", "a, b", "C;b", "*", "on", "off", '["a", "c"]']
    samples = {bool: [False, True], int: [0, 1, 50, 5_000], str: texts}
    values = {}
    for name in chance.sample(PER_CHAT, len(PER_CHAT) // 2):
        kind = AdminValves.model_fields[name].annotation
        choices = [choice for choice in get_args(kind) if isinstance(choice, str)]
        choices += [text for text in texts if text != "*"] if name in LISTS else []
        values[name] = chance.choice(choices or samples.get(kind, [0, 0.5, 3.0]))
    return values


def some_layer(chance, may_widen):
    spell = chance.choice([str.lower, str.upper, lambda name: f" {name.title()}".replace("_", "-")])
    values = {spell(name): value for name, value in some_values(chance).items()}
    return ParameterLayer(values, chance.choice(["", "Helper"]), may_widen)


def under(parameters, may_widen=False, **valves):
    layer = ParameterLayer(parameters, "Helper", may_widen)
    return Settings(AdminValves(**valves), Path()).under(layer)


def test_every_valve_has_a_scope_and_a_group():
    unclassified = AdminValves.model_fields.keys() - VALVE_SCOPES.keys()
    assert not unclassified, "Give each a scope in config/valves.py, such as SERVER_WIDE."
    for valves in (AdminValves, PersonalValves):
        assert set(valve_groups(valves).values()) <= CHINESE_GROUPS.keys()
        shown = valves.model_json_schema()["properties"]
        assert shown["BYOK_HEADERS"]["title"] == "Endpoints · BYOK_HEADERS"


def test_nobody_but_an_admin_widens_anything():
    chance = random.Random(26)
    for _ in range(150):
        stored = Settings(AdminValves(**some_values(chance)), Path())
        before = stored.under(some_layer(chance, True)) if chance.random() < 0.5 else stored
        after = reduce(Settings.under, [some_layer(chance, False) for _ in range(2)], before)
        assert [n for n in PER_CHAT if n not in FREE and not allows_no_more(n, after, before)] == []
        assert after.shared.admin.model_dump() == stored.admin.model_dump()


def test_an_admins_model_gets_exactly_what_it_asks_for():
    chance = random.Random(27)
    for _ in range(50):
        asked = some_values(chance)
        settings = under(asked, may_widen=True, **some_values(chance))
        assert settings.admin.model_dump(include=set(asked)) == asked


@pytest.mark.parametrize(
    ("name", "stored", "typed", "expected"),
    [
        ("SHELL_ACCESS", "auto", " “Off” ", "off"),
        ("ENABLE_MCP_SERVER", True, "No", False),
        ("ENABLE_MCP_SERVER", True, 0, False),
        ("ENABLE_MCP_SERVER", True, "inherit", True),
        ("TOOL_TIMEOUT", 0, "６０", 60),
        ("TOOL_TIMEOUT", 60, "", 60),
        ("MAX_PRICE", None, "2.5", 2.5),
        ("DISABLED_SKILLS", "a", ["b", "c"], "a, b, c"),
        ("PACKAGE_INSTALLS", "numpy, pandas", ["Pandas", "torch"], "pandas"),
        ("PACKAGE_INSTALLS", "“numpy”，“pandas”", "pandas", "pandas"),
        ("PACKAGE_INSTALLS", "numpy", False, "off"),
        ("PACKAGE_INSTALLS", "numpy", True, "numpy"),
        ("PACKAGE_INSTALLS", "* ", "numpy", "numpy"),
        ("SESSION_MODE", "interactive", "PLAN", "interactive, plan"),
    ],
)
def test_anyone_narrows_with_values_as_people_type_them(name, stored, typed, expected):
    assert getattr(under({name.lower(): typed}, **{name: stored}).admin, name) == expected


@pytest.mark.parametrize(
    ("name", "typed", "advice"),
    [
        ("SHELL_ACCESS", False, "auto, off"),
        ("SANDBOX_NETWORK", "maybe", "on or off"),
        ("TOOL_TIMEOUT", -1, "whole number"),
        ("TOOL_TIMEOUT", True, "whole number"),
        ("TOOL_TIMEOUT", "5 min", "whole number"),
        ("TOOL_TIMEOUT", 10**400, "whole number"),
        ("MAX_PRICE", "nan", "such as 0.5"),
        ("DISABLED_SKILLS", "a" * 20_001, "20,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_wrong_value_is_named_with_its_place(name, typed, advice):
    with pytest.raises(SettingError, match=f"{name} in .* `Helper` cannot be .*{advice}"):
        under({name.lower(): typed})


def test_not_even_an_admins_model_sets_credentials_addresses_or_paths():
    words = ("TOKEN", "KEY", "URL", "HOST", "HOSTS", "PATH", "DIR", "HEADERS", "ENDPOINTS", "VARS")
    names = [name for name in AdminValves.model_fields if name.endswith(words)]
    names.remove("SANDBOX_HOSTS")  # No key goes to these, and a model may need its own.
    for name in [*names, "AUDIT_LOG", "USER_BUDGET"]:
        with pytest.raises(SettingError, match=f"{name} can be set only") as refusal:
            under({name.lower(): "sk-secret"}, may_widen=True)
        assert "sk-secret" not in str(refusal.value)
