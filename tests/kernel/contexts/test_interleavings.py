"""Operations on a few contexts, at random and all at once, under the sanitizers."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import harness

STEPS = int(os.environ.get("CELLBLOCK_TEST_STEPS", 40))
CLIENTS = 5
# The first uses up the kernel that a sandbox from the pool comes with.
CONTEXTS = ["python", "b", "c"]
CELLS = ["print(1); display(2)", "1 / 0", "import os; os.abort()", "import time; time.sleep(5)", "x = [0] * 10**6"]


def random_request(dice):
    name = dice.choice(CONTEXTS)
    run = {
        "code": dice.choice(CELLS),
        "context_id": name,
        "timeout_s": dice.choice([0.005, 0.05, 0.3]),
        "rollback_on_error": dice.random() < 0.5,
    }
    return dice.choice(
        [
            *[("POST", "run", run)] * 4,
            ("POST", "run", run | {"background": True}),
            ("POST", f"contexts/{name}/fork", {"context_id": dice.choice(CONTEXTS)}),
            ("POST", f"contexts/{name}/checkpoints", {}),
            ("POST", f"contexts/{name}/rollback", {}),
            ("POST", f"contexts/{name}/restart", {}),
            ("POST", f"contexts/{name}/interrupt", {}),
            ("GET", f"contexts/{name}/variables", None),
            ("DELETE", f"contexts/{name}/checkpoints/checkpoint-1", None),
            ("DELETE", f"contexts/{name}", None),
        ]
    )


def test_every_call_ends_and_nothing_is_left_behind(sandbox):
    def client(seed):
        dice = random.Random(seed)
        for _ in range(STEPS):
            method, route, body = random_request(dice)
            status, data = sandbox.server.request(method, f"{sandbox.path}/{route}", body)
            assert status < 300 or status in (404, 409, 410), (route, body, data)
            if status == 200 and route == "run" and body["code"] == CELLS[0] and not json.loads(data)["error"]:
                assert json.loads(data)["stdout"] == "1\n", data

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    for name in CONTEXTS:
        assert sandbox.run("6 * 7", context_id=name).text == "42"
        sandbox.server.call("DELETE", f"{sandbox.path}/contexts/{name}")
    harness.wait_until(lambda: "python" not in sandbox.exec("cat /proc/*/comm").stdout)
