import json

import harness


def test_a_sandbox_is_made_used_inspected_put_to_sleep_and_ended(remote, server):
    user = server.call("POST", "/v1/keys", {"name": "Zoë"})
    sandbox_id = remote("sandboxes", "create", env={"CELLBLOCK_API_KEY": user.key}).stdout.strip()
    assert remote("run", "--sandbox", sandbox_id, "-c", "ballast = b'x' * 50_000_000; 6 * 7").stdout == "42\n"

    def row():
        heading, line = remote("ps", "--key", "Zoë").stdout.splitlines()
        return dict(zip(heading.split(), line.split(), strict=True))

    awake = row()
    assert (awake["SANDBOX"], awake["STATE"], awake["KEY"]) == (sandbox_id, "running", "Zoë")
    assert 47 < int(awake["MEMORY_MB"].removesuffix("/2048")) < 1000 and awake["IDLE"].endswith("s")
    task = harness.Sandbox(server, sandbox_id).start("exec", command="echo started; sleep 600")
    assert row()["IDLE"] == "busy"
    assert remote("sandboxes", "sleep", sandbox_id).returncode == 2
    server.call("DELETE", task)
    notebook = json.loads(remote("sandboxes", "notebook", sandbox_id).stdout)
    assert notebook["nbformat"] == 4 and "6 * 7" in "".join(notebook["cells"][-1]["source"])
    assert remote("run", "--sandbox", sandbox_id, "-c", "del ballast").returncode == 0
    assert remote("sandboxes", "sleep", sandbox_id).returncode == 0
    shown = json.loads(remote("sandboxes", "show", sandbox_id).stdout)
    assert (shown["contexts"][0]["execution_count"], len(shown["tasks"]), shown["usage"]) == (2, 1, None)
    assert (row()["STATE"], row()["MEMORY_MB"]) == ("sleeping", "-/2048")
    done = remote("sandboxes", "end", "sb-unknown", sandbox_id)
    assert done.returncode == 2 and "sb-unknown" in done.stderr
    assert json.loads(remote("sandboxes", "show", sandbox_id).stdout)["reason"] == "deleted"


def test_exec_keeps_words_apart_and_passes_the_status_on(remote, sandbox):
    def run(*words, **options):
        done = remote("sandboxes", "exec", sandbox.id, *words, **options)
        return done.returncode, done.stdout

    assert run("--", "printf", "%s|", "it's $HOME", "", "-é *") == (0, "it's $HOME||-é *|")
    assert run("echo $((6 * 7)) | cat; exit 3") == (3, "42\n")
    assert run("kill -TERM $$")[0] == 143 and run("--timeout", "0.1", "sleep 600")[0] == 124
    assert run("--stdin", "--cwd", "/tmp", "cat; pwd", input="piped\n") == (0, "piped\n/tmp\n")


def test_run_takes_a_profile(local, remote, tmp_path):
    for run in (local, remote):
        done = run("run", "--profile", "restricted", "-c", "import socket")
        assert done.returncode == 1 and "ImportError" in done.stderr
    for flags, said in [
        (["--profile", "absent"], "there is no profile absent"),
        (["--profile", "restricted", "--sandbox", "default"], "has its profile already"),
        (["--profile", "restricted", "--mount", tmp_path], "only the standard profile"),
    ]:
        done = local("run", *flags, "-c", "1")
        assert done.returncode == 2 and said in done.stderr, done
