from api.lasting.support import LEAN, forks_of, state


def test_a_sandbox_goes_back_to_a_snapshot_and_others_start_from_it(server):
    with server.sandbox(env={"STAGE": "one"}, limits={"memory_mb": 700}) as sandbox:
        sandbox.run("rows = [1]; _ = open('a', 'w').write('old')")
        made = sandbox.post("snapshots", name="before")
        assert (made.lost, made.notices) == ([], [])
        sandbox.run("rows.append(2); _ = open('a', 'w').write('new'); open('b', 'w').close()")
        sandbox.run("1", context_id="later")
        assert server.refusal("POST", f"{sandbox.path}/restore", {"snapshot_id": "none"}).code == "snapshot_not_found"
        assert sandbox.run("rows").text == "[1, 2]"
        sandbox.post("restore", snapshot_id="before")
        assert len(server.call("GET", f"{sandbox.path}/contexts").contexts) == 1
        sandbox.post("sleep")
        assert sandbox.run("import os; rows, open('a').read(), os.path.exists('b')").text == "([1], 'old', False)"
    with server.sandbox(snapshot_id=made.snapshot_id, env={"MORE": "two"}) as copy:
        assert copy.description.limits["memory_mb"] == 700
        reply = copy.run("rows, open('a').read()")
        assert (reply.text, reply.restored["cause"]) == ("([1], 'old')", "snapshot")
        assert copy.exec("echo $STAGE $MORE").stdout == "one two\n"
    assert "workspace" in server.refusal("POST", "/v1/sandboxes", {"snapshot_id": "before", "workspace": "w"}).message


def test_forks_part_ways_and_name_what_they_lack(server):
    with server.sandbox(workspace="original", durable=False) as sandbox:
        sandbox.run("rows = [0]; stream = (n for n in rows); _ = open('f', 'w').write('a')")
        forked = sandbox.post("fork")
        assert [lost["name"] for lost in forked.lost] == ["stream"] and forked.notice_codes == ["not_saved"]
        one, two = forks_of(sandbox, count=2)
        assert (one.description.workspace, one.description.durable) == (None, False)
        one.run("rows.append(1); _ = open('f', 'w').write('b')")
        seen = [each.run("rows, open('f').read()").text for each in (one, two, sandbox)]
        assert seen == ["([0, 1], 'b')", "([0], 'a')", "([0], 'a')"]


def test_forks_are_made_all_or_none(server):
    user = server.with_key(server.call("POST", "/v1/keys", {"quotas": {"sandboxes": 3}}).key)
    with user.sandbox() as sandbox:
        assert user.refusal("POST", f"{sandbox.path}/fork", {"count": 3}).code == "quota_exceeded"
        assert user.refusal("POST", f"{sandbox.path}/fork", {"count": 101}).status == 400
        assert len(user.call("GET", "/v1/sandboxes").sandboxes) == 1
        assert [state(fork) for fork in forks_of(sandbox, count=2)] == ["running"] * 2


def test_a_fork_into_a_hundred(serve):
    sandbox = serve(config=LEAN).create()
    sandbox.run("rows = [0]; _ = open('f', 'w').write('a')")
    forks = forks_of(sandbox, count=100)
    assert len({fork.id for fork in forks}) == 100
    forks[0].run("rows.append(1); _ = open('f', 'w').write('b')")
    seen = [each.run("rows, open('f').read()").text for each in (forks[0], forks[-1], sandbox)]
    assert seen == ["([0, 1], 'b')", "([0], 'a')", "([0], 'a')"]
    assert {fork.get("f") for fork in forks[1:]} == {(200, b"a")}
