"""The WebSocket itself: its forms, bad messages, and frontends that do not read."""

import json
import struct

import pytest
from clients.jupyter.frontend import V1, Frontend
from websocket import ABNF, WebSocketBadStatusException

from harness import wait_until

ECHO = """
from ipykernel.comm import Comm
channel = Comm(target_name='echo', comm_id='echo')
channel.on_msg(lambda message: channel.send({'buffer_paths': [['value']]}, buffers=message['buffers']))
"""
BYTES = b"\x00\xff\xfe"


@pytest.fixture(scope="module")
def shared(server):
    with server.sandbox() as sandbox:
        yield sandbox


def frame(opcode, data, fin=1, rsv=0, mask=1):
    return ABNF(fin, rsv, 0, 0, opcode, mask, data).format()


def text(**message):
    return frame(ABNF.OPCODE_TEXT, json.dumps(message).encode())


def header(kind):
    return {"msg_id": "1", "msg_type": kind}


BAD = {
    "not JSON": (frame(ABNF.OPCODE_TEXT, b"{"), 1007, "not JSON"),
    "empty": (frame(ABNF.OPCODE_TEXT, b""), 1007, "not JSON"),
    "not UTF-8": (frame(ABNF.OPCODE_TEXT, b'{"a": "\xff"}'), 1007, "UTF-8"),
    "no header": (text(channel="shell"), 1007, "msg_type"),
    "no id": (text(header={"msg_type": "kernel_info_request"}), 1007, "msg_id"),
    "channel": (text(channel="hb", header=header("x")), 1007, "channel"),
    "code": (text(header=header("execute_request"), content={"code": 1}), 1007, "code"),
    "offsets": (frame(ABNF.OPCODE_BINARY, struct.pack(">III", 2, 12, 2**31)), 1007, "offsets"),
    "many values": (frame(ABNF.OPCODE_TEXT, b'{"a":[' + b"0," * 500_000 + b"0]}"), 1009, "values"),
    "announced size": (b"\x82\xff" + struct.pack(">Q", 2**40) + b"mask" + b"x", 1009, "8388608 bytes"),
    "fragments": (frame(1, b" " * 2**22, fin=0) + frame(0, b" " * 2**22, fin=0) * 2, 1009, "8388608 bytes"),
    "unmasked": (frame(ABNF.OPCODE_TEXT, b"{}", mask=0), 1002, "masked"),
    "reserved bit": (frame(ABNF.OPCODE_TEXT, b"{}", rsv=1), 1002, "reserved"),
    "continuation": (frame(ABNF.OPCODE_CONT, b"{}"), 1002, "continuation"),
    "split ping": (frame(ABNF.OPCODE_PING, b"", fin=0), 1002, "control frame"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_closes_only_its_connection_with_a_reason(shared, attach, name):
    data, code, word = BAD[name]
    careless, bystander = attach(shared), attach(shared)
    careless.socket.sock.sendall(data)
    closed = careless.wait_until_closed()
    assert closed.code == code and word in closed.reason
    assert bystander.run("1 + 1").text == "2"


def test_a_large_message_in_fragments_keeps_its_place_in_line(shared, attach):
    person = attach(shared)
    large = json.dumps(person.message("execute_request", {"code": f"size = len('{'語' * 100_000}\ud800')"})).encode()
    person.socket.sock.sendall(frame(1, large[:99], fin=0) + frame(ABNF.OPCODE_PING, b"?") + frame(0, large[99:]))
    assert person.run("size").text == "100001"


def test_a_cell_past_the_limit_on_code_is_refused_and_the_connection_stays(shared, attach):
    person = attach(shared)
    assert "code" in person.run("#" * (2**20 + 1)).evalue
    assert person.run("1").text == "1"


def test_buffers_reach_each_kind_of_client_in_a_form_that_it_takes(shared, attach):
    plain, modern = attach(shared), attach(shared, subprotocols=[V1])
    jupyter_server = attach(shared, header=["User-Agent: Tornado/6.5"])
    plain.run(ECHO)
    body = json.dumps(plain.message("comm_msg", {"comm_id": "echo", "data": {}})).encode()
    packet = struct.pack(">III", 2, 12, 12 + len(body)) + body + BYTES
    # Jupyter Server relays a browser's binary message as text.
    for sender, opcode in ((plain, ABNF.OPCODE_BINARY), (jupyter_server, ABNF.OPCODE_TEXT)):
        sender.socket.sock.sendall(frame(opcode, packet))
        assert plain.wait_for("comm_msg").buffers == modern.wait_for("comm_msg").buffers == [BYTES]
        stripped = jupyter_server.wait_for("comm_msg")
        assert stripped.buffers == stripped.content["data"]["buffer_paths"] == []
        for frontend in (plain, modern, jupyter_server):
            frontend.seen.clear()


def test_an_output_too_large_for_jupyter_server_is_replaced_by_a_note(shared, attach):
    reply = attach(shared).run("display({'text/html': 'x' * 11 * 2**20}, raw=True); 'after'")
    assert "10 MiB" in reply.stderr and reply.text == "'after'"


def test_a_stalled_frontend_holds_no_agent_up_and_is_told_what_it_missed(sandbox, person):
    flood = sandbox.run("for _ in range(100): print('x' * 2**20)\n'done'")
    assert flood.text == "'done'"
    person.wait_for("stream", name="stderr", text="[Output was skipped: this frontend is not keeping up.]\n")
    assert sum(len(message.content.get("text", "")) for message in person.seen) < 24 * 2**20
    assert person.run("print('in step again')").stdout == "in step again\n"


def test_a_frontend_that_reads_none_of_its_widget_messages_is_disconnected(server, sandbox, person):
    flood = sandbox.run(ECHO + "for _ in range(48): channel.send({}, buffers=[bytes(2**20)])\n'done'")
    assert flood.text == "'done'"
    wait_until(lambda: server.call("GET", person.path).connections == 0)
    assert Frontend(server, person.path).run("1").text == "1"


def test_a_context_takes_64_connections(server, sandbox, person):
    others = [Frontend(server, person.path) for _ in range(63)]
    with pytest.raises(WebSocketBadStatusException) as refusal:
        Frontend(server, person.path)
    assert refusal.value.status_code == 429
    for other in others:
        other.close()
    wait_until(lambda: server.call("GET", person.path).connections == 1)
    assert Frontend(server, person.path).run("1").text == "1"


def test_a_frontend_that_floods_a_busy_kernel_is_disconnected(sandbox, person):
    person.start("input()")
    for _ in range(40):
        person.start("0," * 2**13)
    closed = person.wait_until_closed()
    assert closed.code == 1008 and "waiting" in closed.reason
    person.close()
    assert sandbox.run("1").text == "1"
