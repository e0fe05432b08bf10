"""Writes the Python library's types and methods, and its blocking half from its asyncio half."""

from __future__ import annotations

import json
import keyword
import re
from pathlib import Path

from .api import HEADING, Api, Operation, Schema, pascal_case, referred_name

PLAIN_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
# Replies that have methods as well as fields.
BASES = {"Result": "ResultBase", "Run": "RunBase"}
# `Sandbox.run` and `Sandbox.exec` give these a meaning of their own, so the options that they pass on must lack them.
NAMED_APART = {"run_code": ["tools", "background"], "exec_command": ["command", "background"]}
HAND_WRITTEN_TWICE = "concurrency.py"
BLOCKING_FORMS = [
    (r"\b(async|await) ", ""),
    (r"\bAsync(?=[A-Z])", ""),
    (r"\b(__)?a(?=(enter__|exit__|close|read|iter_bytes)\b)", r"\1"),
]


def _start(docstring: str, imports: str, heading: str = HEADING) -> str:
    return f'{_banner(heading)}"""{docstring}"""\n\nfrom __future__ import annotations\n\n{imports}\n'


def _banner(heading: str) -> str:
    return f"# {heading}\n# fmt: off\n# ruff: noqa\n"


def _docstring(text: str | None, indent: str) -> str:
    return f'{indent}""{json.dumps(text, ensure_ascii=False)}""\n' if text else ""


class Classes:
    """Gives the annotation for a schema, and collects the classes that it needs."""

    def __init__(self, are_replies: bool) -> None:
        self.are_replies = are_replies
        self.texts: dict[str, str] = {}

    def annotate(self, schema: Schema, name: str, module: str = "") -> str:
        kind = schema.get("type")
        if referred := referred_name(schema):
            return module + referred
        if "anyOf" in schema:
            return self.union(schema["anyOf"], name, module)
        if "enum" in schema:
            return f"Literal[{', '.join(map(json.dumps, schema['enum']))}]"
        if isinstance(kind, list):
            return " | ".join(self.annotate({**schema, "type": one}, name, module) for one in kind)
        if kind == "array":
            return f"list[{self.annotate(schema.get('items', {}), name + 'Item', module)}]"
        if kind == "object" and schema.get("properties"):
            return module + self.declare(schema, name)
        if kind == "object":
            values = schema.get("additionalProperties")
            return f"dict[str, {self.annotate(values, name + 'Value', module) if isinstance(values, dict) else 'Any'}]"
        return PLAIN_TYPES[kind] if kind else "Any"

    def union(self, schemas: list[Schema], name: str, module: str = "") -> str:
        return " | ".join(self.annotate(one, f"{name}{index or ''}", module) for index, one in enumerate(schemas))

    def declare(self, schema: Schema, name: str) -> str:
        body = _docstring(schema.get("description"), "    ")
        for member_name, member in schema["properties"].items():
            if keyword.iskeyword(member_name):
                continue
            hint = self.annotate(member, name + pascal_case(member_name))
            if member_name in schema.get("required", []):
                hint = hint if self.are_replies else f"Required[{hint}]"
            elif self.are_replies:
                hint = f"{hint.removesuffix(' | None')} | None = None"
            body += f"    {member_name}: {hint}\n{_docstring(member.get('description'), '    ')}"
        base = BASES.get(name, "Model") if self.are_replies else "TypedDict, total=False"
        text = f"\n\nclass {name}({base}):\n{body}"
        if self.texts.setdefault(name, text) != text:
            raise ValueError(f"two shapes would both be named {name}")
        return name


def _method(operation: Operation, reply: str, arguments: Classes) -> str:
    properties, prefix = dict(operation.arguments["properties"]), pascal_case(operation.name)
    in_route = re.findall(r"\{(\w+)\}", operation.route)
    parameters, passed = ["self"], []

    def take(name: str, form: str) -> None:
        parameters.append(
            form.format(name, arguments.annotate(properties.pop(name), prefix + pascal_case(name), "args."))
        )
        passed.append(f'"{name}": {name}')

    for name in dict.fromkeys(in_route + operation.arguments["required"]):
        take(name, "{}: {}")
    if operation.sends == "bytes":
        parameters.append("body: Body")
    if operation.name in NAMED_APART:
        parameters.append("*")
        for name in NAMED_APART[operation.name]:
            take(name, "{}: {} | None = None")
    if properties:
        parameters.append(f"**options: Unpack[args.{arguments.declare({'properties': properties}, prefix)}]")
        passed.append("**options")
    call = f'self.call("{operation.name}", {{{", ".join(passed)}}}{", body=body" * (operation.sends == "bytes")})'
    return (
        f"\n    async def {operation.name}({', '.join(parameters)}) -> {reply}:\n"
        + _docstring(operation.summary, " " * 8)
        + (f"        await {call}\n" if reply == "None" else f'        return cast("{reply}", await {call})\n')
    )


def _from_openapi(api: Api) -> dict[str, str]:
    replies, arguments = Classes(are_replies=True), Classes(are_replies=False)
    aliases = methods = routes = ""
    for name, schema in api.schemas.items():
        if (hint := replies.annotate(schema, name)) != name:
            aliases += f"\n\n{name} = {hint}\n"
    for operation in api.operations:
        reply = replies.union(operation.replies, pascal_case(operation.name) + "Reply", "api.") or "None"
        routes += (
            f'    "{operation.name}": ("{operation.method}", "{operation.route}", "{operation.sends}", {reply}),\n'
        )
        if operation.replies or not operation.downloads:
            methods += _method(operation, reply, arguments)
    return {
        "api.py": _start(
            "What the broker answers.",
            "from typing import Any, Literal\n\nfrom ._model import Model\nfrom ._results import ResultBase, RunBase",
        )
        + "".join(replies.texts.values())
        + aliases,
        "_arguments.py": _start(
            "The optional arguments of each operation.",
            "from typing import Any, Literal\n\nfrom typing_extensions import Required, TypedDict",
        )
        + "".join(arguments.texts.values()),
        "_routes.py": _start(
            "Each operation's method, its route, where its arguments go, and its reply.",
            "from typing import Any\n\nfrom . import api",
        )
        + f"\nROUTES: dict[str, tuple[str, str, str, Any]] = {{\n{routes}}}\n",
        "_async/operations.py": _start(
            "A method for each operation.",
            "from abc import ABC, abstractmethod\nfrom collections.abc import Mapping\n"
            "from typing import Any, Literal, cast\n\nfrom typing_extensions import Unpack\n\n"
            "from .. import _arguments as args\nfrom .. import api\nfrom .._wire import Body",
        )
        + "\n\nclass AsyncOperations(ABC):\n    @abstractmethod\n"
        + "    async def call(self, name: str, arguments: Mapping[str, Any], *, body: Body | None = None) -> Any: ...\n"
        + methods,
    }


def _blocking(name: str, text: str) -> str:
    text = text.removeprefix(_banner(HEADING))
    for pattern, replacement in BLOCKING_FORMS:
        text = re.sub(pattern, replacement, text)
    return _banner(f"scripts/update-sdk writes this file from ../_async/{name}.") + text


def render(api: Api, package: Path) -> dict[Path, str]:
    files = {package / name: text for name, text in _from_openapi(api).items()}
    for path in {*(package / "_async").glob("*.py"), package / "_async/operations.py"}:
        if path.name != HAND_WRITTEN_TWICE:
            files[package / "_sync" / path.name] = _blocking(path.name, files.get(path) or path.read_text("utf-8"))
    return files
