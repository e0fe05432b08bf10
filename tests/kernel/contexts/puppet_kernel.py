"""A kernel whose cells are Python that drives its own sockets, so that a test can make it misbehave in any way."""

import contextlib
import hmac
import json
import signal
import sys
import threading
import uuid

import zmq

with open(sys.argv[1]) as file:
    connection = json.load(file)


def bind(kind, name):
    socket = zmq.Context.instance().socket(kind)
    separator = "-" if connection["transport"] == "ipc" else ":"
    socket.bind(f"{connection['transport']}://{connection['ip']}{separator}{connection[name + '_port']}")
    return socket


def frames(kind, content, parent, key=connection["key"]):
    header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "puppet", "version": "5.3"}
    parts = [part if isinstance(part, bytes) else json.dumps(part).encode() for part in (header, parent, {}, content)]
    return [b"<IDS|MSG>", hmac.new(key.encode(), b"".join(parts), "sha256").hexdigest().encode(), *parts]


class Request:
    def __init__(self, received):
        self.fd = received[1].get(zmq.SRCFD)
        self.route, _, _, header, _, _, content = (frame.bytes for frame in received)
        self.header, self.content = json.loads(header), json.loads(content)
        self.gets_reply = self.gets_idle = True

    def publish(self, kind, content, **options):
        iopub.send_multipart(frames(kind, content, self.header, **options))

    def say(self, text, **options):
        self.publish("stream", {"name": "stdout", "text": text}, **options)

    def answer(self):
        self.publish("status", {"execution_state": "busy"})
        reply = {"status": "ok", "execution_count": 1}
        try:
            exec(self.content.get("code", ""), cell_globals | {"request": self})
        except BaseException as error:
            reply |= {"status": "error", "ename": type(error).__name__, "evalue": str(error), "traceback": []}
        if self.gets_reply:
            kind = self.header["msg_type"].replace("request", "reply")
            shell.send_multipart([self.route, *frames(kind, reply, self.header)])
        if self.gets_idle:
            self.publish("status", {"execution_state": "idle"})


def await_interrupt_request():
    while b"interrupt_request" not in control.recv_multipart()[3]:
        pass
    cell_globals["interrupt_requested"].set()


iopub, shell, control = bind(zmq.PUB, "iopub"), bind(zmq.ROUTER, "shell"), bind(zmq.ROUTER, "control")
cell_globals = {"iopub": iopub, "memory": {}, "interrupt_requested": threading.Event()}
threading.Thread(target=await_interrupt_request, daemon=True).start()
signal.signal(signal.SIGINT, signal.SIG_IGN if "deaf" in sys.argv else signal.default_int_handler)
print("a banner that is no cell's output", flush=True)
while True:
    with contextlib.suppress(KeyboardInterrupt):
        Request(shell.recv_multipart(copy=False)).answer()
