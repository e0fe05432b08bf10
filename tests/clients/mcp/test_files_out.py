"""How a model's files reach its user: --output, resources and links."""

import base64
import os
import re
import urllib.request

import pytest

import harness

MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
PDF = b"%PDF-1.4\n" + bytes(range(256)) * 600
MAKE_PDF = "_ = open('report.pdf', 'wb').write(b'%PDF-1.4\\n' + bytes(range(256)) * 600)"


@pytest.fixture(params=["in-process", "through a server"])
def start(request, server, sandbox, start_mcp):
    if request.param == "in-process":
        return start_mcp
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    return lambda *flags: start_mcp("--sandbox", sandbox.id, *flags, env=env)


@pytest.fixture
def bridged(server, sandbox, start_mcp):
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    return start_mcp("--sandbox", sandbox.id, "--tools", "links", env=env)


def shell(client, command, **options):
    return client.tool("exec_command", command=command, **options)


def links_in(result):
    return [block for block in result["content"] if block["type"] == "resource_link"]


def test_what_is_saved_in_output_is_with_the_user_before_the_answer(start, tmp_path):
    out = tmp_path / "new/out"
    client = start("--output", out)
    assert "/workspace/output go to the user" in client.ask("tools/list")["result"]["tools"][0]["description"]
    told = shell(client, r"mkdir output/sub; echo 1 > output/sub/a.csv; echo > $'output/\xe9'; echo > draft").text
    assert f"The user now has: {out}/sub/a.csv" in told
    assert sorted(os.listdir(os.fsencode(out))) == [b"sub", b"\xe9"] and (out / "sub/a.csv").read_text() == "1\n"
    assert "The user" not in shell(client, "true").text

    client.tool("write_file", path="output/sub/a.csv", content="second")
    assert os.listdir(out / "sub") == ["a.csv"] and (out / "sub/a.csv").read_text() == "second"
    (out / "sub/a.csv").write_text("edited by the user")
    assert "a-2.csv" in client.tool("write_file", path="output/sub/a.csv", content="third").text
    assert [(out / "sub" / name).read_text() for name in ("a.csv", "a-2.csv")] == ["edited by the user", "third"]

    shell(client, "rm -r output; printf '%%PDF-1' > r.pdf")
    assert "put it in /workspace/output" in client.tool("read_file", path="r.pdf").text
    assert "r.pdf" in shell(client, "cp r.pdf output/").text and (out / "sub/a-2.csv").exists()


def test_output_gives_the_sandbox_no_hold_on_the_users_folder(start_mcp, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine").write_text("mine")
    (tmp_path / "out/same").write_text("same")
    (tmp_path / "out/away").symlink_to(tmp_path)
    client = start_mcp("--output", tmp_path / "out")
    told = shell(
        client,
        "cd output; printf same > same; echo > mine; chmod 4755 mine; ln -s /etc/passwd link; echo > .bashrc;"
        "mkdir away; echo > away/f; truncate -s 3G sparse",
    ).text
    assert all(
        said in told for said in ("link (it is not a plain", ".bashrc (a name", "away/f (", "sparse (the folder's")
    )
    shell(client, "echo other > output/same")
    assert sorted(os.listdir(tmp_path / "out")) == ["away", "mine", "mine-2", "same", "same-2"]
    assert os.listdir(tmp_path) == ["out"] and not (tmp_path / "out/mine-2").stat().st_mode & 0o7111
    assert [(tmp_path / "out" / name).read_text() for name in ("mine", "same")] == ["mine", "same"]


def test_what_a_task_saved_after_the_last_answer_is_copied_at_the_end(server, sandbox, start_mcp, tmp_path):
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}
    client = start_mcp("--sandbox", sandbox.id, "--output", tmp_path, env=env)
    shell(client, "true")
    sandbox.put("output/late", b"late")
    client.process.stdin.close()
    assert client.process.wait(60) == 0 and (tmp_path / "late").read_text() == "late"


