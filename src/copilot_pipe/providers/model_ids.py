"""What a model id means. The id alone decides between Copilot and an endpoint."""

from __future__ import annotations

import re

OFFICIAL_PREFIXES = ("github_copilot_sdk-", "copilotsdk-", "copilot - ", "copilot-")
PLACEHOLDER_IDS = ("no_credentials", "warming_up", "none", "own_model", "own_copilot")
NAMED_ID = re.compile(r"byok:([^/]*)/(.+)")
HOST_SOURCE = "@host"  # No entry of BYOK_ENDPOINTS can have this name.


def problem_id(number: int) -> str:
    """The id of a menu entry that only reports a problem."""
    return f"byok:@problem/{number + 1}" if number else "none"


def is_notice(model_id: str) -> bool:
    return model_id in ("warming_up", "none") or model_id.startswith("byok:@problem/")


def is_byok_id(model_id: str) -> bool:
    return not model_id.startswith(OFFICIAL_PREFIXES)


def official_name(model_id: str) -> str:
    prefix = next(prefix for prefix in OFFICIAL_PREFIXES if model_id.startswith(prefix))
    return model_id.removeprefix(prefix)


def byok_id(endpoint_name: str, model: str) -> str:
    """Verbatim, as upstream has it, unless that would read as another kind of id."""
    plain = is_byok_id(model) and model not in PLACEHOLDER_IDS and not NAMED_ID.match(model)
    return model if plain and not endpoint_name else f"byok:{endpoint_name}/{model}"


def split_byok_id(model_id: str) -> tuple[str, str]:
    named = NAMED_ID.fullmatch(model_id)
    return (named[1], named[2]) if named else ("", model_id)
