import os
import signal

from confinement.jail.hosts import named

from harness import wait_until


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


def test_an_interrupt_waits_for_a_kernel_that_is_slow_to_begin_the_cell(sandbox):
    """The kernel's handler holds it between two cells until it has let six interrupts pass."""
    pid = sandbox.run(
        "import os, signal, time\n"
        "def hold(*_):\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "    open('held', 'w').close()\n"
        "    for _ in range(6): signal.sigwait([signal.SIGINT])\n"
        "signal.signal(signal.SIGUSR1, hold); os.getpid()"
    ).text
    sandbox.post("exec", command=f"kill -USR1 {pid}; until [ -e held ]; do sleep 0.01; done")
    task = sandbox.post("run", code="time.sleep(3600)", background=True).task_id
    wait_until(lambda: sandbox.post("contexts/python/interrupt").interrupted)
    assert sandbox.finish(f"{sandbox.path}/tasks/{task}").error["name"] == "KeyboardInterrupt"
