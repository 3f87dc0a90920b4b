"""A sentence that is put into a language once its reader is known."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from copilot_pipe.core.languages.chinese import SIMPLIFIED_CHINESE
from copilot_pipe.core.languages.english import Phrase, Say
from copilot_pipe.core.languages.french import FRENCH
from copilot_pipe.core.languages.german import GERMAN
from copilot_pipe.core.languages.indonesian import INDONESIAN
from copilot_pipe.core.languages.italian import ITALIAN
from copilot_pipe.core.languages.japanese import JAPANESE
from copilot_pipe.core.languages.korean import KOREAN
from copilot_pipe.core.languages.russian import RUSSIAN
from copilot_pipe.core.languages.spanish import SPANISH
from copilot_pipe.core.languages.traditional_chinese import TRADITIONAL_CHINESE
from copilot_pipe.core.languages.vietnamese import VIETNAMESE


class Text:
    def __init__(self, key: Phrase, **values: object) -> None:
        self.key = key
        self.values = values

    def render(self, language: str = "en", beyond_reach: Container[Phrase] = ()) -> str:
        """The reader cannot follow the advice of the texts in `beyond_reach`."""
        if self.key in beyond_reach:
            return Text(Say.two_sentences, first=self, second=Text(Say.tell_admin)).render(language)
        values = {
            name: value.render(language, beyond_reach) if isinstance(value, Text) else value
            for name, value in self.values.items()
        }
        table: dict[Any, str] = translations(language)
        return table.get(self.key, self.key.value).format(**values)


def translations(language: str) -> dict[Say, str]:
    """For a tag such as zh-TW, or an Accept-Language header."""
    base, *regions = re.split(r"[-_]", re.split(r"[,;]", language[:50].strip().lower())[0])
    if base == "zh" and {"tw", "hk", "mo", "hant"} & set(regions):
        return SIMPLIFIED_CHINESE | TRADITIONAL_CHINESE
    tables = {
        "zh": SIMPLIFIED_CHINESE,
        "ja": JAPANESE,
        "ko": KOREAN,
        "fr": FRENCH,
        "de": GERMAN,
        "it": ITALIAN,
        "es": SPANISH,
        "vi": VIETNAMESE,
        "id": INDONESIAN,
        "ru": RUSSIAN,
    }
    return tables.get(base, {})


def sentences(first: Text, *others: Text) -> Text:
    """Texts in a row, joined as the reader's language joins sentences."""
    return Text(Say.two_sentences, first=first, second=sentences(*others)) if others else first


def on_or_off(state: bool) -> Text:
    return Text(Say.on if state else Say.off)
