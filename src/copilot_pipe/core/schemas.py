"""Mending the common faults in tools' schemas, for each of which a provider refuses a request."""

from __future__ import annotations

from typing import Any

from copilot_pipe.core.json_values import Json, as_object

SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
INNER_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")


def repaired_schema(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(repaired_schema, schema))
    if not isinstance(schema, dict):
        return schema
    fixed = schema | {key: repaired_schema(schema[key]) for key in INNER_SCHEMAS if key in schema}
    for key in schema.keys() & SCHEMAS_BY_NAME:
        fixed[key] = {name: repaired_schema(s) for name, s in as_object(schema[key]).items()}
    if "array" in str(schema.get("type")) and schema.get("items") is None:
        fixed["items"] = {}
    if not isinstance(schema.get("required", []), list):
        del fixed["required"]
    return fixed


def tool_schema(parameters: object) -> Json:
    mended: Json = repaired_schema({"type": "object", "properties": {}, **as_object(parameters)})
    return mended
