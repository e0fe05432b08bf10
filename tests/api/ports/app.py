"""A server for a sandbox to run, whose paths each answer in one way."""

import base64
import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RAW = {
    "/not-http": b"SSH-2.0-OpenSSH\r\n",
    "/silent-close": b"",
    "/huge-head": b"HTTP/1.1 200 OK\r\nX-Big: " + b"a" * 60000 + b"\r\n\r\n",
    "/long-head": b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX-Long: " + b"a" * 23000 + b"\r\n\r\n",
    "/endless-hints": b"HTTP/1.1 103 Early Hints\r\n\r\n" * 1000,
    "/unasked-upgrade": b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
    "/two-lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "/cut-sized": b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nabc",
    "/cut-chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n",
    "/hinted": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "/until-close": b"HTTP/1.0 200 OK\r\n\r\nok",
    "/trailers": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSet-Cookie: a=b\r\n\r\n",
    "/two-replies": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 500 Forged\r\nContent-Length: 0\r\n\r\n",
    "/unchanged": b"HTTP/1.1 304 Not Modified\r\nETag: x\r\nContent-Length: 99\r\n\r\n",
    "/cookies": b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nSet-Cookie: a=1; dOmain = localhost; Path=/\r\n"
    b'Set-Cookie: b=2\r\nSet-Cookie: cellblock_token=x\r\nClear-Site-Data: "cookies"\r\n\r\n',
}
released = threading.Event()
flooded = 0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]

    def reply(self, content, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def echo_frames(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        head = (
            b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
        )
        self.wfile.write(head % accept + b"\x81\x05hello")
        while start := self.rfile.read(2):
            extension = self.rfile.read({126: 2, 127: 8}.get(start[1] & 127, 0))
            size = int.from_bytes(extension, "big") or start[1] & 127
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size], "big")
            payload = (int.from_bytes(self.rfile.read(size), "big") ^ mask).to_bytes(size, "big")
            self.wfile.write(bytes([start[0], start[1] & 127]) + extension + payload)

    def do_GET(self):
        global flooded
        if self.path in RAW:
            self.wfile.write(RAW[self.path])
        elif self.path == "/socket":
            self.echo_frames()
        elif self.path == "/events":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            released.wait()
            released.clear()
            self.wfile.write(b"5\r\nlast\n\r\n0\r\n\r\n")
        elif self.path == "/release":
            released.set()
            self.reply(b"")
        elif self.path == "/never":
            threading.Event().wait()
        elif self.path == "/flood":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (256 << 20))
            self.connection.settimeout(0.5)
            try:
                while flooded < 256 << 20:
                    flooded += self.connection.send(bytes(1 << 16))
            finally:
                print("flooded", flooded, flush=True)
        elif self.path == "/too-large":
            self.reply(b"too large", 413)
        else:
            digest = hashlib.sha256(b"".join(self.body())).hexdigest()
            seen = {"method": self.command, "path": self.path, "headers": dict(self.headers), "sha256": digest}
            self.reply(json.dumps(seen).encode())

    do_POST = do_PUT = do_HEAD = do_OPTIONS = do_PROPFIND = do_GET

    def log_message(self, *arguments):
        pass


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
server.handle_error = lambda *arguments: None
print("ready", flush=True)
server.serve_forever()
