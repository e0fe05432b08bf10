import json
import shutil
from pathlib import Path

import pytest


def install_kernelspec(data_folder, name, **fields):
    folder = data_folder / "kernels" / name
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("reversing_kernel.py"), folder)
    argv = ["python", "{resource_dir}/reversing_kernel.py", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": name, "language": "Esrever", "env": {"FROM_SPEC": "set"}} | fields
    (folder / "kernel.json").write_text(json.dumps(spec), "utf-8-sig")


@pytest.mark.parametrize(("transport", "interrupt_mode"), [("tcp", "message"), ("ipc", "signal")])
def test_any_kernelspec_works(serve, open_folder, transport, interrupt_mode):
    metadata = {"cellblock": {"transport": "ipc"}} if transport == "ipc" else {}
    install_kernelspec(open_folder, "Mirror-1.0", interrupt_mode=interrupt_mode, metadata=metadata)
    sandbox = serve(env={"JUPYTER_PATH": str(open_folder)}).create()
    first = sandbox.run("abc", language="mirror-1.0")
    assert (first.stdout, first.context_id) == (f"cba {transport} signal set", "mirror-1-0")
    stopped = sandbox.run("wait", language="esrever", timeout_s=1)
    assert (stopped.error_name, stopped.state_lost) == ("TimeoutError", False)
    assert sandbox.run("de", language="esrever").stdout == f"ed {transport} {interrupt_mode} set"


def test_another_kernel_of_a_shipped_language_refuses_an_env_that_it_would_drop(serve, open_folder):
    install_kernelspec(open_folder, "other-shell", language="bash")
    sandbox = serve(env={"JUPYTER_PATH": str(open_folder)}).create()
    body = {"language": "other-shell", "code": "x", "env": {"A": "b"}}
    assert sandbox.server.refusal("POST", f"{sandbox.path}/run", body).code == "env_unsupported"


def test_only_kernelspecs_that_start_are_listed(serve, open_folder, few_languages):
    install_kernelspec(open_folder, "mirror")
    install_kernelspec(open_folder, "crashes", argv=["false", "{connection_file}"], language="x")
    install_kernelspec(open_folder, "malformed", argv="not a list")
    install_kernelspec(open_folder, "ilua", language="Lua")
    server = serve(config={"languages": few_languages | {"kernelspec_folders": [str(open_folder)]}})
    stateful = {entry["name"]: entry for entry in server.call("GET", "/v1/languages").languages if entry["stateful"]}
    assert set(stateful) == {"python", "mirror", "lua"}
    assert (stateful["mirror"]["version"], stateful["mirror"]["jobs"], stateful["lua"]["jobs"]) == ("4.2", False, True)
    assert "malformed" in server.log()
    assert (
        "did you mean mirror"
        in server.refusal("POST", "/v1/sandboxes/default/run", {"language": "miror", "code": ""}).message
    )
