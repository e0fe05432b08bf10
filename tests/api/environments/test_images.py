"""Images, as OCI layouts that are put together from the host's programs."""

import hashlib
import io
import json
import re
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pytest
from api.environments.building import SYSTEM_PACKAGES, build

pytestmark = pytest.mark.conda


def with_libraries(*programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {*map(str, programs), *re.findall(r"(/\S+) \(0x", listed)}


def write_layout(folder, host_paths, files):
    def add_blob(kind, data):
        digest = hashlib.sha256(data).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        (folder / "blobs/sha256" / digest).chmod(0o600)  # As umoci leaves them.
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    (folder / "blobs/sha256").mkdir(parents=True)
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        for path in sorted(host_paths):
            layer.add(path)
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o700
            layer.addfile(entry, io.BytesIO(text.encode()))
    layer = add_blob("layer.v1.tar", content.getvalue())
    settings = {"Env": ["PATH=/opt/tool/bin:/usr/bin:/bin", "FLAVOUR=mint"]}
    config = {"architecture": "amd64", "os": "linux", "config": settings}
    config["rootfs"] = {"type": "layers", "diff_ids": [layer["digest"]]}
    manifest = {
        "schemaVersion": 2,
        "config": add_blob("config.v1+json", json.dumps(config).encode()),
        "layers": [layer],
    }
    entry = add_blob("manifest.v1+json", json.dumps(manifest).encode())
    entry["annotations"] = {"org.opencontainers.image.ref.name": "v1"}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{folder}:v1"


def test_an_image_is_the_whole_root_and_runs_commands_without_a_kernel(server, tmp_path):
    files = {"opt/tool/bin/greet": "#!/bin/sh\necho hello $FLAVOUR", "etc/motto": "ours\n", "etc/passwd": "stale"}
    image = write_layout(tmp_path, with_libraries("/bin/bash", "/bin/sh", "/bin/cat"), files)
    archive = f"docker-archive:{tmp_path}/saved.tar"
    subprocess.run(["skopeo", "--insecure-policy", "copy", "--quiet", image, archive], check=True)
    built = build(server, name="bare", image=archive)
    assert (built.state, built.get("has_kernel")) == ("ready", False), built
    with server.sandbox(environment="bare") as sandbox:
        assert sandbox.exec("greet; cat /etc/motto; echo kept >note; cat note").stdout == "hello mint\nours\nkept\n"
        assert sandbox.exec("test -e /usr/bin/python3 || echo none").stdout == "none\n"
        assert "user:x:1000" in sandbox.exec("cat /etc/passwd").stdout
        assert all("Read-only" in sandbox.exec(f"echo >{path}").stderr for path in ("/etc/motto", "/bin/new", "/new"))
        assert "ipykernel" in server.refusal("POST", f"{sandbox.path}/run", {"code": "1"}).message
    assert "bare" not in server.call("GET", "/jupyter/api/kernelspecs").kernelspecs


def test_an_image_with_ipykernel_runs_cells(server, tmp_path):
    code = "import ipykernel.kernelapp, sys; print(*(getattr(m, '__file__', '') for m in list(sys.modules.values())))"
    loaded = subprocess.run(["/usr/bin/python3", "-Ic", code], capture_output=True, text=True).stdout.split()
    tops = {re.match(f"{SYSTEM_PACKAGES}/[^/]+", path)[0] for path in loaded if path.startswith(SYSTEM_PACKAGES)}
    stdlib = Path(sysconfig.get_path("stdlib"))
    tops |= {str(path) for path in stdlib.iterdir() if not path.name.startswith(("config-", "test"))}
    compiled = [path for top in tops for path in Path(top).rglob("*.so")]
    image = write_layout(
        tmp_path, tops | with_libraries("/usr/bin/python3", "/bin/sh", *compiled), {"etc/motto": "ours"}
    )
    assert build(server, name="whole", image=image).state == "ready"
    with server.sandbox(environment="whole") as sandbox:
        assert sandbox.run("import os; open('/etc/motto').read(), os.environ['FLAVOUR']").text == "('ours', 'mint')"
        assert sandbox.run("import pandas").error_name == "ModuleNotFoundError"
