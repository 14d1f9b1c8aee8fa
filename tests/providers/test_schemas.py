"""A schema may be loosened to fit a provider, but never made to force another answer."""

import copy

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from providers.calling import DIALECTS, request
from rowpack import Job
from rowpack.providers.resolve import resolve
from standins.chat import see

TEXT = {"type": "string"}


def record(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def enforced(dialect, schema):
    """The schema that the provider is asked to enforce, or None."""
    before = copy.deepcopy(schema)
    body = resolve(f"{dialect}/m").body(request(schema=schema))
    assert schema == before
    if dialect == "openai" and not body.get("response_format", {}).get("json_schema", {}).get(
        "strict"
    ):
        return None
    return see(dialect, body).schema


class Place(BaseModel):
    name: str = Field(min_length=1, max_length=9)
    rank: int | None = Field(ge=1, le=5)


class Trip(BaseModel):
    places: list[Place] = Field(min_length=2, max_length=3)
    home: Place = Field(description="Where it starts")


PLACE = {"name": "Oslo", "rank": None}
# A schema, and an answer that it allows and that must stay possible.
CASES = {
    "pydantic": (Trip.model_json_schema(), {"places": [PLACE, PLACE], "home": PLACE}),
    "optional": (record(["b"], a=TEXT, b=TEXT), {"a": "x"}),
    "map": (record(a={"type": "object", "additionalProperties": TEXT}), {"a": {"k": "v"}}),
    "free object": (record(a={"type": "object"}), {"a": {"k": 1}}),
    "any value": (record(a={}), {"a": [1, {"k": 2}]}),
    "any items": (record(a={"type": "array"}), {"a": [1, "x"]}),
    "tuple": (
        record(a={"type": "array", "prefixItems": [TEXT], "items": {"type": "integer"}}),
        {"a": ["x", 1]},
    ),
    "one of": (record(a={"oneOf": [TEXT, {"type": "integer"}]}), {"a": 1}),
    "const": (record(a={"const": True}), {"a": True}),
    "null in enum": (record(a={"enum": ["x", None]}), {"a": None}),
    "all of": (record(a=TEXT) | {"allOf": [record(b=TEXT)]}, {"a": "x", "b": "y"}),
    "branches": (record(a=TEXT) | {"anyOf": [record(b=TEXT)]}, {"a": "x", "b": "y"}),
    "unlisted required": (record(a=TEXT) | {"required": ["a", "b"]}, {"a": "x", "b": 1}),
    "patterns": (record(a=TEXT) | {"patternProperties": {"^x": TEXT}}, {"a": "x", "x1": "y"}),
    "keywords as names": (
        record(type=TEXT, minLength=TEXT, enum=TEXT, properties=TEXT),
        {"type": "a", "minLength": "b", "enum": "c", "properties": "d"},
    ),
    "recursive": (
        record(kids={"type": "array", "items": {"$ref": "#"}}),
        {"kids": [{"kids": []}]},
    ),
    "inner pointer": (record(a=TEXT, b={"$ref": "#/properties/a"}), {"a": "x", "b": "y"}),
    "old style": (
        record(
            a={"type": "number", "minimum": 0, "exclusiveMaximum": 1}, b={"$ref": "#/definitions/t"}
        )
        | {"definitions": {"t": TEXT}},
        {"a": 0.5, "b": "x"},
    ),
    "array root": ({"type": "array", "items": TEXT}, ["x"]),
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", CASES)
def test_a_valid_answer_stays_possible(dialect, name):
    schema, answer = CASES[name]
    assert jsonschema_rs.is_valid(schema, answer)
    sent = enforced(dialect, schema)
    if (dialect, name) == ("openai", "optional"):
        answer = answer | {"b": None}
    assert sent is None or jsonschema_rs.is_valid(sent, answer)


def test_an_optional_field_keeps_strict_mode_and_its_null_is_no_misfit(serve):
    server = serve(lambda seen: '{"a": "x", "b": null}')
    run = Job("{text}", model=server.model, schema=CASES["optional"][0]).run({"text": ["one"]})
    sent = server.requests[0].body["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]["required"], run.answered) == (True, ["a", "b"], 1)


@pytest.mark.parametrize(
    ("dialect", "refused"),
    [
        ("openai", ["minLength", "maxLength"]),
        (
            "anthropic",
            ["minLength", "maxLength", "minimum", "maximum", "maxItems", "'minItems': 2"],
        ),
        ("gemini", ["minLength", "maxLength"]),
    ],
)
def test_what_a_provider_refuses_is_left_out_and_the_rest_is_enforced(dialect, refused):
    sent = enforced(dialect, Trip.model_json_schema())
    assert not [word for word in refused if word in str(sent)]
    assert not jsonschema_rs.is_valid(sent, {"places": [PLACE, {"name": 7}], "home": PLACE})
    if dialect != "gemini":
        assert str(sent).count("'additionalProperties': False") == 2


def nested(depth):
    return record(a=nested(depth - 1)) if depth else TEXT


def optional(count):
    properties = {f"p{i}": TEXT for i in range(count)}
    return record(list(properties), **properties)


def nullable(count):
    return record(**{f"p{i}": {"type": ["string", "null"]} for i in range(count)})


@pytest.mark.parametrize(
    ("dialect", "make", "most"),
    [
        ("anthropic", optional, 24),
        ("anthropic", nullable, 16),
        ("openai", nested, 10),
        ("openai", lambda count: record(a={"enum": [str(i) for i in range(count)]}), 1000),
    ],
)
def test_size_limits(dialect, make, most):
    assert enforced(dialect, make(most)) is not None
    assert enforced(dialect, make(most + 1)) is None


def test_anthropic_is_sent_no_recursion():
    assert enforced("anthropic", CASES["recursive"][0]) is None
    assert enforced("openai", CASES["recursive"][0]) is not None


def test_anthropic_is_sent_no_enum_beside_a_list_of_types():
    schema = record(a={"type": ["string", "null"], "enum": ["x", "y", None]})
    assert enforced("anthropic", schema)["properties"]["a"] == {
        "anyOf": [{"type": "string", "enum": ["x", "y"]}, {"type": "null"}]
    }


def test_a_schema_that_cannot_be_strict_still_guides_openai():
    schema = CASES["map"][0]
    sent = resolve("openai/m").body(request(schema=schema))["response_format"]["json_schema"]
    assert (sent["strict"], sent["schema"]) == (False, schema)
