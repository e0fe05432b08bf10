"""Short forms that the tests of this folder share."""

import hashlib
import json
import struct

import harness

DEFAULT_RUN = "/v1/sandboxes/default/run"


def new_key(server, **grants):
    """The server as a new key sees it, with the key's description in `about`."""
    made = server.call("POST", "/v1/keys", grants)
    user = server.with_key(made.key)
    user.about = made
    return user


def rules(default="allow", **operations):
    return {"default": default, "operations": operations}


def cli(server, *arguments, **options):
    return harness.cellblock(*arguments, env={"CELLBLOCK_URL": server.url, "CELLBLOCK_API_KEY": server.key}, **options)


def record_of(receipt):
    return harness.Reply(json.loads(receipt["record"]))


def run_record(server, run_id):
    return record_of(server.call("GET", f"/v1/receipts/{run_id}"))


def records(server, **wanted):
    """The audit records that the key can see and that have the wanted members."""
    found, query = [], ""
    while query is not None:
        page = server.call("GET", f"/v1/audit?limit=1000{query}")
        found += map(record_of, page.records)
        query = page.next_cursor and f"&cursor={page.next_cursor}"
    return [record for record in found if wanted.items() <= record.items()]


def verify_log(server, folder, *flags):
    """Exports the log, checks it with nothing but the public key, and returns the finished `verify`."""
    (folder / "log.jsonl").write_text(cli(server, "audit", "export", check=True).stdout)
    (folder / "public.pem").write_bytes(server.request("GET", "/v1/audit/public-key")[1])
    return harness.cellblock("verify", folder / "log.jsonl", "--public-key", folder / "public.pem", *flags)


def failed_start(state_dir, *flags):
    """What a server that must refuse to start says."""
    done = harness.cellblock("serve", "--listen", "127.0.0.1:0", "--state-dir", state_dir, *flags, timeout=60)
    assert done.returncode != 0, done.stderr
    return done.stderr


def kill(server):
    server.process.kill()
    server.process.wait()


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def canonical(value):
    """The encoding that docs/guides/audit.md defines."""
    if isinstance(value, str):
        return b"s%d:%s" % (len(value.encode()), value.encode())
    if value is None or isinstance(value, bool):
        return {None: b"n", True: b"t", False: b"f"}[value]
    if isinstance(value, (int, float)):
        return b"d" + struct.pack(">d", value or 0)
    if isinstance(value, list):
        return b"[" + b"".join(map(canonical, value)) + b"]"
    return b"{" + b"".join(canonical(name) + canonical(value[name]) for name in sorted(value)) + b"}"


def output_sha256(reply):
    names = {"stdout", "stderr", "results", "error", "exit_code", "signal", "compile", "cases"}
    return hashlib.sha256(canonical({name: reply[name] for name in names & reply.keys()})).hexdigest()
