"""What a client needs to know of each operation, read from the OpenAPI document."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Schema = dict[str, Any]

JSON = "application/json"
LINES = "application/x-ndjson"
BYTES = "application/octet-stream"
HEADING = "scripts/update-sdk writes this file from /openapi.json."


@dataclass
class Operation:
    name: str
    summary: str
    method: str
    route: str
    arguments: Schema  # Those of the route, the query and the body together.
    sends: str  # Where the arguments go: "json", or "query"; "bytes" is the query, beside a raw body.
    replies: list[Schema]  # Empty when it answers with nothing, or only with bytes.
    events: list[Schema]  # The lines of its stream, but for the last.
    downloads: bool


@dataclass
class Api:
    operations: list[Operation]
    schemas: dict[str, Schema]
    error_codes: list[str]


def pascal_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def referred_name(schema: Schema) -> str | None:
    return schema["$ref"].rpartition("/")[2] if "$ref" in schema else None


def _read_arguments(entry: Schema, body: Schema) -> Schema:
    properties, required = {}, []
    for parameter in entry["parameters"]:
        if parameter["in"] != "header":
            properties[parameter["name"]] = parameter["schema"]
            if parameter["required"] and "default" not in parameter["schema"]:
                required.append(parameter["name"])
    in_route = set(properties)
    for name, schema in body.get("properties", {}).items():
        # A fork's body names the copy as its route names the original. The broker also takes that as `new_NAME`.
        own_name = f"new_{name}" if name in in_route else name
        properties[own_name] = schema
        if name in body["required"]:
            required.append(own_name)
    return {"type": "object", "properties": properties, "required": required}


def _read_operation(route: str, method: str, entry: Schema) -> Operation:
    body = entry.get("requestBody", {}).get("content", {})
    contents = [response.get("content", {}) for status, response in entry["responses"].items() if status != "default"]
    replies = [content[JSON]["schema"] for content in contents if JSON in content]
    if any(kind not in (JSON, LINES, BYTES) for content in contents for kind in content):
        replies.append({"type": "string"})
    lines = contents[0].get(LINES, {}).get("schema", {}).get("anyOf", [])
    return Operation(
        name=entry["operationId"],
        summary=" ".join(filter(None, [entry["summary"].rstrip(".") + ".", entry.get("description")])),
        method=method.upper(),
        route=route,
        arguments=_read_arguments(entry, body.get(JSON, {}).get("schema", {})),
        sends="json" if JSON in body else "bytes" if BYTES in body else "query",
        replies=replies,
        events=[line for line in lines if referred_name(line) not in (None, "RefusedEvent")],
        downloads=BYTES in contents[0],
    )


def read_api(document: Schema) -> Api:
    """Everything is sorted by name, so that a new operation changes only its own lines."""
    operations = [
        _read_operation(route, method, entry)
        for route, methods in document["paths"].items()
        for method, entry in methods.items()
        if route.startswith("/v1/")
    ]
    return Api(
        operations=sorted(operations, key=lambda operation: operation.name),
        schemas=dict(sorted(document["components"]["schemas"].items())),
        error_codes=sorted(document["x-error-codes"]),
    )
