"""Reading lists, sizes, switches and addresses as people really write them."""

from __future__ import annotations

import json
import re
import unicodedata

from yarl import URL

from copilot_pipe.core.errors import SettingError
from copilot_pipe.core.languages.english import Say

SMALLEST_WINDOW = 1_000

SWITCH_WORDS = {
    **dict.fromkeys(("true", "on", "yes", "1"), True),
    **dict.fromkeys(("false", "off", "no", "0"), False),
}
# Open WebUI's editor and phones turn straight quotes into curly ones.
QUOTE_MARKS = "\"'`“”‘’"
# A list in brackets was pasted from JSON or YAML. Others may have been joined to it by commas.
PASTED_LIST = re.compile(
    rf"(?:^|(?<=,)) ?\[(?=\s*+[{QUOTE_MARKS}\]]|[^\[\],]*+,)"
    r"((?:[^\[\]]|\[[^\[\]]*+\])*+)\](?=\s*+(?:,|$))"
)
# People write exceptions so, and each would be read as one more name.
EXCEPTION_PATTERN = re.compile(
    r"(^|\s)([!^~-]|(except|excluding|exclude|without|but|not|minus|sauf|sans|außer|ausser|ohne"
    r"|excepto|exceto|salvo|menos|tranne|кроме):?(\s|$))|除了|除外",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Undo what keyboards and clipboards add: full-width signs, invisible marks, spaces."""
    # In slices, because normalising a long run of accents costs the square of its length.
    slices = (unicodedata.normalize("NFKC", text[n : n + 128]) for n in range(0, len(text), 128))
    return re.sub("[\ufeff\u200b]", "", text if text.isascii() else "".join(slices)).strip()


def unquoted(text: str) -> str:
    return text.strip(f" {QUOTE_MARKS}")


def read_value(text: str) -> str:
    """One value as people paste it, perhaps in quotation marks."""
    return unquoted(tidy(text))


def split_pair(item: str) -> tuple[str, str]:
    """`key=value` or `key: value`. The key may hold a colon, and is blank if there is none."""
    at = max(item.rfind("="), item.rfind(":"))
    return item[: max(at, 0)].strip(), item[at + 1 :].strip()


def read_list(text: str) -> tuple[str, ...]:
    listed = PASTED_LIST.sub(r"\1", tidy(text))
    if listed.startswith(("- ", "• ")):  # Each line has a bullet.
        listed = re.sub(r"(?m)^ *[-•] ", "", listed)
    items = map(unquoted, re.split(r"[,;、\t\r\n]", listed))
    return tuple(dict.fromkeys(item for item in items if item))


def read_plain_list(name: str, text: str) -> tuple[str, ...]:
    """A list that decides what is allowed, where a misread exception would allow its subject."""
    items = read_list(text)
    if exception := next(filter(EXCEPTION_PATTERN.search, items), ""):
        raise SettingError(Say.no_exceptions, name, value=exception[:200])
    return items


def read_denied(name: str, text: str) -> tuple[str, ...]:
    """Names or keywords in lower case. A pattern would match nothing, and so withhold nothing."""
    items = read_list(text.lower())
    if pattern := next((item for item in items if re.search(r"[*|]|^[!^]|\$$", item)), ""):
        raise SettingError(Say.no_patterns, name, value=pattern[:200])
    return items


def read_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    """One of the choices; the first if the value is blank."""
    choice = tidy(str(value or "")).lower() or choices[0]
    if choice not in choices:
        raise SettingError(Say.bad_choice, name, value=value, choices=", ".join(choices))
    return choice


def parameter_name(key: str) -> str:
    return tidy(key[:200]).lower().replace("-", "_").replace(" ", "_")


def read_switch(name: str, value: object) -> bool | None:
    """None means inherit."""
    word = tidy(str(value)).lower()
    if value is None or word in ("", "inherit"):
        return None
    if word not in SWITCH_WORDS:
        raise SettingError(Say.bad_choice, name, value=value, choices="on, off, inherit")
    return SWITCH_WORDS[word]


def read_windows(name: str, text: str) -> dict[str, int]:
    """`32k`, or `model=size` pairs. The key "" holds the size for every other model."""
    ungrouped = re.sub(r"(?<=\d)[,_ '](?=\d{3}(?![\w.=:/-]))", "", tidy(text))
    windows: dict[str, int] = {}
    for item in read_list(ungrouped):
        model, written = split_pair(item.lower())
        found = re.fullmatch(r"(\d{1,12}(?:\.\d{1,6})?) *([km]?)", written)
        size = int(float(found[1]) * {"": 1, "k": 1_000, "m": 1_000_000}[found[2]]) if found else 0
        if size < SMALLEST_WINDOW or "=" in model or windows.setdefault(model, size) != size:
            raise SettingError(Say.bad_window, name, value=item[:200])
    return windows


def read_json(name: str, text: str) -> object:
    def without_conflicts(pairs: list[tuple[str, object]]) -> dict[str, object]:
        """Two entries that lack the braces between them would send one's key to the other."""
        fields = dict(pairs)
        for key, value in pairs:
            if fields[key] is not value and fields[key] != value:
                raise SettingError(Say.given_twice, name, field=key[:40])
        return fields

    try:
        return json.loads(text.strip().lstrip("\ufeff"), object_pairs_hook=without_conflicts)
    except json.JSONDecodeError as error:
        # The text may hold a secret, so name only the place.
        raise SettingError(Say.bad_json, name, line=error.lineno, column=error.colno) from None
    except (ValueError, RecursionError):  # A number or a nesting is too large for Python.
        raise SettingError(Say.bad_json, name, line=1, column=1) from None


def read_pairs(name: str, value: object) -> dict[str, str]:
    """A JSON object of names and plain values."""
    if isinstance(value, str):
        value = read_json(name, value) if tidy(value) else {}
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[\w-]+", key.strip(), re.ASCII)
        and isinstance(item, str | int | float)
        and str(item).strip().isprintable()
        for key, item in value.items()
    ):
        raise SettingError(Say.bad_pairs, name)
    return {
        key.strip(): json.dumps(item) if isinstance(item, bool) else str(item).strip()
        for key, item in value.items()
    }


def read_secret(name: str, text: str) -> str:
    secret = re.sub(r"(?i)^bearer\s+", "", read_value(text))
    if not (secret.isascii() and secret.isprintable()):
        raise SettingError(Say.bad_secret, name)
    return secret


def read_base_url(name: str, text: str) -> URL:
    """The endpoint's root, also when the address of one of its routes was pasted."""
    try:
        url = URL(read_value(text))
        host = url.host
    except ValueError:
        raise SettingError(Say.bad_url, name) from None
    if url.scheme not in ("http", "https") or not host or url.user or url.password:
        raise SettingError(Say.bad_url, name)
    # Ollama's own API has these routes.
    path = re.sub(r"^/api/(chat|generate|tags)$", "/v1", url.path.rstrip("/"))
    root = re.sub(r"(/chat)?/completions$|/(responses|messages|models)$", "", path)
    return url.with_path(root).with_query(url.query)
