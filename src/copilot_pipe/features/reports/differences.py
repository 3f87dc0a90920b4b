"""The part of `/context` that says which settings differ from the admin's, and who set them."""

from __future__ import annotations

import json

from copilot_pipe.chat.open_chat import OpenChat
from copilot_pipe.config.valves import SERVER_WIDE, VALVE_SCOPES, PersonalValves
from copilot_pipe.core.languages.english import Say
from copilot_pipe.core.markup import code_span
from copilot_pipe.core.text import Text
from copilot_pipe.providers.sources import Payer
from copilot_pipe.spend.ceilings import is_own_seat

# A user's valve holds beside these of a model or a chat, and replaces the others.
ADDED_TOGETHER = {"EXCLUDE_KEYWORDS", "DISABLED_SKILLS", "SESSION_MODE"}


def setting_span(name: str, value: object) -> str:
    return code_span(f"{name} = {json.dumps(value, ensure_ascii=False)[:200]}")


def setting_differences(chat: OpenChat) -> list[Text]:
    """List the differences in the order in which they were applied, less those that were undone."""
    settings = chat.context.settings
    own = {
        name: value
        for name, value in settings.user
        # The valves that no chat can set hold secrets.
        if VALVE_SCOPES.get(name, SERVER_WIDE).per_chat
        and value != PersonalValves.model_fields[name].default
    }
    in_effect = {name for name in own if has_effect(name, chat)}
    replaced = in_effect - ADDED_TOGETHER
    lines = []
    for override in settings.overrides:
        if override.asked == override.before:
            continue
        name, origin = override.valve, override.layer.origin
        if override.value == override.before:
            setting = setting_span(name, override.asked)
            lines.append(Text(Say.setting_ignored, setting=setting, origin=origin))
        elif override.value == getattr(settings.admin, name) and name not in replaced:
            setting = setting_span(name, override.value)
            lines.append(Text(Say.setting_from, setting=setting, origin=origin))
    for name, value in own.items():
        key = Say.setting_from if name in in_effect else Say.setting_without_effect
        lines.append(Text(key, setting=setting_span(name, value), origin=Text(Say.of_user)))
    return lines


def has_effect(name: str, chat: OpenChat) -> bool:
    """Whether a valve that the user has set counts on this route."""
    settings, route, decision = chat.context.settings, chat.route, chat.decision
    value = getattr(settings.user, name)
    for ceiling in ("MAX_MULTIPLIER", "MAX_PRICE"):
        if name == ceiling:
            return bool(value == settings.ceiling(ceiling, own_seat=is_own_seat(route.source)))
    if name in ("INFINITE_SESSION", "INFINITE_SESSION_BYOK"):
        return decision.valve == name and decision.enabled == (value == "on")
    if name == "BYOK_CONTEXT_WINDOW":
        return route.is_byok_model and route.payer is Payer.USER
    return True
