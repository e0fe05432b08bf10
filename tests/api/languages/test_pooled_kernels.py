"""Kernels that start before their sandbox is asked for: by `sandboxes.pool_languages`, or by a key's habit."""

import pytest

import harness

# Each prints the clock tick at which its process began.
BIRTH = {
    "bash": "cut -d ' ' -f 22 /proc/$$/stat",
    "r": 'writeLines(strsplit(readLines("/proc/self/stat"), " ")[[1]][[22]])',
}
KERNEL_COUNT = "grep -la 'bash_cells.p[y]\\|r_kernel.[R]' /proc/[0-9]*/cmdline 2>/dev/null | wc -l"


def start(languages, **settings):
    config = {"sandboxes": {"pool": 1, "pool_languages": languages, **settings}, "kernel": {"preload": []}}
    return harness.start_server(config=config)


@pytest.fixture(scope="module")
def server():
    with start(["sh", "bash", "python", "c"]) as running:
        yield running


def await_pool(server):
    harness.wait_until(lambda: b"pool_sandboxes 1" in server.request("GET", "/metrics")[1])


def pooled(server, **options):
    await_pool(server)
    return server.sandbox(**options)


def was_ready(sandbox, language, **options):
    """Whether the context's kernel is older than a command that ran before the context was asked for."""
    command = int(sandbox.exec("sleep 0.02; cut -d ' ' -f 22 /proc/self/stat").stdout)
    reply = sandbox.run(BIRTH[language], language=language, **options)
    assert (reply.error, reply.stderr, reply.state_lost, reply.generation) == (None, "", False, 1)
    return int(reply.stdout) < command


def test_a_kernel_is_ready_and_is_handed_out_once(server):
    for _ in range(2):
        with pooled(server) as sandbox:
            sandbox.put("data.csv", b"1")
            assert (
                server.call("GET", f"{sandbox.path}/contexts").contexts == []
                and sandbox.exec(KERNEL_COUNT).stdout == "1\n"
            )
            assert was_ready(sandbox, "bash")
            assert sandbox.run("echo ${mine-none}; mine=1", language="bash").stdout == "none\n"
    assert server.log().count("pool_language_skipped") == 1 and "c has no stateful kernel" in server.log()


def test_a_kernel_that_would_miss_the_env_or_a_start_file_is_not_used(server):
    with pooled(server, env={"WORD": "given"}) as sandbox:
        assert sandbox.run("echo $WORD", language="bash").stdout == "given\n"
    with pooled(server) as sandbox:
        sandbox.put(".bashrc", b"word=read")
        assert sandbox.run("echo $word", language="bash").stdout == "read\n"
    with pooled(server) as sandbox:
        sandbox.post("contexts", context_id="bash", language="bash", cwd="/tmp")
        assert sandbox.run("pwd", language="bash").stdout == "/tmp\n"


def test_a_first_context_in_another_language_ends_the_kernel(server):
    with pooled(server) as sandbox:
        assert sandbox.run("6 * 7").text == "42"
        harness.wait_until(lambda: sandbox.exec(KERNEL_COUNT).stdout == "0\n")
        assert not was_ready(sandbox, "bash")


def test_r_is_ready_even_without_its_temporary_folder_and_wakes_with_its_variables():
    with start(["r"]) as server, pooled(server) as sandbox:
        sandbox.exec("rm -r /tmp/Rtmp*")
        assert was_ready(sandbox, "r")
        sandbox.run("kept <- 42", language="r")
        sandbox.post("sleep")
        await_pool(server)
        reply = sandbox.run("writeLines(format(kept))", language="r")
        assert reply.stdout == "42\n", reply


def another_key(server):
    return server.with_key(server.call("POST", "/v1/keys", {"name": "other"}).key)


def await_habits(server, count):
    harness.wait_until(lambda: f"pool_keys {count}\n".encode() in server.request("GET", "/metrics")[1])


def test_a_key_that_has_used_a_language_finds_it_ready_and_no_other_key_does():
    with start([], pool_keys=1) as server:
        other = another_key(server)
        with pooled(server) as sandbox:
            assert not was_ready(sandbox, "bash")
        for _ in range(6):
            await_habits(server, 1)
            with other.sandbox() as sandbox:
                assert sandbox.exec(KERNEL_COUNT).stdout == "0\n"
                assert not was_ready(sandbox, "bash")
            with server.sandbox(env={"WORD": "given"}) as sandbox:
                assert sandbox.run("echo $WORD", language="bash").stdout == "given\n"
            with server.sandbox() as sandbox:
                assert was_ready(sandbox, "bash")
                assert sandbox.run("echo ${mine-none}; mine=1", language="bash").stdout == "none\n"


def test_a_habit_gains_languages_and_ends_when_its_sandboxes_go_to_other_work():
    with start([], pool_keys=1) as server:
        for language in BIRTH:
            with server.sandbox() as sandbox:
                assert not was_ready(sandbox, language)
            await_habits(server, 1)
        for kernels in "22220":
            await_habits(server, int(kernels != "0"))
            with server.sandbox() as sandbox:
                assert sandbox.exec(KERNEL_COUNT).stdout == f"{kernels}\n"
                assert sandbox.run("6 * 7").text == "42"
        other = another_key(server)
        with other.sandbox() as sandbox:
            assert not was_ready(sandbox, "bash")
        await_habits(server, 1)
        with other.sandbox() as sandbox:
            assert was_ready(sandbox, "bash")


def test_a_habit_ends_with_its_key_and_gives_way_when_the_server_is_full():
    with start([], max=1) as server:
        made = server.call("POST", "/v1/keys", {"name": "brief"})
        server.with_key(made.key).create().post("contexts", context_id="bash", language="bash")
        await_habits(server, 1)
        server.call("DELETE", f"/v1/keys/{made.key_id}")
        await_habits(server, 0)
        with server.sandbox() as sandbox:
            assert not was_ready(sandbox, "bash")
            await_habits(server, 1)
            assert server.refusal("POST", "/v1/sandboxes", {}).code == "broker_full"
            await_habits(server, 0)
