import os
import signal

from confinement.jail.hosts import named


def test_an_interrupt_that_is_delivered_late_never_hits_the_next_cell(serve):
    sandbox = serve(config={"sandboxes": {"pool": 0}, "kernel": {"template": False}}).create()
    task = sandbox.start(
        code="import os, time\nprint('on', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)"
    )
    [starved] = named(sandbox.server, "cellblock-init")
    os.kill(starved, signal.SIGSTOP)
    try:
        assert sandbox.post("contexts/python/interrupt").interrupted
        sandbox.put("go", b"")
        assert sandbox.finish(task).error is None
        assert (
            sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 0.3}).code
            == "context_busy"
        )
        waiting = sandbox.post("run", code="time.sleep(0.3); 'untouched'", background=True).task_id
    finally:
        os.kill(starved, signal.SIGCONT)
    assert sandbox.finish(f"{sandbox.path}/tasks/{waiting}").text == "'untouched'"
