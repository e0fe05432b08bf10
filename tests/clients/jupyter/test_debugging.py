"""The debugger's protocol, %debug and widgets, on both generations of ipykernel."""

import pytest
from clients.jupyter.frontend import Frontend

from harness import wait_until

CELL = "def scale(n):\n    doubled = n * 2\n    return doubled + 1\nscale(base)"


def test_a_breakpoint_stops_a_cell_for_stepping_and_reading_variables(any_sandbox, attach):
    any_sandbox.run("base = 20")
    person = attach(any_sandbox)
    person.start_debugger()
    assert "base" in [variable["name"] for variable in person.debug("inspectVariables").body["variables"]]
    person.break_at(CELL, 2)
    request = person.start(CELL)
    thread, frame = person.wait_for_stop()
    assert (frame["name"], frame["line"]) == ("scale", 2)

    person.debug("next", threadId=thread)
    thread, frame = person.wait_for_stop()
    scope = person.debug("scopes", frameId=frame["id"]).body["scopes"][0]["variablesReference"]
    variables = person.debug("variables", variablesReference=scope).body["variables"]
    assert {variable["name"]: variable["value"] for variable in variables} == {"n": "20", "doubled": "40"}
    assert person.debug("evaluate", expression="n + 3", frameId=frame["id"], context="repl").body["result"] == "23"
    person.debug("continue", threadId=thread)
    assert person.finish(request).text == "41"


def test_closing_at_a_breakpoint_lets_the_agent_go_on(any_sandbox, attach):
    any_sandbox.run("base = 20")
    person = attach(any_sandbox)
    person.start_debugger()
    person.break_at(CELL, 2)
    person.start(CELL)
    person.wait_for_stop()
    assert attach(any_sandbox).debug("debugInfo").body["isStarted"], "a bystander, who stays"
    person.close()
    reply = any_sandbox.run("scale(1)", timeout_s=30)
    assert reply.text == "3" and not reply.state_lost


def test_an_interrupt_at_a_breakpoint_ends_the_cell_and_the_debugger_goes_on(any_sandbox, attach):
    any_sandbox.run("base = 20")
    person = attach(any_sandbox)
    person.start_debugger()
    person.break_at(CELL, 2)
    for _ in range(2):
        request = person.start(CELL)
        assert person.wait_for_stop()[1]["name"] == "scale"
        any_sandbox.server.call("POST", f"{person.path}/interrupt")
        assert person.finish(request).ename == "KeyboardInterrupt"
        assert person.debug("debugInfo").body["stoppedThreads"] == []
    assert any_sandbox.run("scale(1)").text == "3"


def test_an_interrupt_reaches_what_is_typed_at_a_post_mortem(sandbox, person):
    person.run("%pdb on")
    request = person.start("1 / 0")
    person.answer(request, "import time; open('begun', 'w').close(); time.sleep(600)")
    sandbox.exec("until [ -e begun ]; do sleep 0.01; done")
    sandbox.server.call("POST", f"{person.path}/interrupt")
    person.answer(request, "quit")
    assert person.finish(request).ename == "ZeroDivisionError"


def test_the_debugger_starts_behind_an_agents_call_that_is_then_killed(sandbox, person):
    task = sandbox.start(code="import time; print('on', flush=True); time.sleep(600)")
    content = {"seq": 0, "type": "request", "command": "initialize", "arguments": {"adapterID": "python"}}
    starting = person.send("debug_request", content, "control")
    assert not person.debug("debugInfo").body["isStarted"]
    sandbox.server.call("DELETE", task)
    assert person.wait_for("debug_reply", starting).content["success"]


def test_leaving_while_the_debugger_waits_to_start_leaves_it_off(sandbox, person):
    task = sandbox.start(code="import time; print('on', flush=True); time.sleep(600)")
    content = {"seq": 0, "type": "request", "command": "initialize", "arguments": {"adapterID": "python"}}
    person.send("debug_request", content, "control")
    person.debug("debugInfo")
    person.close()
    wait_until(lambda: sandbox.server.call("GET", person.path).connections == 0)
    sandbox.server.call("DELETE", task)
    sandbox.run("1")
    onlooker = Frontend(sandbox.server, person.path)
    assert not onlooker.debug("debugInfo").body["isStarted"]
    onlooker.close()


def test_post_mortem_debugging_opens_the_agents_last_failure(any_sandbox, attach):
    assert any_sandbox.run("def share(total, parts):\n    return total / parts\nshare(91, 0)").error
    any_sandbox.run("'a later call that succeeds'")
    any_sandbox.server.call("GET", f"{any_sandbox.path}/contexts/python/variables")
    person = attach(any_sandbox)
    request = person.start("%debug")
    person.answer(request, "p total + 1000")
    person.answer(request, "quit")
    assert "1091" in person.finish(request).stdout


@pytest.mark.conda("kernel7")
def test_a_widgets_callback_runs_and_its_output_stays_out_of_the_agents_reply(modern_server, attach):
    with modern_server.sandbox() as sandbox:
        person = attach(sandbox)
        made = person.run(
            "import ipywidgets\nslider = ipywidgets.IntSlider()\n"
            "slider.observe(lambda change: print('moved to', change.new), 'value')\nprint(slider.model_id)"
        )
        update = {"method": "update", "state": {"value": 7}, "buffer_paths": []}
        sent = person.send("comm_msg", {"comm_id": made.stdout.strip(), "data": update})
        person.wait_for("status", sent, execution_state="idle")
        assert (
            "".join(m.content["text"] for m in person.seen if m.kind == "stream" and m.parent == sent) == "moved to 7\n"
        )
        assert made.stdout.strip() in person.ask("comm_info").comms
        reply = sandbox.run("slider.value")
        assert reply.text == "7" and "moved" not in str(reply)


def test_an_agents_call_passes_the_persons_breakpoints(any_sandbox, attach):
    any_sandbox.run("base = 20")
    person = attach(any_sandbox)
    person.start_debugger()
    person.break_at(CELL, 2)
    request = person.start(CELL)
    person.debug("continue", threadId=person.wait_for_stop()[0])
    person.finish(request)
    reply = any_sandbox.run("scale(1)", timeout_s=20)
    assert reply.text == "3" and not reply.state_lost, reply
    person.start("scale(2)")
    assert person.wait_for_stop()[1]["name"] == "scale"


def test_the_debugger_starts_again_after_a_rollback_and_holds_off_forks_only_while_on(any_sandbox, attach):
    any_sandbox.run("base = 20")
    any_sandbox.post("contexts/python/checkpoints")
    person = attach(any_sandbox)
    person.start_debugger()
    assert "debugger" in any_sandbox.server.refusal("POST", f"{any_sandbox.path}/contexts/python/fork", {}).message
    any_sandbox.post("contexts/python/rollback")
    person.wait_for("status", execution_state="restarting")
    person.start_debugger()
    person.break_at(CELL, 2)
    person.start(CELL)
    assert person.wait_for_stop()[1]["name"] == "scale"
    person.close()
    wait_until(lambda: any_sandbox.server.request("POST", f"{any_sandbox.path}/contexts/python/fork", {})[0] == 201)
