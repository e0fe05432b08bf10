import os
import signal

from sandbox.hosts import named


def test_an_interrupt_that_is_delivered_late_never_hits_the_next_cell(serve):
    box = serve(config={"sandboxes": {"pool": 0}, "kernel": {"template": False}}).create()
    task = box.start(code="import os, time\nprint('on', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)")
    [starved] = named(box.server, "cellblock-init")
    os.kill(starved, signal.SIGSTOP)
    try:
        assert box.post("contexts/python/interrupt").interrupted
        box.put("go", b"")
        assert box.finish(task).error is None
        assert box.server.refusal("POST", f"{box.path}/run", {"code": "1", "timeout_s": 0.3}).code == "context_busy"
        waiting = box.post("run", code="time.sleep(0.3); 'untouched'", background=True).task_id
    finally:
        os.kill(starved, signal.SIGCONT)
    assert box.finish(f"{box.path}/tasks/{waiting}").text == "'untouched'"
