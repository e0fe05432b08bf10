"""The Python library, in this process."""

import asyncio
import io
import pickle
import signal
import socket
import tarfile
import threading
import urllib.request

import pytest

import cellblock
from cellblock import AsyncSandbox, Client, Sandbox

ENDLESS = "import time; kept = 1; print('begun', flush=True); time.sleep(600)"


def test_a_run_streams_and_its_reply_is_typed(box):
    heard, results = [], []
    code = "import sys; print('a\\u2028b\\x85c'); print('é', file=sys.stderr); display(1); open('made', 'w').close(); 2"
    run = box.run(code, on_stdout=heard.append, on_stderr=heard.append, on_result=results.append)
    assert sorted("".join(heard)) == sorted(run.stdout + run.stderr) and run.stdout == "a\u2028b\x85c\n"
    assert (run.text, run.error, run.files, results) == ("2", None, ["made"], run.results)
    assert results[0].png is None and run.to_dict()["results"][0] == {"text": "1", "is_main_result": False}
    assert pickle.loads(pickle.dumps(run)) == run
    assert box.run("1 / 0").error.name == "ZeroDivisionError"
    with pytest.raises(ValueError, match="it has text"):
        results[0].save("never.png")


def test_commands_and_tasks(box):
    heard = []
    assert box.exec("echo $A; exit 3", env={"A": "b"}, on_stdout=heard.append).exit_code == 3 and heard == ["b\n"]
    assert box.start_command("echo later").wait(on_stdout=heard.append).exit_code == 0 and heard[1:] == ["later\n"]
    task = box.start(
        "tools.echo(text='hi')", tools=[cellblock.Tool(lambda text: heard.append(text) or text, name="echo")]
    )
    assert task.wait().text == "'hi'" and heard[2:] == ["hi"]
    task = box.start_command("sleep 600")
    task.kill()
    assert box.task(task.id).wait().signal and task.info().state == "killed"


@pytest.mark.parametrize("name", ["a/b é%2F?#+.txt", "/tmp/absolute", "文書/…", "..."])
def test_a_files_name_and_bytes_are_kept(box, name):
    box.files.write(name, bytes(range(256)))
    assert box.exec('wc -c <"$NAME"', env={"NAME": name}).stdout == "256\n"
    assert box.files.read_bytes(name) == bytes(range(256))
    box.files.delete(name)
    with pytest.raises(cellblock.NotFoundError):
        box.files.stat(name)


