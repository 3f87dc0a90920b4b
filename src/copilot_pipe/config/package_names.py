"""Reading PACKAGE_INSTALLS."""

from __future__ import annotations

import re

from copilot_pipe.config.parsing import SWITCH_WORDS, read_plain_list, unquoted
from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.languages.english import Say

EVERY_PACKAGE = "*"
PACKAGE_WORDS = {
    **SWITCH_WORDS,
    **dict.fromkeys((EVERY_PACKAGE, "all", "any", "everything", "enabled"), True),
    **dict.fromkeys(("none", "nothing", "disabled"), False),
}
# A word of digits and dots is a version, as in "duckdb 1.1".
PACKAGE_NAME = re.compile(r"(?!v?[\d.]+$)(@[\w.-]+/)?[a-z0-9]([\w.-]*[a-z0-9])?", re.ASCII)


def project_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def only_allowed(names: set[str]) -> str:
    return f"The admin allows only {', '.join(sorted(names))} (PACKAGE_INSTALLS)."


def read_packages(text: str) -> set[str]:
    """Give the allowed names, or `EVERY_PACKAGE` alone."""
    items = read_plain_list("PACKAGE_INSTALLS", text.lower())
    for item in items:
        if item in PACKAGE_WORDS:
            is_clear = PACKAGE_WORDS[item] or len(items) == 1
        else:
            words = map(unquoted, item.split())
            is_clear = all(PACKAGE_NAME.fullmatch(w) and w not in PACKAGE_WORDS for w in words)
        if not is_clear:
            raise SettingError(Say.bad_packages, "PACKAGE_INSTALLS", value=item[:200])
    if any(map(PACKAGE_WORDS.get, items)):
        return {EVERY_PACKAGE}
    names = (unquoted(word) for item in items for word in item.split())
    return {project_name(name) for name in names if name not in PACKAGE_WORDS}


def common_packages(now: str, asked: str) -> str:
    """Keep the names that both lists allow."""
    if not (wanted := read_packages(asked)):
        return "off"
    try:
        allowed = read_packages(now)
    except SettingError:
        return now  # Such a value allows nothing, and is named where the agent would use it.
    if EVERY_PACKAGE in wanted:
        return now
    return asked if EVERY_PACKAGE in allowed else ", ".join(sorted(allowed & wanted)) or "off"
