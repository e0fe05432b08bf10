"""Kernels that lose messages, send rubbish or never start. Each harms only its own context."""

import json
import shutil
from pathlib import Path

import pytest

import harness

PUPPET = ["/usr/bin/python3", "{resource_dir}/puppet_kernel.py", "{connection_file}"]
KERNELSPECS = {
    "puppet": {"argv": PUPPET, "metadata": {"cellblock": {"transport": "ipc"}}},
    "remote": {
        "argv": [*PUPPET, "deaf"],
        "interrupt_mode": "message",
        "metadata": {"cellblock": {"transport": "tcp", "raw_output": True}},
    },
    "broken": {"argv": ["/bin/sh", "-c", "echo no such library >&2; exit 7"]},
    "mute": {"argv": ["/bin/sleep", "600"]},
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    data = tmp_path_factory.mktemp("jupyter")
    for name, spec in KERNELSPECS.items():
        folder = data / "kernels" / name
        folder.mkdir(parents=True)
        (folder / "kernel.json").write_text(json.dumps(spec | {"language": name}))
        shutil.copy(Path(__file__).with_name("puppet_kernel.py"), folder)
    return {
        "languages": {"kernelspec_folders": [str(data)]},
        "kernel": {"template": False, "results_bytes": 1 << 20},
        "sandboxes": {"pool": 0},
    }


@pytest.fixture(scope="module")
def shared_sandbox(config):
    with harness.start_server(config=config) as server, server.sandbox() as sandbox:
        sandbox.run("memory['kept'] = 'unharmed'", language="puppet", context_id="bystander")
        yield sandbox


@pytest.fixture
def puppet(shared_sandbox):
    yield lambda code, **options: shared_sandbox.run(code, language="puppet", **options)
    shared_sandbox.server.request("DELETE", f"{shared_sandbox.path}/contexts/puppet")
    assert shared_sandbox.run("request.say(memory['kept'])", context_id="bystander").stdout == "unharmed"


def test_the_first_output_of_a_stock_kernel_is_not_lost(puppet):
    reply = puppet("request.say('first')")
    assert (reply.stdout, reply.error, reply.truncated) == ("first", None, False)


def test_a_lost_idle_status_ends_the_call_and_flags_possible_loss(puppet):
    reply = puppet("request.say('some'); request.gets_idle = False")
    assert (reply.stdout, reply.timed_out, reply.truncated) == ("some", False, True)
    assert puppet("request.say('next')").stdout == "next"


def test_a_lost_reply_ends_the_call_and_is_not_passed_off_as_success(puppet):
    reply = puppet("request.gets_reply = False")
    assert not reply.timed_out and any("reply was lost" in notice for notice in reply.notices)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("request.say('forged', key='wrong')", "signature"),
        ("iopub.send_multipart([b'no', b'delimiter'])", "dropped"),
        ("request.publish('stream', b'{not json')", "dropped"),
        ("request.say('x' * 20_000_000)", "larger than"),
    ],
)
def test_a_bad_message_is_dropped_with_a_notice_and_the_kernel_lives(puppet, code, cause):
    reply = puppet(f"memory['v'] = 'kept'; request.say('a'); {code}; request.say('b')")
    assert (reply.stdout, reply.truncated, reply.state_lost) == ("ab", True, False)
    assert cause in " ".join(reply.notices)
    assert puppet("request.say(memory['v'])").stdout == "kept"


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (r"b'\xf0rubbish'", "unknown flags"),
        (r"b'\x01\x00' * 5000", "frames"),
        (r"b'\x02' + (1 << 50).to_bytes(8, 'big')", "MiB"),
    ],
)
def test_a_broken_or_endless_stream_ends_that_kernel(puppet, sent, cause):
    reply = puppet(f"import os, time; os.write(request.fd, {sent}); time.sleep(600)")
    assert (reply.error_name, reply.state_lost) == ("KernelDied", True) and cause in reply.error["value"]
    assert puppet("request.say('anew')").stdout == "anew"


def test_a_kernel_that_hangs_up_is_replaced(puppet):
    reply = puppet("import time; iopub.close(); time.sleep(600)")
    assert reply.error_name == "KernelDied" and "closed its connection" in reply.error["value"]


def test_large_and_small_messages_keep_their_order(puppet):
    reply = puppet("for i in range(6): request.say(str(i) * (150_000 if i % 2 else 1))")
    assert reply.stdout == "".join(str(i) * (150_000 if i % 2 else 1) for i in range(6))


def test_content_of_the_wrong_types_does_no_harm(puppet):
    junk = (None, 1.5, [[]], {"text/plain": 1})
    kinds = ["stream", "display_data", "execute_result", "execute_input", "clear_output", "status", "input_request"]
    fields = ["text", "name", "data", "execution_count", "wait", "execution_state"]
    reply = puppet(
        f"for kind in {kinds}:\n"
        f"    for value in {junk}: request.publish(kind, dict.fromkeys({fields}, value))\n"
        "request.say('end')"
    )
    assert reply.stdout.endswith("end") and not reply.state_lost


def test_env_is_refused_by_a_kernel_that_cannot_take_it(shared_sandbox):
    body = {"code": "pass", "context_id": "bystander", "env": {"A": "1"}}
    refusal = shared_sandbox.server.refusal("POST", f"{shared_sandbox.path}/run", body)
    assert (refusal.status, refusal.code) == (400, "env_unsupported")


def test_tcp_raw_output_and_interrupts_by_message(shared_sandbox):
    assert shared_sandbox.run("print('raw', flush=True)", language="remote").stdout == "raw\n"
    reply = shared_sandbox.run("interrupt_requested.wait()", language="remote", timeout_s=0.5)
    assert (reply.error_name, reply.state_lost) == ("TimeoutError", False)


def test_only_python_forks(shared_sandbox):
    for route in ("fork", "checkpoints"):
        refusal = shared_sandbox.server.refusal("POST", f"{shared_sandbox.path}/contexts/bystander/{route}", {})
        assert refusal.status == 409 and "only Python" in refusal.message


def test_a_kernel_that_exits_at_once_is_quoted(shared_sandbox):
    refusal = shared_sandbox.server.refusal("POST", f"{shared_sandbox.path}/run", {"code": "1", "language": "broken"})
    assert refusal.code == "kernel_failed" and "status 7" in refusal.message and "no such library" in refusal.message


def test_a_kernel_that_never_answers_is_given_up(serve, config):
    server = serve(config=config | {"kernel": {"template": False, "start_timeout_s": 1}})
    with server.sandbox() as sandbox:
        refusal = server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "language": "mute"})
        assert refusal.code == "kernel_failed" and "within 1 s" in refusal.message
        harness.wait_until(lambda: "sleep" not in sandbox.exec("cat /proc/*/comm").stdout)
