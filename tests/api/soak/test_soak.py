"""A short run of bench/soak, which checks every answer itself."""

import re
import subprocess
import sys

import harness

DOORS = {"REST", "streams", "tools' results", "MCP", "MCP on stdio", "Jupyter", "E2B", "ports", "links"}
FRONT_ENDS = {"Open WebUI", "Dify", "SandboxFusion", "Piston"}


def test_calls_through_every_door_are_answered_truly_while_everything_is_killed():
    command = [sys.executable, harness.ROOT / "bench/soak", "--calls=2000", "--clients=4", "--seed=1"]
    environment = harness.clean_environment(CELLBLOCK_BIN=harness.BINARY)
    soak = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert soak.returncode == 0, soak.stdout

    def counted(group):
        (cell,) = re.findall(rf"^\| {group} \| (.*) \|$", soak.stdout, re.MULTILINE)
        return {item.rpartition(" ")[0] for item in cell.split(", ")}

    assert counted("Calls") == DOORS | FRONT_ENDS
    assert counted("Killed") == {"kernels", "templates", "spawners", "brokers", "connections"}
    assert counted("Sandboxes") == {"made", "put to sleep"}
