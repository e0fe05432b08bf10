"""A person and an agent on one context."""

import json

import pytest
from clients.jupyter.frontend import Frontend, start_kernel

from harness import wait_until

# Runs until the test writes the file.
HOLD = "import os, time\nprint('holding', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.01)\n"


def hold(person, then=""):
    request = person.start(HOLD + then)
    person.wait_for("stream", request)
    return request


def test_they_share_variables_and_the_agent_gets_a_notice_but_no_output(sandbox, person):
    sandbox.run("theirs = 20; print('from the agent')")
    assert person.wait_for("stream").content["text"].startswith("from the agent")
    assert person.run("mine = theirs + 1; print('from the person'); display('shown'); mine").text == "21"
    reply = sandbox.run("mine * 2")
    assert reply.text == "42" and "from the person" not in str(reply) and "shown" not in str(reply)
    assert len(reply.notices) == 1 and "frontend" in reply.notices[0]
    assert sandbox.run("pass").notices == []


def test_a_person_completes_names_in_a_bash_context(sandbox, attach):
    sandbox.run("mkdir -p my/folder; touch my/file; my_word=1; my_command() { :; }", language="bash")
    person = attach(sandbox, "bash")
    assert person.ask("kernel_info").language_info["name"] == "bash"
    cases = {"ls my/f": ["my/file", "my/folder/"], "echo $my_": ["$my_word"], "true; my_c": ["my_command"]}
    for code, matches in cases.items():
        assert person.ask("complete", code=code, cursor_pos=len(code)).matches == matches


def test_replies_go_only_to_the_frontend_that_asked(sandbox, attach):
    one, other = attach(sandbox), attach(sandbox)
    request = one.start("input('name? ')")
    one.answer(request, "Zoë")
    assert one.finish(request).text == "'Zoë'"
    assert other.run("1").text == "1"
    assert {message.channel for message in other.seen if message.parent == request} == {"iopub"}


def test_an_agents_timeout_never_interrupts_the_persons_cell(server, sandbox, person):
    request = hold(person, "'whole'")
    assert server.refusal("POST", f"{sandbox.path}/run", {"code": "1", "timeout_s": 0.3}).code == "context_busy"
    sandbox.put("go", b"")
    assert person.finish(request).text == "'whole'"


def test_a_frontend_attaches_while_the_agent_is_busy_and_interrupts_only_its_own_cell(server, sandbox, attach):
    task = sandbox.start(code=HOLD + "'whole'")
    person = attach(sandbox)
    assert person.ask("kernel_info").language_info["name"] == "python"
    queued = [person.start("ran = True"), person.start("ran = True")]
    person.ask("kernel_info")
    assert server.request("POST", f"{person.path}/interrupt")[0] == 204
    assert [person.finish(request).status for request in queued] == ["aborted", "aborted"]
    sandbox.put("go", b"")
    assert sandbox.finish(task).text == "'whole'"
    assert person.run("'ran' in globals()").text == "False"


def test_attaching_again_and_again_leaves_the_queue_to_the_agent(sandbox):
    task = sandbox.start(code=HOLD)
    for _ in range(257):
        start_kernel(sandbox)
    queued = sandbox.post("run", code="'agent'", background=True).task_id
    sandbox.put("go", b"")
    assert sandbox.finish(task).error is None and sandbox.finish(f"{sandbox.path}/tasks/{queued}").text == "'agent'"


def test_a_frontends_waiting_requests_leave_room_for_the_agent(sandbox, person):
    sandbox.start(code=HOLD)
    requests = [person.send("is_complete_request", {"code": "1"}) for _ in range(300)]
    assert person.wait_for("is_complete_reply", requests[-1]).content["ename"] == "Refused"
    queued = sandbox.post("run", code="'agent'", background=True).task_id
    sandbox.put("go", b"")
    assert sandbox.finish(f"{sandbox.path}/tasks/{queued}").text == "'agent'"


def test_an_interrupt_stops_the_running_cell_whoever_sent_it(server, sandbox, person):
    request = hold(person)
    server.call("POST", f"{person.path}/interrupt")
    assert person.finish(request).ename == "KeyboardInterrupt"
    task = sandbox.start(code=HOLD)
    assert person.ask("interrupt", "control").status == "ok"
    assert sandbox.finish(task).error_name == "KeyboardInterrupt"


def test_a_failure_aborts_the_persons_later_cells_but_not_the_agents(sandbox, person):
    failing, later = hold(person, "1 / 0"), person.start("'later'")
    person.ask("kernel_info")
    task = sandbox.post("run", code="'agent'", background=True).task_id
    sandbox.put("go", b"")
    assert (person.finish(failing).ename, person.finish(later).status) == ("ZeroDivisionError", "aborted")
    assert sandbox.finish(f"{sandbox.path}/tasks/{task}").text == "'agent'"
    requests = [person.start(code, stop_on_error=False) for code in ("1 / 0", "'goes on'")]
    assert person.finish(requests[1]).text == "'goes on'"


