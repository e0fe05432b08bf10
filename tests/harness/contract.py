"""Holds REST replies, and each line of a stream, to /openapi.json as the tests read them."""

import functools
import http.client
import json
import re

import jsonschema


def closed(schema, components):
    """The document lets objects grow, for its clients' sake. Here an undeclared member is a fault."""
    if "$ref" in schema:
        return closed(components[schema["$ref"].rpartition("/")[2]], components)
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(member, components) for name, member in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    if "anyOf" in schema:
        schema["anyOf"] = [closed(option, components) for option in schema["anyOf"]]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key], components)
    return schema


def faults(errors):
    for error in errors:
        yield from faults(error.context) if error.context else [f"{error.json_path}: {error.message[:200]}"]


class Contract:
    def __init__(self, document):
        self.components, self.codes = document["components"], document["x-error-codes"]
        self.routes = [
            (method.upper(), re.compile(re.sub(r"{\w+}", "[^/]+", route.replace("/{path}", "(/.*)?"))), row)
            for route, rows in document["paths"].items()
            for method, row in rows.items()
        ]
        self.validators = {}

    def checker(self, method, target, status, media_type):
        """Returns what checks this reply's body, or each of its lines; None if that is not JSON or not REST."""
        path = target.partition("?")[0]
        if method in ("HEAD", "OPTIONS") or not path.startswith("/v1/"):
            return None
        if status >= 400:
            name, response = "a refusal", self.components["responses"]["Refusal"]
        else:
            row = next((row for verb, route, row in self.routes if verb == method and route.fullmatch(path)), None)
            assert row, f"/openapi.json lacks {method} {path}"
            name, response = f"the {status} of {row['operationId']}", row["responses"].get(str(status))
            assert response, f"/openapi.json lacks {name}"
        if status == 204:
            return None
        assert media_type in response["content"], f"/openapi.json does not give {name} the type {media_type}"
        if not media_type.endswith("json"):
            return None
        if (name, media_type) not in self.validators:
            schema = closed(response["content"][media_type]["schema"], self.components["schemas"])
            self.validators[name, media_type] = jsonschema.Draft202012Validator(schema)
        return functools.partial(self.check, name, self.validators[name, media_type])

    def check(self, name, validator, text):
        value = json.loads(text)
        found = list(faults(validator.iter_errors(value)))
        assert not found, f"{name} does not fit its shape in /openapi.json:\n" + "\n".join(found)
        if code := (value.get("error") or {}).get("code"):
            assert code in self.codes, f"base/error_codes.c lacks {code}"

    def connection(self, *address, **options):
        return CheckedConnection(self, *address, **options)


def watched(read):
    def watch(self, *arguments):
        # One way of reading may be built on another.
        outermost, self.reading = not self.reading, True
        try:
            data = read(self, *arguments)
        finally:
            self.reading = not outermost
        if outermost and self.check:
            self.take(data)
        return data

    return watch


class CheckedResponse(http.client.HTTPResponse):
    check, reading = None, False
    read = watched(http.client.HTTPResponse.read)
    read1 = watched(http.client.HTTPResponse.read1)
    readline = watched(http.client.HTTPResponse.readline)

    def expect(self, check):
        self.check, self.unchecked = check, bytearray()
        self.streams = self.getheader("Content-Type") == "application/x-ndjson"

    def take(self, data):
        self.unchecked += data
        if self.streams and b"\n" in data:
            *lines, self.unchecked = self.unchecked.split(b"\n")
            for line in lines:
                self.check(line)
        elif not self.streams and data and (self.length == 0 or (self.length is None and self.isclosed())):
            self.check(self.unchecked)


class CheckedConnection(http.client.HTTPConnection):
    response_class = CheckedResponse
    asked = None

    def __init__(self, contract, *address, **options):
        super().__init__(*address, **options)
        self.contract = contract

    def putrequest(self, method, url, **options):
        self.asked = (method, url)
        super().putrequest(method, url, **options)

    def getresponse(self):
        response = super().getresponse()
        response.expect(self.contract.checker(*self.asked, response.status, response.getheader("Content-Type")))
        return response
