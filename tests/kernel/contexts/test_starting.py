"""The template, cold starts, and the stock kernel."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import harness

IS_WARM = "import sys; 'colorsys' in sys.modules and 'wave' in sys.modules"
LIGHT = {"kernel": {"preload": ["colorsys", "wave", "not_installed"]}, "sandboxes": {"pool": 0}}
KERNEL_CLASS = "type(get_ipython().kernel).__module__"


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def template_pid(server):
    """Called with no sandbox alive, since forked kernels have the template's command line."""

    def only_one():
        try:
            pids = list(descendants(server.process.pid))
            found = [pid for pid in pids if b"launch.py\0template" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        except OSError:
            return None
        return found[0] if len(found) == 1 else None

    return harness.wait_until(only_one)


def starts_warm(server, **options):
    with server.sandbox(**options) as sandbox:
        reply = sandbox.run(IS_WARM)
        assert (reply.error, reply.state_lost) == (None, False)
        return reply.text == "True"


def test_a_dead_template_is_replaced_without_a_failed_call(serve):
    server = serve(config=LIGHT)
    harness.wait_until(lambda: starts_warm(server))
    first = template_pid(server)
    with server.sandbox() as older:
        older.run("value = 42")
        os.kill(first, signal.SIGSTOP)
        with server.sandbox() as sandbox:
            task = sandbox.post("run", code="6 * 7", background=True).task_id
            os.kill(first, signal.SIGKILL)
            assert sandbox.finish(f"{sandbox.path}/tasks/{task}").text == "42"
        harness.wait_until(lambda: starts_warm(server))
        assert older.run("value").text == "42"
    assert template_pid(server) != first and "template_died" in server.log()


def test_a_variable_that_is_read_at_start_up_takes_effect_in_a_pooled_sandbox(serve):
    server = serve(config=LIGHT | {"sandboxes": {"pool": 1}})
    for env, warm in (({"MODE": "plain"}, "True"), ({"PYTHONOPTIMIZE": "1"}, "False")):
        harness.wait_until(lambda: b"pool_sandboxes 1" in server.request("GET", "/metrics")[1])
        with server.sandbox(env=env) as sandbox:
            reply = sandbox.run(f"import os, sys; print(os.environ.items() >= {env}.items(), __debug__); {IS_WARM}")
            assert (reply.stdout, reply.text) == (f"True {warm}\n", warm)
            assert (reply.generation, reply.state_lost) == (1, False)
            sandbox.post("contexts/python/restart")
            assert sandbox.run(f"import os; os.environ.items() >= {env}.items()").text == "True"


def test_a_missing_folder_is_named(sandbox):
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/contexts", {"cwd": "/workspace/absent"})
    assert refusal.status == 400 and "absent" in refusal.message


def test_the_stock_setting(serve):
    server = serve(config={"kernel": {"stock": True}, "sandboxes": {"pool": 0}})
    with server.sandbox(env={"MODE": "base"}) as sandbox:
        assert sandbox.run(f"print('first'); {KERNEL_CLASS}").text == "'ipykernel.ipkernel'"
        show = "import os; print(os.environ['MODE'], os.environ.get('EXTRA'))"
        assert sandbox.run(show, env={"MODE": 'it\'s\n"é"', "EXTRA": "1"}).stdout == 'it\'s\n"é" 1\n'
        assert sandbox.run(show).stdout == "base None\n"
        assert sandbox.run("input() + input()", stdin="a\r\nb").text == "'ab'"
        assert sandbox.run("input(); input()", stdin="a\n").error_name == "EOFError"
        assert sandbox.run("value = 1\nwhile True: pass", timeout_s=1).error_name == "TimeoutError"
        assert "value" in str(server.call("GET", f"{sandbox.path}/contexts/python/variables").variables)
        assert server.refusal("POST", f"{sandbox.path}/contexts/python/fork", {}).code == "fork_unsupported"
        assert "without rollback" in sandbox.run("1", rollback_on_error=True).notices[0]


def test_an_ipykernel_that_does_not_fit_falls_back_to_stock_with_a_warning(serve, tmp_path):
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", tmp_path], check=True)
    tmp_path.chmod(0o755)
    [packages] = tmp_path.glob("lib/python*/site-packages")
    (packages / "future_ipykernel.pth").write_text(
        "import sys; 'launch.py' in str(sys.orig_argv) and sys.path.extend(['/usr/lib/python3/dist-packages'])"
        " is None and setattr(__import__('ipykernel'), 'version_info', (99, 0))\n"
    )
    server = serve("--python", tmp_path / "bin/python", config={"sandboxes": {"pool": 0}})
    with server.sandbox() as sandbox:
        assert sandbox.run(KERNEL_CLASS).text == "'ipykernel.ipkernel'"
    assert "stock_kernel" in server.log() and "does not fit" in server.log()


@pytest.mark.parametrize("while_starting", [False, True])
def test_a_pooled_kernel_that_dies_is_replaced_before_it_is_asked_for(while_starting):
    def kernels(least_threads):
        """One that has started has four threads, and a template has one."""
        try:
            pids = descendants(server.process.pid)
            pythons = [pid for pid in pids if b"launch.py" in Path(f"/proc/{pid}/cmdline").read_bytes()]
            return {pid for pid in pythons if len(os.listdir(f"/proc/{pid}/task")) >= least_threads}
        except OSError:
            return set()

    config = {"sandboxes": {"pool": 1}, "kernel": {"preload": [], "template": not while_starting}}
    with harness.start_server(config=config) as server:
        harness.wait_until(lambda: b"cellblock_pool_sandboxes 1" in server.request("GET", "/metrics")[1])
        seen = set()
        for _ in range(3):
            [pooled] = harness.wait_until(lambda: kernels(1 if while_starting else 4) - seen)
            seen.add(pooled)
            os.kill(pooled, signal.SIGKILL)
        [last] = harness.wait_until(lambda: kernels(4) - seen)
        pid_inside = Path(f"/proc/{last}/status").read_text().split("NSpid:")[1].split("\n")[0].split()[-1]
        with server.sandbox() as sandbox:
            reply = sandbox.run("import os; os.getpid()")
        assert (reply.text, reply.state_lost, reply.notices, reply.generation) == (pid_inside, False, [], 1)
