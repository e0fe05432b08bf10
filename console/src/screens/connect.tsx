/** The settings that connect an agent to this broker. */
import { KeyRound } from "lucide-preact";
import { useState } from "preact/hooks";
import { call, isAdmin } from "../broker/session";
import { Button, Choice, Snippet } from "../ui/parts";

const shell = (key: string) => `export CELLBLOCK_URL=${location.origin}\nexport CELLBLOCK_API_KEY=${key}\n`;

const SETTINGS: Record<string, (key: string) => string> = {
  MCP(key) {
    const server = { type: "http", url: `${location.origin}/mcp`, headers: { Authorization: `Bearer ${key}` } };
    return JSON.stringify({ mcpServers: { cellblock: server } }, null, 2);
  },
  curl: (key) =>
    `curl ${location.origin}/v1/sandboxes/default/run \\\n  -H 'Authorization: Bearer ${key}' \\\n  --json '{"code": "6 * 7"}'`,
  "Command line": (key) => `${shell(key)}cellblock run -c '6 * 7'`,
  Python: (key) =>
    `${shell(key)}python3 - <<'END'\nfrom cellblock import Sandbox\n\nwith Sandbox() as sandbox:\n    print(sandbox.run("6 * 7").text)\nEND`,
  E2B: (key) =>
    `export E2B_API_URL=${location.origin}/e2b\nexport E2B_SANDBOX_URL=${location.origin}/e2b\nexport E2B_API_KEY=${key}`,
};

export function Settings({ apiKey = "YOUR_KEY" }: { apiKey?: string }) {
  const [client, setClient] = useState("MCP");
  return (
    <>
      <Choice
        label="Client"
        options={Object.keys(SETTINGS).map((name) => [name, name])}
        value={client}
        choose={setClient}
      />
      <Snippet text={SETTINGS[client]?.(apiKey) ?? ""} />
    </>
  );
}

export function Connect() {
  const [key, setKey] = useState<string>();
  const makeKey = async () => setKey((await call("create_key", { name: "agent" })).key);
  return (
    <section class="card stack connect">
      <div>
        <h2>Connect an agent</h2>
        <p class="faint">Paste these settings into its client. Its sandbox shows up here with its first call.</p>
      </div>
      <Settings apiKey={key} />
      {key && <p class="faint">The settings now hold a new key, named “agent”. Copy them: it is not shown again.</p>}
      {!key && isAdmin.value && (
        <div class="row">
          <Button kind="primary" icon={KeyRound} action={makeKey}>
            Make a key and fill it in
          </Button>
        </div>
      )}
    </section>
  );
}
