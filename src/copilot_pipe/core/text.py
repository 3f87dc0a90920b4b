"""A sentence that is put into a language once its reader is known."""

from __future__ import annotations

from copilot_pipe.core.languages.chinese import SIMPLIFIED_CHINESE
from copilot_pipe.core.languages.english import Say


class Text:
    def __init__(self, key: Say, **values: object) -> None:
        self.key = key
        self.values = values

    def render(self, language: str = "en") -> str:
        values = {
            name: value.render(language) if isinstance(value, Text) else value
            for name, value in self.values.items()
        }
        return translations(language).get(self.key, self.key.value).format(**values)


def translations(language: str) -> dict[Say, str]:
    return SIMPLIFIED_CHINESE if language.strip().lower().startswith("zh") else {}


def on_or_off(state: bool) -> Text:
    return Text(Say.on if state else Say.off)
