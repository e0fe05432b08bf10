// Runs the official conformance tool behind a relay that adds the key, since the tool cannot send one.
// node conformance.js URL VERSION SCENARIO...   prints {scenario: [check]}
import { execFile } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";

const [url, version, ...scenarios] = process.argv.slice(2);
const tool = path.join(import.meta.dirname, "node_modules/@modelcontextprotocol/conformance/dist/index.js");

const relay = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${process.env.KEY}` };
  const onward = http.request(url, { method: request.method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  request.pipe(onward);
});
await once(relay.listen(0, "127.0.0.1"), "listening");

const report = {};
for (const scenario of scenarios) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "conformance-"));
  const flags = ["--url", `http://127.0.0.1:${relay.address().port}/mcp`, "--scenario", scenario];
  const preload = ["--import", path.join(import.meta.dirname, "node20.js")];
  const child = execFile(process.execPath, [...preload, tool, "server", ...flags, "--spec-version", version, "-o", folder]);
  child.stderr.pipe(process.stderr);
  await once(child, "close");
  const saved = fs.readdirSync(folder, { recursive: true }).find((name) => name.endsWith("checks.json"));
  report[scenario] = JSON.parse(fs.readFileSync(path.join(folder, saved), "utf8"));
  fs.rmSync(folder, { recursive: true });
}
console.log(JSON.stringify(report));
process.exit(0);
