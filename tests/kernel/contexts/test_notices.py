"""Each notice has a code, and a kernel cannot pass its own off as the broker's."""

import contextlib
import json

import pytest

import harness


def test_codes_follow_their_sentences(sandbox):
    reply = sandbox.run("!exit 3\n1 / 0", context_id="other", rollback_on_error=True)
    assert reply.notice_codes == ["context_started", "shell_command_failed", "rolled_back"]
    assert ["new context" in reply.notices[0], "exit 3" in reply.notices[1], len(reply.notices)] == [True, True, 3]
    assert sandbox.exec("true").notice_codes == []


@pytest.mark.parametrize("code", ["variables_lost", "invented", None])
def test_a_kernel_may_use_only_a_kernels_codes(sandbox, code):
    reply = sandbox.run(f"from cellblock_kernel import notices; notices.add({code!r}, 'Hello.')")
    assert (reply.notice_codes, reply.notices) == (["kernel_message"], ["Hello."])


def test_what_a_copy_shares_is_told_again_at_a_rollback(sandbox):
    sandbox.run("import os; ends = os.pipe()")
    for route in ("fork", "checkpoints", "rollback"):
        assert sandbox.post(f"contexts/python/{route}").notice_codes == ["fork_shares_pipes"]


def test_news_in_replies_that_nobody_read_is_told_again_and_marked_once(sandbox):
    for name in ("first", "second"):
        code = f"import time; open('{name}', 'w').close(); time.sleep(600)"
        with contextlib.closing(sandbox.server.connect()) as connection:
            body = json.dumps({"code": code, "context_id": "other"})
            connection.request("POST", f"{sandbox.path}/run", body, {"Authorization": f"Bearer {sandbox.server.key}"})
            harness.wait_until(lambda name=name: sandbox.exec(f"test -e {name}").exit_code == 0)
    reply = sandbox.run("pass", context_id="other")
    assert reply.notice_codes == ["context_started"]
    assert reply.notices[0].startswith("From an earlier call that was cancelled: Started")
