"""`scripts/test quick`: the product's main job, end to end. It uses unittest, since scripts/demo installs no pytest."""

import contextlib
import json
import socket
import tempfile
import unittest

import harness


class MainJob(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.server = stack.enter_context(harness.start_server())

    def setUp(self):
        self.sandbox = self.server.create()
        self.addCleanup(self.server.call, "DELETE", self.sandbox.path)

    def test_an_uploaded_table_is_analysed_over_several_calls_and_plotted(self):
        self.sandbox.put("sales.csv", "region,units\nNord,2\nSüd,3\nSüd,4\n".encode())
        self.sandbox.run("import pandas as pd\ntotals = pd.read_csv('sales.csv').groupby('region').units.sum()")
        self.assertEqual(self.sandbox.run("int(totals['Süd'])").text, "7")
        run = self.sandbox.run("totals.to_csv('totals.csv')\ntotals.plot.bar();")
        self.assertGreater(min(harness.png_size(run.images[0])), 100)
        self.assertEqual(run.files, ["totals.csv"])
        self.assertEqual(self.sandbox.get("totals.csv"), (200, "region,units\nNord,2\nSüd,7\n".encode()))

    def test_variables_outlive_an_error_and_a_timeout(self):
        self.assertEqual(self.sandbox.run("answer = 42\n1 / 0").error_name, "ZeroDivisionError")
        self.assertTrue(self.sandbox.run("while True: pass", timeout_s=1).timed_out)
        self.assertEqual(self.sandbox.run("answer").text, "42")

    def test_a_fork_has_the_variables_and_leaves_the_original_alone(self):
        self.sandbox.run("items = [1]")
        copy = self.sandbox.post("contexts/python/fork").context_id
        self.assertEqual(self.sandbox.run("items.append(2)\nitems", context_id=copy).text, "[1, 2]")
        self.assertEqual(self.sandbox.run("items").text, "[1]")

    def test_commands_stream_and_run_in_the_background(self):
        with self.sandbox.stream("exec", command="echo hello; exit 3") as stream:
            events = list(stream)
        self.assertEqual("".join(event.text for event in events if event.type == "stdout"), "hello\n")
        self.assertEqual(events[-1].exit_code, 3)
        self.assertEqual(self.sandbox.finish(self.sandbox.start("exec", command="echo later")).stdout, "later\n")

    def test_code_reaches_neither_the_host_nor_another_sandbox(self):
        self.sandbox.put("mine", b"")
        with tempfile.NamedTemporaryFile() as canary, socket.create_server(("127.0.0.1", 0)) as listener:
            self.assertEqual(self.sandbox.exec(f"test -e {canary.name}").exit_code, 1)
            dial = f"import socket\nsocket.create_connection({listener.getsockname()})"
            self.assertEqual(self.sandbox.run(dial).error_name, "ConnectionRefusedError")
        with self.server.sandbox() as other:
            self.assertEqual([each.exec("test -e mine").exit_code for each in (self.sandbox, other)], [0, 1])

    def test_a_request_needs_a_key(self):
        self.assertEqual(self.server.with_key("wrong").refusal("GET", self.sandbox.path).status, 401)

    def test_a_model_runs_code_through_mcp(self):
        params = {"name": "run_code", "arguments": {"sandbox_id": self.sandbox.id, "code": "print(6 * 7)"}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        accept = {"Accept": "application/json"}
        with self.server.open("POST", "/mcp", request | {"method": "initialize", "params": hello}, accept) as response:
            session = {"Mcp-Session-Id": response.getheader("Mcp-Session-Id")}
        _, answer = self.server.request("POST", "/mcp", request, accept | session)
        self.assertEqual(json.loads(answer)["result"]["content"][0]["text"].strip(), "42")

    def test_the_command_line_runs_a_script(self):
        with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
            print("print(6 * 7)", file=script, flush=True)
            settings = {"CELLBLOCK_URL": self.server.url, "CELLBLOCK_API_KEY": self.server.key}
            done = harness.cellblock("run", script.name, env=settings)
        self.assertEqual((done.returncode, done.stdout), (0, "42\n"))
