"""Valves that a workspace model or a chat sets through its parameters."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, get_args

from pydantic import ValidationError

from copilot_pipe.config.package_names import common_packages, read_packages
from copilot_pipe.config.parsing import parameter_name, read_value
from copilot_pipe.config.spelling import is_within_slips
from copilot_pipe.config.valves import PACKAGE_LIST, SERVER_WIDE, VALVE_SCOPES, AdminValves
from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.json_values import Json
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text

MAX_USER_VALVE = 20_000  # The unit is characters.
LARGEST_SETTING = 10**9
# In exactly this spelling, these are parameters of Open WebUI, OpenRouter and other gateways.
PROVIDERS_OWN = ("reasoning_effort", "reasoningEffort", "debug")
LETTERS_FOR_TWO_SLIPS = 12  # Two slips can make a shorter name another word.


@dataclass(frozen=True)
class ParameterLayer:
    """The parameters of one stored model or, without a name, those of the chat itself."""

    parameters: Json
    model: str = ""
    may_widen: bool = False

    @property
    def origin(self) -> Text:
        return Text(Say.of_model, model=code_span(self.model)) if self.model else Text(Say.of_chat)


@dataclass(frozen=True)
class Override:
    valve: str
    layer: ParameterLayer
    asked: Any
    before: Any
    value: Any


def valve_named(parameter: str) -> str:
    """The valve that a parameter names, or nearly. It is blank for a provider's parameter."""
    return "" if parameter in PROVIDERS_OWN else nearest_valve(parameter_name(parameter).upper())


@lru_cache(maxsize=1_000)
def nearest_valve(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name)
    for slips in range(3 if len(letters) >= LETTERS_FOR_TWO_SLIPS else 2):
        for valve in AdminValves.model_fields:
            if is_within_slips(letters, valve.replace("_", ""), slips):
                return valve
    return ""


def read_override(name: str, given: object, origin: Text) -> Any:
    """The value as the valve's own type."""
    if not VALVE_SCOPES.get(name, SERVER_WIDE).per_chat:
        raise SettingError(Say.server_wide, name, origin=origin)  # The value may be a secret.
    items = given if isinstance(given, list) else [given]
    text = ", ".join(item if isinstance(item, str) else json.dumps(item) for item in items)
    if len(text) <= MAX_USER_VALVE and not isinstance(given, dict):
        with contextlib.suppress(ValidationError):
            value = getattr(AdminValves.model_validate({name: read_value(text)}), name)
            # In much of the world "1.000" is a thousand.
            is_unclear = isinstance(value, int) and re.search(r"\.\d{3}", text)
            if isinstance(value, str) or value is None:
                return value
            if 0 <= value <= LARGEST_SETTING and not is_unclear:
                return value
    kind: Any = AdminValves.model_fields[name].annotation
    choices = ", ".join(choice for choice in get_args(kind) if isinstance(choice, str))
    wording = {bool: Say.a_switch, str: Say.a_text, int: Say.a_count}.get(kind, Say.a_number)
    expected = choices or Text(wording, length=MAX_USER_VALVE, limit=LARGEST_SETTING)
    shown = code_span(text[:100])
    raise SettingError(Say.bad_override, name, origin=origin, value=shown, expected=expected)


def read_parameter(key: str, given: object, origin: Text) -> Any:
    name = valve_named(key)
    if parameter_name(key).upper() != name:
        raise SettingError(Say.nearly_a_valve, name, typed=code_span(key[:100]), origin=origin)
    value = read_override(name, given, origin)
    if VALVE_SCOPES[name] is PACKAGE_LIST:
        try:
            read_packages(value)
        except SettingError as error:
            raise SettingError(Say.bad_parameter, name, origin=origin, cause=error.text) from None
    return value


def apply_layer(valves: AdminValves, layer: ParameterLayer) -> list[Override]:
    """Two spellings of one name both count, the later on top of the earlier."""
    overrides, values = [], dict[str, Any]()
    for key, given in layer.parameters.items():
        name = valve_named(key)
        if name and given is not None and str(given).strip().lower() not in ("", "inherit"):
            asked, scope = read_parameter(key, given, layer.origin), VALVE_SCOPES[name]
            now = values.get(name, getattr(valves, name))
            narrow = common_packages if scope is PACKAGE_LIST else scope.narrow
            values[name] = asked if layer.may_widen else narrow(now, asked)
            overrides.append(Override(name, layer, asked, now, values[name]))
    return overrides
