"""Exposed ports in Chromium."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import harness

pytestmark = pytest.mark.node

STREAMLIT_APP = """import streamlit as st
st.write("Hello, " + st.text_input("Name"))
if upload := st.file_uploader("Data"):
    st.write(f"Received {len(upload.read())} bytes")
"""
MODULE = "document.body.textContent = 'version {}'; import.meta.hot.accept();"


def visit(scene, **settings):
    script = Path(__file__).with_name("visit.js").read_text()
    command = ["node", "--input-type=module", "-e", script, shutil.which("chromium"), scene, json.dumps(settings)]
    done = subprocess.run(command, cwd=harness.client_folder("jupyter"), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def host_app(sandbox, command, port, ready):
    task = sandbox.start("exec", command=command + " 2>&1")
    while ready not in (printed := sandbox.server.call("GET", task)).stdout:
        assert not printed.result, printed
        sandbox.server.call("GET", f"{task}?stdout_offset={printed.stdout_offset}&wait_s=90")
    return sandbox.post("ports", port=port), task


@pytest.mark.conda("streamlit")
def test_a_streamlit_app_takes_input_and_an_upload(serve):
    sandbox = serve("--python", harness.conda_env("streamlit") / "bin/python").create()
    sandbox.put("app.py", STREAMLIT_APP.encode())
    options = "--server.headless true --server.address 127.0.0.1 --browser.gatherUsageStats false"
    port, _ = host_app(sandbox, f"streamlit run app.py {options}", 8501, "URL:")
    assert visit("streamlit", link=port.link) == {"address": f"{port.url}/", "upload": "Received 3000000 bytes"}


def test_a_vite_dev_server_replaces_a_module_in_place(serve):
    modules = (harness.client_folder("vite") / "node_modules").resolve()
    server = serve(
        config={"profiles": {"standard": {"mounts": [{"host": str(modules), "inside": "/opt/node_modules"}]}}}
    )
    sandbox = server.create()
    sandbox.put("index.html", b"<body><script type=module src=/main.js></script>")
    sandbox.put("main.js", MODULE.format(1).encode())
    port, _ = host_app(sandbox, "node /opt/node_modules/vite/bin/vite.js", 5173, "ready in")
    edit = {"url": f"{server.url}{sandbox.path}/files/main.js", "method": "PUT", "body": MODULE.format(2)}
    assert visit("vite", link=port.link, edit=edit | {"headers": {"Authorization": f"Bearer {server.key}"}}) is True


# Under a real domain the two ports are one site, and SameSite cookies do not keep them apart.
@pytest.mark.parametrize("domain", ["localhost", "apps.test"])
def test_a_page_cannot_use_the_api_the_console_or_another_port(serve, domain):
    server = serve(config={"ports": {"domain": domain}})
    victim, hostile = server.create(), server.create()
    victim.put("data.js", b"window.secret = 'stolen'")
    (victims_port, log), (hostile_port, _) = (
        host_app(each, "python3 -u -m http.server 8000", 8000, "Serving") for each in (victim, hostile)
    )
    api = server.url.replace("127.0.0.1", "localhost")
    seen = visit("hostile", link=hostile_port.link, victim=victims_port, api=api, key=server.key)

    assert (seen.pop("own"), seen.pop("cookie")) == (200, "") and seen.pop("ownApi").startswith("SimpleHTTP")
    assert set(seen.values()) == {"blocked"}, seen
    reached = server.call("GET", log).stdout
    assert "/data.js?own" in reached and "/posted" not in reached and "/socket" not in reached
    if domain == "localhost":
        assert "/framed" not in reached and "/data.js " not in reached
    assert len(server.call("GET", "/v1/sandboxes").sandboxes) == 2
