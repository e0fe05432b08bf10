"""The broker's own check, reached by code that goes round the one in the sandbox."""

import json

import jsonschema
import pytest
from api.tools.agent import converse

TREE = {"$ref": "#/$defs/a~1b"}
VALUES = [
    None,
    True,
    0,
    1,
    1.0,
    2.5,
    6,
    "",
    "ab",
    "語語語",
    "2024-01",
    [],
    [1],
    [1, 1.0],
    [1, "a"],
    ["a", 1, 2],
    [[[]]],
]
VALUES += [{}, {"a": 1}, {"a": "x", "b": 2}, {"x1": 1, "long": 2}]
SCHEMAS = [
    False,
    {"type": "integer"},
    {"type": ["string", "null"]},
    {"enum": [1, "ab", [1], {"a": 1.0}]},
    {"const": 0},
    {"minimum": 1, "exclusiveMaximum": 6},
    {"exclusiveMinimum": 0, "maximum": 2.5, "multipleOf": 0.5},
    {"multipleOf": 2},
    {"minLength": 1, "maxLength": 3},
    {"pattern": r"^\d{4}-\d\d$"},
    {"items": {"type": "number"}, "minItems": 1, "uniqueItems": True},
    {"prefixItems": [{"type": "string"}], "items": {"type": "integer"}, "maxItems": 3},
    {"contains": {"type": "number"}, "maxContains": 1},
    {"properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False},
    {"patternProperties": {"^x": {"const": 1}}, "additionalProperties": {"const": 2}, "minProperties": 1},
    {"propertyNames": {"maxLength": 2}, "dependentRequired": {"a": ["b"]}},
    {"anyOf": [{"type": "string"}, {"type": "array"}], "not": {"const": ""}},
    {"oneOf": [{"type": "integer"}, {"minimum": 1}]},
    {"allOf": [{"type": "number"}, {"minimum": 1}]},
    {"if": {"type": "string"}, "then": {"minLength": 3}, "else": {"type": "array"}},
    TREE,
]
CALL_ALL = """
import json
from cellblock_kernel import tool_line
tool_line.current().ask('list').result()
futures = [tool_line.current().ask('call', name=name, arguments={'v': value}) for name, value in json.loads(input())]
print(json.dumps([str(future.exception() or '') for future in futures]))"""


def whole(schema):
    return {"properties": {"v": schema}, "$defs": {"a/b": {"type": "array", "items": TREE}}}


def faults(sandbox, schemas, values):
    tools = [{"name": str(index), "input_schema": whole(schema)} for index, schema in enumerate(schemas)]
    calls = [(tool["name"], value) for tool in tools for value in values]
    return json.loads(converse(sandbox, CALL_ALL, lambda _: {}, tools, stdin=json.dumps(calls)).stdout)


def test_the_broker_agrees_with_a_reference_validator(sandbox):
    cases = [(schema, value) for schema in SCHEMAS for value in VALUES]
    accepted = [case for case, fault in zip(cases, faults(sandbox, SCHEMAS, VALUES)) if not fault]
    valid = [case for case in cases if jsonschema.Draft202012Validator(whole(case[0])).is_valid({"v": case[1]})]
    assert repr(accepted) == repr(valid) and 0 < len(valid) < len(cases)


@pytest.mark.parametrize(
    "schema, value, said",
    [
        (
            {"items": {"properties": {"n": {"maximum": 3}}}},
            [{}, {"n": 4}],
            "arguments.v[1].n: is above the maximum of 3",
        ),
        ({"not": {"$ref": "#/properties/v"}}, 1, "nests too deeply"),
        ({"$ref": "https://example.invalid/schema"}, 1, "has nothing at"),
        ({"pattern": "("}, "a", "malformed pattern"),
        ({"not": {"pattern": "^(a+)+$"}}, "a" * 60 + "!", "too many steps"),
        ({"uniqueItems": True}, list(range(5000)), "too many steps"),
    ],
)
def test_a_fault_names_its_place_and_an_endless_check_is_refused(shared, schema, value, said):
    assert said in faults(shared, [schema], [value])[0]
