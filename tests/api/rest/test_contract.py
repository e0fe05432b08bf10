"""The check that the harness makes of every reply can fail: real replies, against a document that was made wrong."""

import re

import jsonschema
import pytest

from harness import ROOT, Sandbox
from harness.contract import Contract


def held_to(server, document):
    strict = server.with_key(server.key)
    strict.contract = Contract(document)
    return strict


@pytest.fixture
def document(server):
    return server.call("GET", "/openapi.json")


@pytest.mark.parametrize(
    "spoil, complaint",
    [
        (lambda shapes: shapes["Sandbox"]["properties"].pop("home"), "'home' was unexpected"),
        (lambda shapes: shapes["Limits"]["properties"].pop("cpus"), "'cpus' was unexpected"),
        (lambda shapes: shapes["Sandbox"]["required"].append("colour"), "'colour' is a required"),
        (lambda shapes: shapes["Sandbox"]["properties"]["workspace"].update(type="string"), "None is not of type"),
    ],
    ids=["undeclared", "undeclared within", "missing", "null"],
)
def test_a_reply_unlike_its_shape_fails(server, sandbox, document, spoil, complaint):
    held_to(server, document).call("GET", sandbox.path)
    spoil(document["components"]["schemas"])
    with pytest.raises(AssertionError, match=complaint):
        held_to(server, document).call("GET", sandbox.path)


def test_a_streamed_line_unlike_its_shape_fails(server, sandbox, document):
    del document["components"]["schemas"]["TextEvent"]["properties"]["text"]
    with Sandbox(held_to(server, document), sandbox.id).stream("exec", command="echo hello") as events:
        with pytest.raises(AssertionError, match="'text' was unexpected"):
            list(events)


def test_an_unlisted_status_or_error_code_fails(server, sandbox, document):
    del document["x-error-codes"]["sandbox_not_found"]
    del document["paths"]["/v1/sandboxes/{sandbox_id}/exec"]["post"]["responses"]["202"]
    with pytest.raises(AssertionError, match="lacks sandbox_not_found"):
        held_to(server, document).refusal("GET", "/v1/sandboxes/missing")
    with pytest.raises(AssertionError, match="lacks the 202 of exec_command"):
        Sandbox(held_to(server, document), sandbox.id).exec("true", background=True)


def test_every_test_is_held_to_the_document(server, contract):
    assert server.contract is contract


def test_every_component_is_a_valid_schema(document):
    for schema in document["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_the_table_has_each_error_code_that_the_source_sets(document):
    sources = [path for top in ("base", "broker", "kernel_mgr", "sandbox") for path in (ROOT / top).rglob("*.c")]
    codes = {code for path in sources for code in re.findall(r'\bERR_\w+,\s*"([a-z_]+)",\s*["\w]', path.read_text())}
    assert "sandbox_ended" in codes and codes - set(document["x-error-codes"]) == set()
