"""Open WebUI's requests, as its source makes them. Neither conda-forge nor npm has the program itself."""

import json
import uuid
from urllib.parse import quote, urlencode

import pytest

from harness import Reply


class User:
    def __init__(self, server, user_id=None, chat="chat"):
        self.server, self.id = server, uuid.uuid4().hex if user_id is None else user_id
        self.headers = {"X-User-Id": self.id, "X-Session-Id": chat}

    def in_chat(self, chat):
        return User(self.server, self.id, chat)

    def open(self, method, route, body=None, headers=None, **query):
        path = f"/terminal{route}" + (f"?{urlencode(query)}" if query else "")
        return self.server.open(method, path, body, self.headers | (headers or {}))

    def send(self, *arguments, **query):
        """The file browser's way. JSON comes as a Reply with its `http` status, or as a list."""
        with self.open(*arguments, **query) as response:
            data = response.read()
            if response.getheader("Content-Type") != "application/json":
                return data
            value = json.loads(data)
            return Reply(value, http=response.status) if isinstance(value, dict) else value

    def tool(self, name, **arguments):
        """The model's way: by the OpenAPI document, with every argument in the body too."""
        paths = self.send("GET", "/openapi.json").paths
        ((route, method, operation),) = [
            (route, method, operation)
            for route, methods in paths.items()
            for method, operation in methods.items()
            if operation["operationId"] == name
        ]
        query = {}
        for parameter in operation["parameters"]:
            if (key := parameter["name"]) in arguments and parameter["in"] == "path":
                route = route.replace(f"{{{key}}}", quote(arguments[key], safe=""))
            elif key in arguments:
                query[key] = arguments[key]
        body = arguments if "requestBody" in operation else None if method == "get" else {}
        return self.send(method.upper(), route, body, **query)

    def shell(self, command, **arguments):
        return self.tool("run_command", command=command, **{"wait": 60} | arguments)

    def output(self, command, **arguments):
        return text_of(self.shell(command, **arguments))


def text_of(status):
    return "".join(entry["data"] for entry in status.output)


@pytest.fixture(scope="session")
def regular(server):
    return User(server)


@pytest.fixture
def user(regular, request):
    """The suite's one user, in a chat and a folder of the test's own."""
    chat = regular.in_chat(uuid.uuid4().hex)
    chat.folder = chat.send("POST", "/files/mkdir", {"path": request.node.originalname}).path
    assert chat.send("POST", "/files/cwd", {"path": chat.folder}).cwd == chat.folder
    return chat
