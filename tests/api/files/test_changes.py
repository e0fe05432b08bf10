"""A reply's `files`, and watches."""

import json
import signal
from pathlib import Path

from harness import wait_until

NDJSON = {"Accept": "application/x-ndjson"}


def test_only_what_the_call_made_or_changed_is_listed(sandbox):
    sandbox.put("in/old.txt", b"old")
    sandbox.put("in/changed.txt", b"old")
    reply = sandbox.exec(
        "cat in/old.txt; echo >> in/changed.txt; mkdir -p out/a/b; echo > out/a/b/new; echo > gone; rm gone;"
        "echo > draft; mv draft final; mkdir -p .cache node_modules/x; touch .cache/c node_modules/x/y .env"
    )
    assert reply.files == [".env", "final", "in/changed.txt", "out/a/b/new"]
    assert sandbox.exec("true").files == []
    assert sandbox.exec("echo >> /home/user/out/a/b/new").files == ["out/a/b/new"]


def test_deleted_files_are_those_that_were_there_before(sandbox):
    sandbox.exec("mkdir -p d/e away; touch d/e/f old back renamed edited away/g")
    reply = sandbox.exec(
        "rm -r d old back; touch back brief; rm brief; mv renamed new; sed -i s/a/b/ edited; rm edited; mv away /tmp/;"
        "mkdir -p t/u; touch t/u/v; rm -r t; mkdir kept; touch kept/{w,x}; rm kept/w"
    )
    assert (reply.files, reply.deleted_files) == (
        ["back", "kept/x", "new"],
        ["away/g", "d/e/f", "edited", "old", "renamed"],
    )
    assert sandbox.exec("mv kept moved").deleted_files == ["kept/"]
    assert sandbox.run("import os; os.remove('new')").deleted_files == ["new"]


def test_what_was_uploaded_a_moment_ago_is_not_the_commands_work(sandbox):
    for n in range(30):
        sandbox.put(f"new/{n}/deep/f", b"")
        assert sandbox.exec("true").files == []


def test_a_moved_folder_is_followed_under_its_new_name(sandbox):
    sandbox.exec("mkdir -p a/b; echo > a/b/f")
    assert sandbox.exec("mv a c").files == ["c/b/f"]
    assert sandbox.exec("echo > c/b/g").files == ["c/b/g"]
    assert sandbox.exec("mv c .hidden; echo > .hidden/b/h").files == []


def test_a_file_that_stays_open_is_listed(sandbox):
    assert sandbox.run("log = open('log', 'w')").files == ["log"]
    assert sandbox.run("log.write('x'); log.flush()").files == ["log"]


def test_the_first_hundred_in_order_are_listed_even_after_deletions(sandbox):
    made = sandbox.exec("touch $(seq -w 999 -1 0)")
    assert (made.files, made.more_files, made.files_incomplete) == ([f"{n:03}" for n in range(100)], 900, False)
    gone = sandbox.exec("rm [0-2]*")
    assert (gone.deleted_files, gone.more_deleted_files) == (made.files, 200)
    assert sandbox.exec("touch $(seq -f n%03g 0 999); rm n[0-7]*").files == [f"n{n}" for n in range(800, 900)]


def test_overlapping_calls_each_see_their_own_time(sandbox):
    sandbox.exec("mkfifo gate")
    task = sandbox.start("exec", command="echo > early; echo waiting; read < gate")
    assert sandbox.exec("echo > late").files == ["late"]
    sandbox.exec("echo > gate")
    assert {"early", "late"} <= set(sandbox.finish(task).files)


def test_a_workspace_with_too_many_folders_to_watch_is_scanned(sandbox):
    sandbox.exec("seq -f many/%g 33000 | xargs mkdir -p; touch many/1/old; sleep 0.02")
    scanned = sandbox.exec("echo > many/32990/new; sleep 0.02")
    assert (scanned.files, scanned.files_incomplete) == (["many/32990/new"], True)
    assert sandbox.exec("rm -r many; echo > after; sleep 0.02").files == ["after"]
    wait_until(lambda: not sandbox.exec("true").files_incomplete)
    assert sandbox.exec("mv after again").deleted_files == ["after"]


def test_a_flood_of_changes_is_still_reported_rightly(sandbox):
    flood = "for _ in range(40_000): os.rename('x', 'y'), os.rename('y', 'x')"
    assert sandbox.run(f"import os; os.mkdir('x'); open('x/f', 'w').close()\n{flood}").files == ["x/f"]
    assert "x/g" in sandbox.exec("echo > x/g").files


def test_nothing_is_missed_when_the_kernel_drops_events(serve):
    """The broker is stopped while the sandbox overfills the queue. They meet through a named workspace."""
    server = serve()
    sandbox = server.create(workspace="flood")
    sandbox.put("marker", b"")
    (marker,) = server.state_dir.rglob("marker")
    queue_size = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    flood = f"""if True:
        import os, time
        a, b = os.open("a", os.O_CREAT | os.O_WRONLY), os.open("b", os.O_CREAT | os.O_WRONLY)
        print("ready", flush=True)
        while os.path.exists("marker"):
            time.sleep(0.01)
        for _ in range({queue_size}):
            os.pwrite(a, b"x", 0), os.pwrite(b, b"x", 0)
        os.mkdir("unseen"), open("unseen/c", "w").close()
        """
    task = sandbox.start(code=flood)
    server.process.send_signal(signal.SIGSTOP)
    try:
        marker.unlink()
        wait_until((marker.parent / "unseen/c").exists)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert sandbox.finish(task).files == ["a", "b", "unseen/c"]
    assert "unseen/d" in sandbox.exec("echo > unseen/d").files


def test_a_watch_streams_changes_until_its_sandbox_ends(sandbox):
    sandbox.put("w/old", b"")
    with sandbox.server.open("GET", f"{sandbox.path}/watch/w?recursive=true", headers=NDJSON) as response:
        events = (json.loads(line) for line in response)

        def changes_until(*wanted):
            seen = []
            for event in events:
                if event["type"] == "change":
                    seen.append((event["kind"], event["path"]))
                    if set(wanted) <= set(seen):
                        return seen

        next(event for event in events if event["type"] == "watching")
        sandbox.put("w/new", b"x")
        assert changes_until(("write", "new")) == [("create", "new"), ("write", "new")]
        sandbox.exec("cd w; chmod 600 old; mv old older; rm new")
        assert changes_until(("remove", "new"))[:3] == [("chmod", "old"), ("rename", "old"), ("create", "older")]
        sandbox.exec("cd w; echo > '#saved#'; chmod 600 '#saved#'; rm '#saved#'")
        assert ("chmod", "#saved#") in changes_until(("remove", "#saved#"))
        sandbox.exec("mkdir -p w/a/b; echo > w/a/b/c")
        assert ("create", "a") in changes_until(("create", "a/b"), ("write", "a/b/c"))
        sandbox.server.call("DELETE", sandbox.path)
        assert "deleted" in json.dumps(list(events)[-1])


def test_a_watch_needs_a_stream(sandbox):
    assert "ndjson" in sandbox.server.refusal("GET", f"{sandbox.path}/watch/").message