def test_an_output_folder_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    (tmp_path / "file").touch()
    done = harness.cellblock("mcp", "--output", tmp_path / "file")
    assert done.returncode == 2 and "Not a directory" in done.stderr


def test_new_files_come_as_links_to_resources_that_can_be_read(start):
    client = start()
    assert "resources" in client.ask("initialize", protocolVersion="2025-06-18")["result"]["capabilities"]
    assert client.ask("resources/list")["result"] == {"resources": []}
    text, pdf = links_in(client.run(MAKE_PDF + "; _ = open('a 名%#?.csv', 'w').write('é,1\\r\\n')"))
    assert (text["name"], pdf["mimeType"]) == ("a 名%#?.csv", "application/pdf")
    (read,) = client.ask("resources/read", uri=text["uri"])["result"]["contents"]
    assert read == {"uri": text["uri"], "mimeType": "text/csv", "text": "é,1\r\n"}
    modern = client.ask("resources/read", uri=pdf["uri"], _meta=MODERN)["result"]
    assert base64.b64decode(modern["contents"][0]["blob"]) == PDF and modern["ttlMs"] == 0
    listed = client.ask("resources/list")["result"]["resources"]
    assert [(each["name"], each["size"]) for each in listed] == [(text["name"], 6), ("report.pdf", len(PDF))]
    assert "text" in client.ask("resources/read", uri=listed[0]["uri"])["result"]["contents"][0]

    client.ask("initialize", protocolVersion="2025-03-26")
    assert links_in(shell(client, "echo > for-an-older-client")) == []


def test_resources_are_paged_and_a_bad_one_is_refused_with_the_cause(bridged, sandbox):
    sandbox.exec("truncate -s 8M big; mkdir d; touch d/{1..1200}")
    first = bridged.ask("resources/list")["result"]
    rest = bridged.ask("resources/list", cursor=first["nextCursor"])["result"]
    assert len({each["uri"] for each in first["resources"] + rest["resources"]}) == 1201 and "nextCursor" not in rest
    assert bridged.ask("resources/list", cursor="?")["error"]["code"] == -32602
    causes = {
        "workspace/big": "7 MiB",
        "workspace/d": "folder",
        "etc/passwd": "outside",
        "workspace/%zz": "cellblock://",
    }
    for path, cause in causes.items():
        assert cause in bridged.ask("resources/read", uri=f"cellblock://{sandbox.id}/{path}")["error"]["message"]
    absent = f"cellblock://{sandbox.id}/workspace/none"
    assert bridged.ask("resources/read", uri=absent)["error"]["code"] == -32002
    assert bridged.ask("resources/read", uri=absent, _meta=MODERN)["error"]["data"] == {"uri": absent}


def test_another_key_reads_no_resource_and_listing_makes_it_no_sandbox(server, sandbox):
    sandbox.put("secret", b"secret")
    stranger = server.with_key(server.call("POST", "/v1/keys", {"name": "onlooker"}).key)

    def ask(method, **params):
        return stranger.call("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    assert ask("resources/read", uri=f"cellblock://{sandbox.id}/workspace/secret").error["code"] == -32002
    assert ask("resources/list").result == {"resources": []}
    assert stranger.call("GET", "/v1/sandboxes").sandboxes == []


def test_reading_a_pdf_says_how_to_hand_it_over(mcp, bridged, server):
    mcp.run(MAKE_PDF)
    told = mcp.tool("read_file", path="report.pdf").text
    assert "--output" in told and "base64" not in told and len(told) < 400
    assert "needs a server" in mcp.ask("tools/call", name="create_link")["error"]["message"]

    bridged.run(MAKE_PDF)
    for result in bridged.tool("read_file", path="report.pdf"), bridged.tool("create_link", path="report.pdf"):
        url = re.search(rf'{server.url}/links/[^\s"]+', result.text)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as download:
            assert download.read() == PDF