def test_a_cell_runs_to_its_end_after_its_frontend_has_closed(sandbox, person):
    hold(person, "ended = True")
    person.close()
    sandbox.put("go", b"")
    assert sandbox.run("ended").text == "True"


@pytest.mark.parametrize("closes_first", [False, True])
def test_a_prompt_that_nobody_can_answer_does_not_hold_the_agent(sandbox, person, closes_first):
    request = hold(person, "try: input()\nexcept EOFError: outcome = 'end of file'")
    if closes_first:
        person.close()
    sandbox.put("go", b"")
    if not closes_first:
        person.wait_for("input_request", request)
        person.close()
    assert sandbox.run("outcome").text == "'end of file'"


def test_completion_and_inspection_see_the_agents_variables(any_sandbox, attach):
    any_sandbox.run("def quarterly_total():\n    'Adds up the quarters.'")
    person = attach(any_sandbox)
    assert person.ask("complete", code="quarterly_t", cursor_pos=11).matches == ["quarterly_total"]
    found = person.ask("inspect", code="quarterly_total", cursor_pos=3, detail_level=0)
    assert "Adds up the quarters." in found.data["text/plain"]
    assert "kernel subshells" not in person.ask("kernel_info").get("supported_features", [])


def test_a_frontend_follows_a_rollback_a_restart_and_a_crash(server, sandbox, person):
    sandbox.run("v = 1")
    sandbox.post("contexts/python/checkpoints")
    assert person.run("v = 2; v").text == "2"
    sandbox.post("contexts/python/rollback")
    assert person.run("v").text == "1"

    assert server.call("POST", f"{person.path}/restart", {}).name == f"{sandbox.id}.python"
    assert person.run("v").ename == "NameError" and sandbox.run("1").state_lost
    assert "restarting" not in str(person.seen), "JupyterLab would report a crash"

    crashed = person.run("import os; os.abort()")
    assert crashed.ename == "KernelDied" and "SIGABRT" in crashed.evalue
    assert person.wait_for("status", execution_state="restarting")
    assert person.run("1 + 1").text == "2"


def test_leaving_by_exit_or_shutdown_keeps_the_kernel(sandbox, person):
    sandbox.run("kept = 1")
    person.run("exit")
    assert person.ask("shutdown", "control", restart=False).status == "ok"
    reply = sandbox.run("kept")
    assert reply.text == "1" and not reply.state_lost


def test_a_repeated_or_disguised_request_is_an_ordinary_cell(any_sandbox, attach):
    person = attach(any_sandbox)
    code = "import os; count = globals().get('count', 0) + 1"
    message = person.message(
        "execute_request", {"code": code}, header={"subshell_id": "x"}, metadata={"cellblock": {"env": {"SET": "1"}}}
    )
    message["content"]["code"] += "; seen = os.getenv('SET')"
    for _ in range(2):
        person.socket.send(json.dumps(message))
    assert person.run("count, seen").text == "(2, None)"


def test_an_attached_frontend_keeps_the_sandbox_from_idling(server, attach):
    with server.sandbox() as watched, server.sandbox() as control:
        person = attach(watched)
        person.ask("kernel_info")
        for sandbox in (watched, control):
            server.call("PATCH", sandbox.path, {"idle_s": 1})
        wait_until(lambda: server.call("GET", control.path).state == "ended")
        assert server.call("GET", watched.path).state != "ended"
        person.close()
        wait_until(lambda: server.call("GET", watched.path).state == "ended")


def test_the_server_stops_cleanly_under_a_frontends_running_cell(serve, attach):
    server = serve(config={"drain_s": 0})
    sandbox = server.create()
    staying, gone = attach(sandbox), attach(sandbox)
    hold(gone)
    gone.close()
    staying.start("1")
    staying.ask("kernel_info")
    server.process.terminate()
    assert staying.wait_until_closed().code == 1001


def test_a_frontend_holds_sleep_off_and_its_kernel_outlasts_it(server, attach):
    with server.sandbox() as sandbox:
        person = attach(sandbox)
        person.run("kept = 41")
        assert server.refusal("POST", f"{sandbox.path}/sleep", {}).code == "sandbox_busy"
        person.close()
        wait_until(lambda: server.request("POST", f"{sandbox.path}/sleep", {})[0] == 200)
        assert server.call("GET", person.path).execution_state == "idle"
        assert server.call("GET", sandbox.path).state == "sleeping"
        again = Frontend(server, person.path)
        assert again.run("kept + 1").text == "42"
        again.close()
