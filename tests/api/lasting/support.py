from harness import Reply, Sandbox, wait_until

LEAN = {"sandboxes": {"pool": 1}, "kernel": {"preload": []}}


def state(sandbox):
    return sandbox.server.call("GET", sandbox.path).state


def await_save(sandbox, reply):
    path = f"{sandbox.path}/contexts/{reply.context_id}"
    wait_until(lambda: sandbox.server.call("GET", path).saved_count == reply.execution_count)


def saved_folders(server, sandbox):
    return list(server.state_dir.glob(f"**/sandboxes/{sandbox.id}"))


def notice(reply, code):
    return " ".join(text for text, own in zip(reply.notices, reply.notice_codes, strict=True) if own == code)


def stop(server, how):
    getattr(server.process, how)()
    server.process.wait(60)


def on(server, sandbox):
    """The same sandbox, through a later broker."""
    return Sandbox(server, sandbox.id)


def forks_of(sandbox, **body):
    return [Sandbox(sandbox.server, made["sandbox_id"], Reply(made)) for made in sandbox.post("fork", **body).sandboxes]
