"""Sessions, `cellblock console`, and the broker's check of its own audit log."""

import contextlib
import sqlite3

from harness import cellblock, start_server, wait_until


def test_a_session_has_its_keys_rights_until_it_is_closed_or_the_key_rotated(server):
    made = server.call("POST", "/v1/keys", {"name": "viewer"})
    key = server.with_key(made.key)
    first, second = (key.call("POST", "/v1/sessions") for _ in range(2))
    assert (first.key_id, first.key_name, first.admin) == (made.key_id, "viewer", False)
    signed_in = server.with_key(first.token)
    assert signed_in.call("GET", "/v1/sandboxes").sandboxes == []
    assert signed_in.refusal("GET", "/v1/keys").code == "admin_only"

    assert server.refusal("DELETE", f"/v1/sessions/{first.session_id}").status == 404
    signed_in.call("DELETE", f"/v1/sessions/{first.session_id}")
    assert signed_in.refusal("GET", "/v1/sandboxes").status == 401
    server.with_key(second.token).call("GET", "/v1/sandboxes")
    server.call("POST", f"/v1/keys/{made.key_id}/rotate")
    assert server.with_key(second.token).refusal("GET", "/v1/sandboxes").status == 401


def test_the_oldest_session_makes_way(server):
    key = server.with_key(server.call("POST", "/v1/keys").key)
    tokens = [key.call("POST", "/v1/sessions").token for _ in range(33)]
    assert [server.with_key(token).request("GET", "/v1/sandboxes")[0] for token in tokens[:2]] == [401, 200]


def test_the_command_opens_a_link_that_holds_no_key_and_works_once(server, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1$CELLBLOCK_API_KEY" > {opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o755)
    env = {"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key, "BROWSER": str(browser)}
    link = cellblock("console", env=env, check=True).stdout
    wait_until(opened.exists)
    assert opened.read_text() == link
    address, ticket = link.strip().split("#ticket=")
    assert address == f"{server.url}/console"
    assert address in server.log()
    assert server.key not in link
    assert server.with_key(ticket).call("POST", "/v1/sessions").admin
    assert server.with_key(ticket).refusal("POST", "/v1/sessions").status == 401
    assert "open the link yourself" in cellblock("console", env=env | {"BROWSER": str(tmp_path / "none")}).stderr


def test_sessions_outlast_a_restart_and_a_changed_record_is_found(tmp_path):
    options = {"state_dir": tmp_path / "state", "env": {"CELLBLOCK_API_KEY": "e2b_" + "5" * 40}}
    with start_server(config={"sandboxes": {"pool": 0}}, **options) as server:
        kept, closed, expired = (server.call("POST", "/v1/sessions") for _ in range(3))
        server.call("DELETE", f"/v1/sessions/{closed.session_id}")
        other = server.with_key(server.call("POST", "/v1/keys").key)
        for _ in range(520):  # More than one page of records.
            other.call("POST", "/v1/sessions", {"once": True})
        verdict = server.call("GET", "/v1/audit/verification")
        assert (verdict.intact, verdict.records) == (True, 524)
        assert other.refusal("GET", "/v1/audit/verification").code == "admin_only"
    assert not any(kept.token.encode() in path.read_bytes() for path in options["state_dir"].glob("*.db*"))

    (path,) = options["state_dir"].glob("*.db")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE sessions SET expires_us = 1 WHERE id = ?", [expired.session_id])
        database.execute("UPDATE records SET record = replace(record, 'true', 'false') WHERE seq = 510")
    with start_server(config={"sandboxes": {"pool": 0}}, **options) as server:
        sessions = (kept, closed, expired)
        assert [server.with_key(each.token).request("GET", "/v1/keys")[0] for each in sessions] == [200, 401, 401]
        verdict = server.call("GET", "/v1/audit/verification")
        assert (verdict.intact, verdict.records) == (False, 509)
        assert "signature does not match" in verdict.message
