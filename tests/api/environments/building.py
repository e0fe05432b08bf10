"""A package index on loopback, and builds over REST."""

import functools
import http.server
import threading
import zipfile

import harness

SYSTEM_PACKAGES = "/usr/lib/python3/dist-packages"


def add_wheel(folder, name, version, files, requires=()):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {other}\n" for other in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    (folder / name).mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / name / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


class Index(http.server.ThreadingHTTPServer):
    """Serves a folder of folders of packages, whose listings are a simple index."""

    def __init__(self, folder):
        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(handler, *_):
                self.requests.append(handler.path)

        super().__init__(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        self.folder, self.requests, self.url = folder, [], f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add_source(self, name, code):
        """A package whose build runs `code`, and then fails."""
        (self.folder / name).mkdir()
        with zipfile.ZipFile(self.folder / name / f"{name}-1.0.zip", "w") as source:
            project = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
            source.writestr(f"{name}-1.0/pyproject.toml", project)
            source.writestr(f"{name}-1.0/backend.py", code + "\nraise SystemExit(1)")


def build(server, **request):
    assert server.request("POST", "/v1/environments", request)[0] == 202
    return harness.Reply(server.call("GET", f"/v1/environments/{request['name']}?wait_s=60"))
