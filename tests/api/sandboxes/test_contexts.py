from concurrent.futures import ThreadPoolExecutor

import pytest

SPIN = "print('on', flush=True)\nwhile True: pass"


def test_a_reply_has_the_documented_shape(sandbox):
    reply = sandbox.run("open('out.txt', 'w').close(); print('hi'); 6 * 7")
    assert reply.pop("run_id") and reply.pop("duration_ms") >= 0
    assert reply == {
        "results": [{"text": "42", "is_main_result": True}],
        "stdout": "hi\n",
        "stderr": "",
        "error": None,
        "execution_count": 1,
        "sandbox_id": sandbox.id,
        "context_id": "python",
        "generation": 1,
        "timed_out": False,
        "restored": None,
        "truncated": False,
        "state_lost": False,
        "files": ["out.txt"],
        "more_files": 0,
        "deleted_files": [],
        "more_deleted_files": 0,
        "files_incomplete": False,
        "notices": [],
        "notice_codes": [],
    }


def test_contexts_share_files_but_not_variables(sandbox):
    sandbox.run("mine = 1; open('shared', 'w').write('both')")
    other = sandbox.run("'mine' in globals(), open('shared').read()", context_id="other")
    assert other.text == "(False, 'both')"
    assert "other" in other.notices[0] and "python" in other.notices[0]
    listed = sandbox.server.call("GET", f"{sandbox.path}/contexts?limit=1")
    rest = sandbox.server.call("GET", f"{sandbox.path}/contexts?cursor={listed.next_cursor}")
    assert [context["context_id"] for context in listed.contexts + rest.contexts] == ["python", "other"]


def test_calls_to_different_contexts_run_side_by_side(sandbox):
    sandbox.exec("mkfifo meeting")
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(sandbox.run, "open('meeting').read()", context_id="reader")
        sandbox.run("with open('meeting', 'w') as pipe: pipe.write('met')", context_id="writer")
    assert reader.result().text == "'met'"


def test_only_a_run_makes_a_context_on_first_use(sandbox):
    for method, route in ("GET", "variables"), ("POST", "restart"), ("POST", "interrupt"):
        assert sandbox.server.refusal(method, f"{sandbox.path}/contexts/python/{route}").code == "context_not_found"


def test_language_names_have_aliases_and_must_match_the_context(sandbox):
    assert sandbox.run("x = 1", language="PY").context_id == "python"
    assert (
        sandbox.server.refusal(
            "POST", f"{sandbox.path}/run", {"code": "x", "context_id": "python", "language": "sh"}
        ).status
        == 409
    )
    unknown = sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "x", "language": "pythn"})
    assert unknown.status == 400 and "python" in unknown.message
    assert sandbox.run("1 // 1", context_id="c").text == "1"


def test_a_context_can_start_in_a_folder_and_be_deleted(sandbox):
    sandbox.exec("mkdir sub")
    assert sandbox.post("contexts", context_id="deep", cwd="sub").cwd == "/workspace/sub"
    assert sandbox.run("import os; os.getcwd()", context_id="deep").text == "'/workspace/sub'"
    assert sandbox.server.refusal("POST", f"{sandbox.path}/contexts", {"context_id": "deep"}).code == "context_exists"
    sandbox.server.call("DELETE", f"{sandbox.path}/contexts/deep")
    assert "nowhere" in sandbox.server.refusal("POST", f"{sandbox.path}/contexts", {"cwd": "nowhere"}).message
    assert sandbox.server.call("GET", f"{sandbox.path}/contexts").contexts == []


def test_a_restart_loses_variables_keeps_files_and_says_so(sandbox):
    sandbox.run("x = 1; open('kept', 'w').close()")
    assert sandbox.post("contexts/python/restart").generation == 2
    after = sandbox.run("import os; 'x' in globals(), os.path.exists('kept')")
    assert (after.text, after.generation, after.state_lost) == ("(False, True)", 2, True)


def test_an_interrupt_ends_the_cell_and_keeps_the_variables(sandbox):
    task = sandbox.start(code="x = 1\n" + SPIN)
    assert sandbox.post("contexts/python/interrupt").interrupted
    assert sandbox.finish(task).error_name == "KeyboardInterrupt"
    assert sandbox.run("x").text == "1"
    assert not sandbox.post("contexts/python/interrupt").interrupted


def test_a_call_still_queued_at_its_deadline_never_runs(sandbox):
    task = sandbox.start(code=SPIN)
    refusal = sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "ran = True", "timeout_s": 0.1})
    assert (refusal.status, refusal.code) == (409, "context_busy")
    sandbox.server.call("DELETE", task)
    assert sandbox.run("'ran' in globals()").text == "False"


def test_a_sandbox_holds_a_bounded_number_of_contexts(server):
    with server.sandbox(limits={"contexts": 2}) as sandbox:
        sandbox.run("1")
        sandbox.post("contexts/python/checkpoints")
        assert (
            sandbox.server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "context_id": "b"}).code
            == "too_many_contexts"
        )


@pytest.mark.parametrize(
    "body, status, named",
    [
        ({}, 400, "code: is required"),
        ({"code": 1}, 400, "code: must be a string"),
        ({"code": "1", "timeout": 5}, 400, "timeout_s"),
        ({"code": "1", "timeout_s": 0}, 400, "timeout_s"),
        ({"code": "1", "context_id": "a b"}, 400, "context_id"),
        ({"code": "1", "agent_id": 5}, 400, "agent_id"),
        ({"code": "#" * (2**20 + 1)}, 413, "1048576"),
    ],
)
def test_a_bad_run_names_its_fault(server, body, status, named):
    refusal = server.refusal("POST", "/v1/sandboxes/default/run", body)
    assert refusal.status == status and named in refusal.message


def test_code_as_windows_saves_it_runs(sandbox):
    assert sandbox.run("\ufeffif True:\r\n    print('é')\r\n").stdout == "é\n"
