import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

CONTEXTS = json.dumps({"contexts": [{"context_id": "python"}]}).encode()


@pytest.mark.parametrize(
    "answer, said",
    [
        (b'HTTP/1.1 403 No\r\nContent-Length: 20\r\n\r\n{"message":"denied"}', "denied"),
        (
            b'HTTP/1.1 403 No\r\nTransfer-Encoding: chunked\r\n\r\nb\r\n{"message":\r\n9\r\n"denied"}\r\n0\r\n\r\n',
            "denied",
        ),
        (b'HTTP/1.0 403 No\r\n\r\n{"message":"denied"}', "denied"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", "502 Bad Gateway; a proxy must let WebSockets through"),
        (b"SSH-2.0\r\n", "not HTTP"),
    ],
    ids=["sized", "chunked", "until the end", "a page", "another protocol"],
)
def test_a_refused_upgrade_is_explained(local, answer, said):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + CONTEXTS
            self.wfile.write(answer if self.headers["Upgrade"] else listing)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            env = {"CELLBLOCK_URL": f"http://127.0.0.1:{proxy.server_port}", "CELLBLOCK_API_KEY": "key"}
            done = local("attach", "default", "--connection-file", "kernel.json", env=env)
        finally:
            proxy.shutdown()
    assert done.returncode != 0 and said in done.stderr
