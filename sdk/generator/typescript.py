"""Writes the TypeScript library's types, and its table of routes."""

from __future__ import annotations

import json

from .api import HEADING, Api, Operation, Schema, referred_name

PLAIN_TYPES = {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"}


def _comment(text: str | None, indent: str) -> str:
    return f"{indent}/** {text.replace('*/', '* /')} */\n" if text else ""


def _members(schema: Schema, indent: str) -> str:
    text = "{\n"
    for name, member in schema["properties"].items():
        default = f"Default: {json.dumps(member['default'])}." if "default" in member else None
        text += _comment(" ".join(filter(None, [member.get("description"), default])), indent + "  ")
        text += (
            f"{indent}  {name}{'' if name in schema.get('required', []) else '?'}: {_type(member, indent + '  ')};\n"
        )
    return text + indent + "}"


def _union(schemas: list[Schema], indent: str) -> str:
    return " | ".join(_type(schema, indent) for schema in schemas)


def _type(schema: Schema, indent: str) -> str:
    kind = schema.get("type")
    if name := referred_name(schema):
        return name
    if "anyOf" in schema:
        return _union(schema["anyOf"], indent)
    if "enum" in schema:
        return " | ".join(map(json.dumps, schema["enum"]))
    if isinstance(kind, list):
        return _union([{**schema, "type": one} for one in kind], indent)
    if kind == "array":
        item = _type(schema.get("items", {}), indent)
        return f"({item})[]" if " | " in item else f"{item}[]"
    if kind == "object" and schema.get("properties"):
        return _members(schema, indent)
    if kind == "object":
        values = schema.get("additionalProperties")
        return f"Record<string, {_type(values, indent) if isinstance(values, dict) else 'unknown'}>"
    return PLAIN_TYPES[kind] if kind else "unknown"


def _declaration(name: str, schema: Schema) -> str:
    body = _type(schema, "")
    text = f"export interface {name} {body}" if schema.get("properties") else f"export type {name} = {body};"
    return _comment(schema.get("description"), "") + text + "\n\n"


def _signature(operation: Operation) -> str:
    indent = "    "
    members = {
        "args": _members(operation.arguments, indent) if operation.arguments["properties"] else "object",
        "reply": _union(operation.replies, indent) or "undefined",
        "event": _union(operation.events, indent) or "never",
        "downloads": json.dumps(operation.downloads),
    }
    lines = "".join(f"{indent}{name}: {text};\n" for name, text in members.items())
    return f"{_comment(operation.summary, '  ')}  {operation.name}: {{\n{lines}  }};\n"


def render(api: Api) -> str:
    routes = "".join(f"  {row.name}: {json.dumps([row.method, row.route, row.sends])},\n" for row in api.operations)
    return (
        f"// {HEADING}\n\n"
        + "".join(_declaration(name, schema) for name, schema in api.schemas.items())
        + "export type ErrorCode ="
        + "".join(f'\n  | "{code}"' for code in api.error_codes)
        + ";\n\nexport interface Operations {\n"
        + "".join(map(_signature, api.operations))
        + "}\n\n/** Each operation's method and route, and where its arguments go. */\n"
        + f"export const routes = {{\n{routes}}} as const;\n"
    )
