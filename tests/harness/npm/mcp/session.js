// Drives one session with an official client: node session.js v1|v2|v2-modern URL|COMMAND...
import assert from "node:assert/strict";

const [edition, target, ...args] = process.argv.slice(2);
const isV1 = edition === "v1";

async function connect() {
  const load = (v1, v2) => import(isV1 ? `@modelcontextprotocol/sdk/client/${v1}.js` : `@modelcontextprotocol/${v2}`);
  const { Client } = await load("index", "client");
  const { StdioClientTransport } = await load("stdio", "client/stdio");
  const { StreamableHTTPClientTransport } = await load("streamableHttp", "client");
  const headers = { Authorization: `Bearer ${process.env.KEY}` };
  const transport = target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers } })
    : new StdioClientTransport({ command: target, args });
  const options = edition === "v2-modern" ? { versionNegotiation: { mode: "auto" } } : {};
  const client = new Client({ name: "cellblock-test", version: "1" }, options);
  await client.connect(transport);
  return client;
}

const client = await connect();
if (!isV1) assert.equal(client.getNegotiatedProtocolVersion() === "2026-07-28", edition === "v2-modern");

function call(name, toolArguments, options = {}) {
  const params = { name, arguments: toolArguments };
  const patient = { timeout: 150_000, ...options };
  return isV1 ? client.callTool(params, undefined, patient) : client.callTool(params, patient);
}

const { tools } = await client.listTools();
await call("run_code", { code: "squares = [n * n for n in range(9)]" });
const plot = await call("run_code", { code: "import matplotlib.pyplot as plt; plt.plot(squares); plt.show()" });
const images = plot.content.filter((block) => block.type === "image");
assert.deepEqual(images.map((image) => [image.mimeType, image.data.slice(0, 5)]), [["image/png", "iVBOR"]]);
assert.equal((await call("run_code", { code: "1 / 0" })).isError, true);

const saved = await call("run_code", { code: "plt.plot(squares); plt.savefig('a plot.pdf'); plt.close()" });
const { uri } = saved.content.find((block) => block.type === "resource_link");
assert.equal(atob((await client.readResource({ uri })).contents[0].blob).slice(0, 5), "%PDF-");
assert.deepEqual((await client.listResources()).resources.map((resource) => resource.name), ["a plot.pdf"]);
assert.equal((await client.listResourceTemplates()).resourceTemplates.length, 1);

const stop = new AbortController();
const onprogress = ({ message }) => message === "asleep" && stop.abort("enough");
const sleeper = { code: "import time; print('asleep'); time.sleep(3600)", timeout_s: 3600 };
await assert.rejects(call("run_code", sleeper, { signal: stop.signal, onprogress }), /enough/);
assert.match((await call("run_code", { code: "squares[-1]" })).content[0].text, /64/);

// The client itself checks each structured result against its tool's output schema.
if (tools[0].outputSchema) {
  const structured = async (name, toolArguments) => (await call(name, toolArguments)).structuredContent;
  assert.equal(plot.structuredContent.results[0].png, undefined);
  assert.equal((await structured("run_code", { code: "print('x' * 99999)" })).truncated, true);
  assert.equal((await structured("exec_command", { command: "exit 3" })).exit_code, 3);
  const { task_id } = await structured("exec_command", { command: "sleep 3600", background: true });
  assert.equal((await structured("get_task", { task_id })).result, null);
  assert.equal((await structured("kill_task", { task_id })).state, "killed");
  assert.equal((await structured("run_job", { language: "python", code: "print(1)" })).stdout, "1\n");
  assert.ok((await structured("list_variables", {})).variables.length > 0);
  assert.ok((await structured("checkpoint", {})).checkpoint_id);
  assert.ok((await structured("fork_context", {})).context_id);
  const { sandbox_id } = await structured("create_sandbox", {});
  assert.ok((await structured("list_sandboxes", {})).sandboxes.length > 0);
  assert.deepEqual(await structured("delete_sandbox", { sandbox_id }), {});
  assert.equal((await call("get_sandbox", { sandbox_id: "absent" })).isError, true);
} else {
  assert.equal(plot.structuredContent, undefined);
}

await client.close();
console.log(`${tools.length} tools`);
