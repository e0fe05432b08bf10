"""A small Jupyter frontend over the gateway's WebSocket, which shows every message as it was sent."""

import json
import struct
import uuid

import websocket

from harness import Reply

V1 = "v1.kernel.websocket.jupyter.org"
PARTS = ("header", "parent_header", "metadata", "content")


class Closed(Exception):
    def __init__(self, payload):
        self.code, self.reason = int.from_bytes(payload[:2], "big"), payload[2:].decode()


class Outcome(Reply):
    text = property(lambda self: self["text"])


def start_kernel(sandbox, context_id="python"):
    """Returns the path of a new attachment."""
    model = sandbox.server.call("POST", "/jupyter/api/kernels", {"name": f"{sandbox.id}.{context_id}"})
    return f"/jupyter/api/kernels/{model.id}"


def decode(data, is_v1):
    if is_v1:
        offsets = struct.unpack_from(f"<{struct.unpack_from('<Q', data)[0]}Q", data, 8)
        channel, *pieces = (data[start:end] for start, end in zip(offsets, offsets[1:]))
        return dict(zip(PARTS, map(json.loads, pieces)), channel=channel.decode(), buffers=pieces[4:])
    offsets = struct.unpack_from(f">{struct.unpack_from('>I', data)[0]}I", data, 4) + (len(data),)
    text, *buffers = (data[start:end] for start, end in zip(offsets, offsets[1:]))
    return json.loads(text) | {"buffers": buffers}


class Frontend:
    def __init__(self, server, path, names_session=False, **options):
        self.server, self.path, self.session, self.seen, self.sequence = server, path, uuid.uuid4().hex, [], 0
        self.query = f"token={server.key}" + f"&session_id={self.session}" * names_session
        self.connect(**options)

    def connect(self, **options):
        url = f"{self.server.url.replace('http', 'ws')}{self.path}/channels?{self.query}"
        self.socket = websocket.create_connection(
            url, timeout=90, suppress_origin=True, skip_utf8_validation=True, http_no_proxy=["*"], **options
        )

    def close(self):
        self.socket.shutdown()

    def message(self, kind, content, channel="shell", header=None, metadata=None):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": self.session} | (header or {})
        return {"channel": channel, "header": header, "metadata": metadata or {}, "content": content}

    def send(self, *arguments, **options):
        """Returns the message's id."""
        message = self.message(*arguments, **options)
        self.socket.send(json.dumps(message))
        return message["header"]["msg_id"]

    def receive(self):
        opcode, data = self.socket.recv_data()
        if opcode == websocket.ABNF.OPCODE_CLOSE:
            raise Closed(data)
        is_text = opcode == websocket.ABNF.OPCODE_TEXT
        message = Reply(json.loads(data) if is_text else decode(data, self.socket.getsubprotocol() == V1))
        message.update(kind=message.header["msg_type"], parent=message.parent_header.get("msg_id"))
        self.seen.append(message)
        return message

    def wait_for(self, kind, parent=None, **content):
        """The first such message, whether it has arrived already or not."""

        def fits(message):
            return (
                message.kind == kind and parent in (None, message.parent) and content.items() <= message.content.items()
            )

        found = next(filter(fits, self.seen), None)
        return found or next(filter(fits, iter(self.receive, None)))

    def wait_until_closed(self):
        try:
            while True:
                self.receive()
        except Closed as closed:
            return closed

    def ask(self, name, channel="shell", **content):
        return Reply(self.wait_for(f"{name}_reply", self.send(f"{name}_request", content, channel)).content)

    def start(self, code, **content):
        return self.send("execute_request", {"code": code, "allow_stdin": True} | content)

    def finish(self, request):
        """The reply's content, with the cell's `stdout`, `stderr` and `text`."""
        reply = self.wait_for("execute_reply", request)
        self.wait_for("status", request, execution_state="idle")
        outputs = {"stdout": "", "stderr": "", "text": None}
        for message in self.seen:
            if message.parent == request and message.kind == "stream":
                outputs[message.content["name"]] += message.content["text"]
            elif message.parent == request and message.kind == "execute_result":
                outputs["text"] = message.content["data"]["text/plain"]
        return Outcome(reply.content, **outputs)

    def run(self, code, **content):
        return self.finish(self.start(code, **content))

    def answer(self, request, value):
        self.seen.remove(self.wait_for("input_request", request))
        self.send("input_reply", {"value": value}, "stdin")

    def debug(self, command, **arguments):
        self.sequence += 1
        return self.ask("debug", "control", seq=self.sequence, type="request", command=command, arguments=arguments)

    def start_debugger(self):
        assert self.debug("initialize", adapterID="python", linesStartAt1=True, pathFormat="path").success
        assert self.debug("attach").success

    def break_at(self, code, line):
        path = self.debug("dumpCell", code=code).body["sourcePath"]
        assert self.debug("setBreakpoints", source={"path": path}, breakpoints=[{"line": line}]).success
        self.debug("configurationDone")

    def wait_for_stop(self):
        """Returns (thread id, top frame)."""
        event = self.wait_for("debug_event", event="stopped")
        self.seen.remove(event)
        thread = event.content["body"]["threadId"]
        return thread, self.debug("stackTrace", threadId=thread).body["stackFrames"][0]
