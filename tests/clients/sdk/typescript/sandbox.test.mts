import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { after, test } from "node:test";
import { AccessError, ApiError, Client, ConnectionError, NotFoundError, Sandbox, tool } from "cellblock";
import { z } from "zod";

const ENDLESS = "import time; kept = 1; print('begun', flush=True); time.sleep(600)";
const box = await Sandbox.create();
after(() => box.delete());

test("a run streams, and a failure of its code is in the reply", async () => {
  let heard = "";
  const results: unknown[] = [];
  const run = await box.run("print('é\\u2028😀' * 50000); display(1); 2", {
    onStdout: (text) => (heard += text),
    onResult: (result) => results.push(result),
  });
  assert.equal(heard, "é\u2028😀".repeat(50000) + "\n");
  assert.deepEqual([run.text, run.error, run.results], ["2", null, results]);
  assert.equal((await box.run("1 / 0")).error?.name, "ZeroDivisionError");
});

test("a tool is a function, or has a schema from Zod or JSON Schema", async () => {
  const double = ({ n }: { n: number }) => 2 * n;
  assert.equal((await box.run("tools.double(n=21)", { tools: [double] })).text, "42");
  const tools = {
    shout: tool({
      inputSchema: z.object({
        text: z.string().refine((text) => text !== "no", "not that"),
        times: z.int().default(2),
      }),
      execute: ({ text, times }) => text.toUpperCase().repeat(times),
    }),
    double: { inputSchema: { type: "object", properties: { n: { type: "integer" } } }, execute: double },
  };
  assert.equal((await box.run("tools.shout(text='a'), tools.double(n=2)", { tools })).text, "('AA', 4)");
  assert.match((await box.run("tools.shout(text='no')", { tools })).error?.value ?? "", /not that/);
  assert.equal((await box.run("tools.double(n='2')", { tools })).error?.name, "ToolError");
  await assert.rejects(box.run("1", { tools: [() => 1] }), /has no name/);
});

test("a tool's failure is an error that the cell can catch", async () => {
  const failures: [() => unknown, RegExp][] = [
    [() => Promise.reject(new RangeError("no such order \ud800")), /RangeError: no such order/],
    [() => ({ mean: NaN }), /JSON has no NaN/],
    [() => new Map([[1, 2]]), /JSON has no Map/],
    [() => 1n, /BigInt/],
    [() => "x".repeat(33 << 20), /could not be sent/],
  ];
  for (const [fail, cause] of failures) {
    assert.match(
      (await box.run("try: tools.fail()\nexcept ToolError as e: print(e)", { tools: { fail } })).stdout,
      cause,
    );
  }
});

test("many calls of a tool are in flight at once", async () => {
  const waiting: (() => void)[] = [];
  const meet = ({ n }: { n: number }) =>
    new Promise((resolve) => {
      if (waiting.push(() => resolve(n)) === 300) waiting.forEach((release) => release());
    });
  const code = "import asyncio; sum(await asyncio.gather(*(tools.meet.aio(n=n) for n in range(300))))";
  assert.equal((await box.run(code, { tools: { meet } })).text, "44850");
});

test("commands and tasks", async () => {
  const heard: string[] = [];
  const onStdout = (text: string) => heard.push(text);
  assert.equal((await box.exec("echo $A; exit 3", { env: { A: "b" }, onStdout })).exit_code, 3);
  assert.equal((await (await box.startCommand("echo later")).wait({ onStdout })).exit_code, 0);
  assert.equal(
    (await (await box.start("tools.count()", { tools: { count: () => heard.push("once") } })).wait()).text,
    "3",
  );
  assert.deepEqual(heard, ["b\n", "later\n", "once"]);
  const task = await box.startCommand("sleep 600");
  await task.kill();
  assert.ok((await task.wait()).signal);
});

