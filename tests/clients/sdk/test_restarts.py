"""Both libraries hold the same conversation, while its connection is cut and its broker is restarted."""

import contextlib
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from api.lasting.support import LEAN, await_save, stop
from clients.sdk.programs import TYPESCRIPT

from harness import ROOT, Reply, Sandbox, clean_environment, wait_until


class Relay(socketserver.ThreadingTCPServer):
    """One address for a succession of brokers."""

    daemon_threads = True

    def __init__(self, broker):
        super().__init__(("127.0.0.1", 0), None)
        self.broker, self.clients, self.turned_away = broker, [], 0
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, client, address):
        if self.broker is None:
            self.turned_away += 1
            return
        self.clients.append(client)
        with contextlib.suppress(OSError), socket.create_connection(self.broker.address) as broker:
            threading.Thread(target=self.copy, args=(broker, client), daemon=True).start()
            self.copy(client, broker)

    @staticmethod
    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        Relay.cut(target)

    @staticmethod
    def cut(*connections):
        for connection in connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


@pytest.mark.parametrize("language", ["python", pytest.param("typescript", marks=pytest.mark.node)])
def test_a_conversation_outlasts_its_connection_and_its_broker(serve, tmp_path, request, language):
    if language == "python":
        command = [sys.executable, "-u", Path(__file__).parent / "conversation.py"]
    else:
        command = ["node", request.getfixturevalue("node_project") / TYPESCRIPT / "conversation.mjs"]
    options = {"config": LEAN, "state_dir": tmp_path / "state", "env": {"CELLBLOCK_API_KEY": "k" * 40}}
    first = serve(**options)
    with Relay(first) as relay:
        url = f"http://127.0.0.1:{relay.server_address[1]}"
        env = clean_environment(CELLBLOCK_URL=url, PYTHONPATH=str(ROOT / "sdk/python"), **options["env"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with subprocess.Popen(command, env=env, **pipes) as program:

            def hear():
                return program.stdout.readline().strip()

            def say(code):
                print(code, file=program.stdin)

            sandbox_id = hear()
            say("import os, time; runs = 1; os.mkfifo('/tmp/go'); os.write(1, b'begun'); open('/tmp/go').read(); runs")
            assert hear() == "begun"
            relay.cut(*relay.clients)
            Sandbox(first, sandbox_id).exec("echo >/tmp/go; rm /tmp/go")
            assert hear() == "= 1"

            await_save(Sandbox(first, sandbox_id), Reply(context_id="python", execution_count=1))
            relay.broker = None
            stop(first, "terminate")
            say("runs += 1; runs")
            wait_until(lambda: relay.turned_away >= 2)
            relay.broker = second = serve(**options)
            assert hear() == "= 2"

            say("os.write(1, b'begun'); time.sleep(600)")
            assert hear() == "begun"
            relay.broker = None
            stop(second, "kill")
            relay.broker = serve(**options)
            assert hear() == "OutcomeLostError outcome_lost"
            say("6 * 7")
            assert hear() == "= 42"
            program.stdin.close()
        assert program.returncode == 0
