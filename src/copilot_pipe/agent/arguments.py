"""Arguments as models really send them, put into the form that a tool expects."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
import unicodedata
from pathlib import Path
from typing import Any

from copilot_pipe.core.errors import ToolError
from copilot_pipe.core.json_values import Json, as_object, as_objects, as_text, parse_json
from copilot_pipe.core.messages import CUT_OFF
from copilot_pipe.workspace.paths import is_inside

JSON_TYPES = {
    str: "string",
    int: "integer number",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
LONGEST_LITERAL = 200_000  # Rewriting a longer one would hold up other chats.
LARGEST_EXACT_FLOAT = 2**53  # Beyond it, the last digits of a whole number would be made up.
WORDS = {"true": "true", "false": "false", "null": "null", "none": "null"}
# A string runs to the text's end if it is never closed, so that no part is scanned twice.
STRING_OR_WORD = re.compile(r""""(?:[^"\\]|\\.)*+"?|'((?:[^'\\]|\\.)*+)('?)|[A-Za-z]+""", re.S)
OTHER_QUOTING = {"\\'": "'", '"': '\\"'}
LOOK_ALIKES = str.maketrans("‘’ʼ“”‐‑‒–—−", "'''\"\"------")
# Models fall back on the names that other agents' tools give these arguments.
OTHER_NAMES = {
    "path": ("file_path", "filename"),
    "filename": ("path", "file_path"),
    "file_text": ("content", "contents"),
    "tool": ("name",),
    "old_str": ("old_string",),
    "new_str": ("new_string",),
}


def alternatives(schema: Json) -> list[Json]:
    return as_objects(schema.get("anyOf") or schema.get("oneOf"))


def schema_options(schema: Json) -> dict[str, Json]:
    """Map each type that a schema allows to the part of the schema that describes it."""
    if not schema.get("type") and not all(part.get("type") for part in alternatives(schema)):
        return {}  # An alternative without a type may allow the value as it is.
    options: dict[str, Json] = {}
    for part in (schema, *alternatives(schema)):
        for kind in re.findall(r"\w+", str(part.get("type", ""))):
            # Of two shapes of one type, either may be the one that is meant.
            options[kind] = {} if kind in options else part
    return options


def allows_null(schema: Json) -> bool:
    is_open = not schema.keys() & {"type", "$ref", "allOf", "anyOf", "oneOf", "enum"}
    is_named = "null" in str(schema.get("type")) or bool(schema.get("nullable"))
    return is_open or is_named or any(map(allows_null, alternatives(schema)))


def as_json_token(token: re.Match[str]) -> str:
    if not token[2]:
        return WORDS.get(token[0].lower(), token[0])
    inner = re.sub(r'\\.|"', lambda mark: OTHER_QUOTING.get(mark[0], mark[0]), token[1])
    return f'"{inner}"'


def read_literal(text: str) -> Any:
    """Read JSON, also with Python's words and quotes. The text within strings stays as it is."""
    parsed = parse_json(text)
    if parsed is None and len(text) <= LONGEST_LITERAL:
        parsed = parse_json(STRING_OR_WORD.sub(as_json_token, text))
    return None if isinstance(parsed, float) and not math.isfinite(parsed) else parsed


def readings_of(value: Any, options: dict[str, Json]) -> list[Any]:
    """List what the value may stand for, the likeliest first."""
    if not isinstance(value, str):
        is_whole = type(value) is float and value.is_integer() and abs(value) < LARGEST_EXACT_FLOAT
        text = [json.dumps(value, ensure_ascii=False)] if type(value) in (int, float, dict) else []
        return [value, *([int(value)] if is_whole else []), *text, [value]]
    if "null" in options and WORDS.get(value.strip().lower()) == "null":
        return [None]
    parsed = read_literal(value)
    numbers = re.fullmatch(r"-?\d+([, ]+-?\d+)+", value) and re.findall(r"-?\d+", value)
    holds_numbers = as_object(options.get("array", {}).get("items")).get("type") == "integer"
    return [*([] if parsed is None else [parsed]), (holds_numbers and numbers) or [value]]


def conformed(value: Any, schema: Json) -> Any:
    """Coerce a value to its schema's type. If that fails, leave it for the tool to refuse."""
    options = schema_options(schema)
    if value is None or not options or (isinstance(value, str) and "string" in options):
        return value
    for reading, (kind, part) in itertools.product(readings_of(value, options), options.items()):
        if kind in JSON_TYPES.get(type(reading), "").split():
            if kind == "array":
                items = {} if "prefixItems" in part else as_object(part.get("items"))
                return [conformed(item, items) for item in reading]
            return conformed_arguments(reading, part) if kind == "object" else reading
    return value


def as_meant(name: str, value: Any, schema: Json) -> Any:
    """Two arguments of the file tools come as text that would mean something else elsewhere."""
    if not isinstance(value, str) or "array" not in schema_options(schema):
        return value
    if name == "view_range":
        return re.sub(r"^(\d+)(-| - )", r"\1,", value)
    return (name == "paths" and value.startswith('["') and parse_json(value)) or value


def conformed_arguments(arguments: Json, schema: Json) -> Json:
    """A null stands for an omitted argument, unless the schema requires one or allows a null."""
    parts = {name: as_object(part) for name, part in as_object(schema.get("properties")).items()}
    optional = [name for name in parts if name not in (schema.get("required") or ())]
    return {
        name: conformed(as_meant(name, value, parts[name]), parts[name]) if name in parts else value
        for name, value in arguments.items()
        if value is not None or name not in optional or allows_null(parts[name])
    }


def with_own_names(arguments: Json, schema: Json) -> Json:
    known = as_object(schema.get("properties")).keys()
    own = {other: name for name in known - arguments.keys() for other in OTHER_NAMES.get(name, ())}
    return {key if key in known else own.get(key, key): value for key, value in arguments.items()}


def appearance(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).translate(LOOK_ALIKES)
    return "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")


def existing_spelling(root: Path, path: str) -> str:
    """Respell a missing path as the one on disk that looks the same, if there is one. It blocks."""
    found, path = Path(), path.removeprefix(f"{root}/")
    if not is_inside(root, path) or os.path.lexists(root / path):
        return path
    for part in Path(path).parts:
        is_folder = is_inside(root, str(found)) and (root / found).is_dir()
        names = os.listdir(root / found) if is_folder else []
        alike = [name for name in names if appearance(name) == appearance(part)]
        found /= alike[0] if len(alike) == 1 else part
    return str(found)


def refuse_if_broken(arguments: Json, schema: Json) -> None:
    """Name the true cause, where the arguments could not be read at all."""
    advice = "Nothing was done. Write a long text in several smaller calls."
    if CUT_OFF in arguments:
        raise ToolError(f"The call was cut off at your limit of output tokens. {advice}")
    takes_input = "input" in as_object(schema.get("properties"))
    if arguments.keys() == {"input"} and not takes_input and (text := as_text(arguments["input"])):
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
                raise ToolError(f"The arguments' JSON ends too early. {advice}") from None
            place = text[max(error.pos - 30, 0) : error.pos + 10]
            raise ToolError(
                f"The arguments are not valid JSON: {error.msg}, near `{place}`. Escape quotation "
                "marks and line breaks within strings."
            ) from None