def test_files_move_in_and_out(box, tmp_path):
    content = b"\xef\xbb\xbf" + "é\r\n".encode() * 700_000
    (tmp_path / "big.txt").write_bytes(content)
    box.files.upload(tmp_path / "big.txt")
    box.files.make_folder("many")
    box.files.move("big.txt", "many/big.txt")
    box.files.download("many/big.txt", tmp_path / "back")
    with pytest.raises(cellblock.ApiError, match="many is a folder"):
        box.files.download("many", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == content and len(list(tmp_path.iterdir())) == 2
    assert box.files.read_text("many/big.txt") == "é\r\n" * 700_000
    assert urllib.request.urlopen(box.files.link("many/big.txt").url).read() == content
    box.exec("touch many/{1..300}")
    assert len(box.files.list("many")) == 301


def test_a_name_of_dots_or_nothing_reaches_no_other_route(box):
    for wrong in (lambda: box.files.delete(".."), lambda: box.context("..").delete(), lambda: box.task("..").kill()):
        with pytest.raises(cellblock.ApiError):
            wrong()
    with pytest.raises(TypeError, match="context_id is missing"):
        box.context("").delete()
    assert box.info().state == "running"


def test_contexts_forks_and_snapshots(server):
    with Sandbox(url=server.url, api_key=server.key) as sandbox:
        first = sandbox.create_context(context_id="first")
        first.run("x = 1")
        second = first.fork(new_context_id="second")
        second.checkpoint()
        second.run("x = 2")
        assert (second.id, first.run("x").text, second.variables().variables[0].preview) == ("second", "1", "2")
        second.rollback()
        assert second.run("x").text == "1"
        second.delete()
        snapshot = sandbox.snapshot()
        first.run("x = 3")
        [fork] = sandbox.fork().sandboxes
        sandbox.restore(snapshot.snapshot_id)
        assert first.run("x").text == "1"
        exported = io.BytesIO()
        sandbox.client.download("export_snapshot", {"snapshot_id": snapshot.snapshot_id}, exported)
        assert tarfile.open(fileobj=io.BytesIO(exported.getvalue())).getnames()
        assert sandbox.client.import_snapshot(exported.getvalue()).contexts == ["first"]
    with fork:
        with Sandbox(fork.id, client=fork.client) as handle:
            assert handle.context("first").run("x").text == "3"
        assert fork.info().state == "running"
    assert [server.call("GET", f"/v1/sandboxes/{one.id}").state for one in (sandbox, fork)] == ["ended", "ended"]


def test_a_port_is_exposed_listed_and_closed(box):
    server = box.start_command("python3 -um http.server 8000 --bind 127.0.0.1")
    assert "Serving" in box.client.get_task(box.id, server.id, wait_s=60).stdout
    port = box.expose_port(8000)
    headers = {"Host": port.url.removeprefix("http://"), "X-Cellblock-Token": port.token}
    assert (
        b"Directory listing" in urllib.request.urlopen(urllib.request.Request(box.client.url, headers=headers)).read()
    )
    assert box.list_ports() == [port]
    box.close_port(8000)
    assert box.list_ports() == [] and server.kill()


def test_refusals_have_their_kinds(server, client):
    with pytest.raises(cellblock.AccessError):
        Sandbox(url=server.url, api_key="wrong")
    with pytest.raises(cellblock.ApiError, match="colour") as refused:
        Sandbox(client=client, colour="red")
    assert pickle.loads(pickle.dumps(refused.value)).status == 400
    with pytest.raises(cellblock.NotFoundError) as refused:
        Sandbox("missing", client=client).run("1", on_stdout=print)
    assert refused.value.code == "sandbox_not_found"
    key = client.create_key(policy={"operations": {"list_sandboxes": {"rate": {"max": 1, "per_s": 600}}}}).key
    with Client(server.url + "/", key + "\r\n") as limited, pytest.raises(cellblock.BusyError) as refused:
        assert limited.list_sandboxes().sandboxes == []
        limited.list_sandboxes()
    assert refused.value.retry_after_s > 0


def test_a_wrong_address_is_told_at_once():
    with pytest.raises(cellblock.CellblockError, match="must begin with http"):
        Client("no-scheme")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(cellblock.UnreachableError, match=url):
            Client(url, reconnect_s=1e6).list_sandboxes()


def ctrl_c(text):
    threading.Thread(target=signal.pthread_kill, args=(threading.main_thread().ident, signal.SIGINT)).start()


def own_outage(text):
    raise cellblock.UnreachableError("of another broker")


@pytest.mark.parametrize("listener, error", [(ctrl_c, KeyboardInterrupt), (own_outage, cellblock.UnreachableError)])
def test_giving_up_stops_the_cell(box, listener, error):
    heard = []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(error):
        box.run(ENDLESS, timeout_s=600, on_stdout=lambda text: heard or heard.append(text) or listener(text))
    signal.signal(signal.SIGINT, before)
    assert box.run("kept").text == "1"


def test_the_asyncio_form(server, tmp_path):
    async def main():
        everyone, begun = asyncio.Barrier(300), asyncio.Event()

        async def meet(n: int):
            await everyone.wait()
            return n

        def blocking():
            return threading.current_thread() is not threading.main_thread()

        async def on_stdout(text):
            begun.set()

        async with AsyncSandbox(url=server.url, api_key=server.key) as sandbox:
            code = "import asyncio; sum(await asyncio.gather(*(tools.meet.aio(n=n) for n in range(300))))"
            code += ", tools.blocking()"
            assert (await sandbox.run(code, tools=[meet, blocking])).text == "(44850, True)"
            running = asyncio.create_task(sandbox.run(ENDLESS, timeout_s=600, on_stdout=on_stdout))
            await begun.wait()
            running.cancel()
            with pytest.raises(asyncio.CancelledError):
                await running
            assert (await (await sandbox.start("kept")).wait()).text == "1"
            (tmp_path / "up").write_text("down")
            await sandbox.files.upload(tmp_path / "up")
            assert await sandbox.files.read_text("up") == "down"
            assert [entry.name for entry in await sandbox.files.list()] == ["up"]
        return sandbox.id

    assert server.call("GET", f"/v1/sandboxes/{asyncio.run(main())}").state == "ended"
    with pytest.raises(cellblock.CellblockError, match="not made yet"):
        asyncio.run(AsyncSandbox(url=server.url).run("1"))