test("a file's name and bytes are kept", async () => {
  const bytes = Uint8Array.from({ length: 256 }, (_, n) => n);
  for (const NAME of ["a/b é%2F?#+.txt", "/tmp/absolute", "..."]) {
    await box.files.write(NAME, new Blob([bytes]));
    assert.equal((await box.exec('wc -c <"$NAME"', { env: { NAME } })).stdout, "256\n");
    assert.deepEqual(await box.files.readBytes(NAME), bytes);
  }
  await box.files.write("many/text", "\ufeffé\r\n");
  assert.equal(await box.files.readText("many/text"), "é\r\n");
  assert.equal(await (await fetch((await box.files.link("many/text")).url)).text(), "é\r\n");
  await assert.rejects(box.files.readText("..."), TypeError);
  await assert.rejects(box.files.readText("many"), /many is a folder/);
  await box.exec("touch many/{1..300}");
  assert.equal((await box.files.list("many")).length, 301);
});

test("a name of dots or nothing reaches no other route", async () => {
  await assert.rejects(box.files.delete(".."), ApiError);
  await assert.rejects(box.context("..").delete(), ApiError);
  await assert.rejects(box.context("").delete(), /context_id is missing/);
  assert.equal((await box.info()).state, "running");
});

test("contexts, forks and snapshots", async () => {
  let forkId;
  {
    await using sandbox = await Sandbox.create();
    await sandbox.run("x = 1");
    const second = await sandbox.context().fork("second");
    await second.checkpoint();
    await second.run("x = 2");
    await second.rollback();
    assert.deepEqual([second.id, (await second.run("x")).text], ["second", "1"]);
    await second.delete();
    const { snapshot_id } = await sandbox.snapshot();
    await sandbox.run("x = 3");
    await using fork = (await sandbox.fork()).sandboxes[0]!;
    forkId = fork.id;
    await sandbox.restore(snapshot_id);
    await (await Sandbox.connect(forkId))[Symbol.asyncDispose]();
    assert.deepEqual([(await sandbox.run("x")).text, (await fork.run("x")).text], ["1", "3"]);
  }
  await assert.rejects(new Sandbox(forkId).run("1"), NotFoundError);
});

test("a port is exposed, listed and closed", async () => {
  const port = await box.exposePort(8000, { public: true });
  assert.deepEqual([port.public, await box.listPorts()], [true, [port]]);
  await box.closePort(8000);
  assert.deepEqual(await box.listPorts(), []);
});

test("an abort, or a listener that throws, stops the cell", async () => {
  const controller = new AbortController();
  const aborted = box.run(ENDLESS, { timeout_s: 600, signal: controller.signal, onStdout: () => controller.abort() });
  await assert.rejects(aborted, { name: "AbortError" });
  assert.equal((await box.run("kept")).text, "1");
  const own = new ConnectionError("of another broker");
  await assert.rejects(box.run(ENDLESS, { timeout_s: 600, onStdout: () => Promise.reject(own) }), own);
  assert.equal((await box.run("kept")).text, "1");
});

test("a refusal has its kind, and a wrong address is told at once", async () => {
  await assert.rejects(Sandbox.create({ apiKey: "wrong" }), AccessError);
  await assert.rejects(Sandbox.connect("missing"), { name: "NotFoundError", code: "sandbox_not_found" });
  // @ts-expect-error The types know each operation's arguments.
  await assert.rejects(box.client.call("list_sandboxes", { colour: "red" }), { status: 400, message: /colour/ });
  assert.throws(() => new Client({ url: "no-scheme" }), /must begin with http/);
  const rude = createServer((connection) => connection.on("data", () => connection.destroy())).listen(0, "127.0.0.1");
  await once(rude, "listening");
  const client = new Client({ url: `http://127.0.0.1:${(rude.address() as AddressInfo).port}`, reconnectS: 1e6 });
  await assert.rejects(client.call("list_sandboxes"), ConnectionError);
  rude.close();
});
