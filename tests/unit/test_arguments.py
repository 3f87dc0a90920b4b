"""A tool's arguments may change their form on the way to it, but never their values."""

import json
import random

import pytest

from copilot_pipe.agent.arguments import conformed_arguments

TEXTS = (
    *("McKay", "007", "12", "1.10", "True", "None", "null", "NaN", "", " a ", "O'Neil", "İß😀"),
    *('say "True"', "a\\b\n", '["a"]', '{"A": 1}', "[1]", "1-5", "12345678901234567890123"),
)
SCALARS = {
    "string": TEXTS,
    "integer": (0, -1, 7, 2**53 + 1, 10**30 + 1),
    "number": (0.5, -2.25, 1e-7, 3),
    "boolean": (True, False),
}
INTEGERS = {"type": "array", "items": {"type": "integer"}}


def received(value, schema):
    return conformed_arguments({"x": value}, {"properties": {"x": schema}}).get("x", "left out")


def valid_case(dice, depth=3):
    """A value, and a schema that allows it."""
    kind = dice.choice(
        [*SCALARS, "null", *(["array", "object", "object", "anyOf"] if depth else [])]
    )
    if kind == "null":
        return None, dice.choice(
            [{"type": ["string", "null"]}, {"type": "integer", "nullable": True}, {}]
        )
    if kind in SCALARS:
        return dice.choice(SCALARS[kind]), {"type": kind}
    cases = {name: valid_case(dice, depth - 1) for name in dice.sample(TEXTS, 3)}
    values, schemas = map(list, zip(*cases.values(), strict=True))
    if kind == "anyOf":
        return values[0], {"anyOf": dice.sample(schemas, 3)}
    if kind == "array":
        return values, {"type": "array", "items": {"anyOf": schemas}}
    properties = dict(zip(cases, schemas, strict=True))
    return dict(zip(cases, values, strict=True)), {"type": "object", "properties": properties}


@pytest.mark.parametrize("seed", range(5))
def test_random_values_arrive_as_they_were_meant(seed):
    dice = random.Random(seed)
    for value, schema in (valid_case(dice) for _ in range(500)):
        is_container = schema.get("type") in ("array", "object")
        for sent in [value, *([json.dumps(value), repr(value)] if is_container else [])]:
            assert repr(received(sent, schema)) == repr(value), (sent, schema)


@pytest.mark.parametrize(
    ("sent", "schema", "expected"),
    [
        (
            '{"Name": "McKay", "Active": True}',
            {"type": "object"},
            {"Name": "McKay", "Active": True},
        ),
        ("TRUE", {"type": "boolean"}, True),
        ("None", {"type": ["array", "null"]}, None),
        ("007", {"type": "integer"}, "007"),
        ("Infinity", {"type": "number"}, "Infinity"),
        (1.2345678901234567e19, {"type": "integer"}, 1.2345678901234567e19),
        ("10, -1", INTEGERS, [10, -1]),
        ("2024-12-31", INTEGERS, ["2024-12-31"]),
        ("1", {"anyOf": [{"$ref": "#/$defs/Level"}, {"type": "integer"}]}, "1"),
        (["12", "3"], INTEGERS | {"prefixItems": [{"type": "string"}]}, ["12", "3"]),
        (None, {"type": "string"}, "left out"),
    ],
)
def test_a_value_is_read_or_left_for_the_tool_to_refuse(sent, schema, expected):
    assert repr(received(sent, schema)) == repr(expected)
