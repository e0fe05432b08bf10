import type { api } from "cellblock";
import { KeyRound, Pencil, Plus, RefreshCw, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { after, useQuery } from "../broker/query";
import { call, client, isAdmin } from "../broker/session";
import { Check, confirm, Dialog, Field, type Fields, Form, show } from "../ui/dialog";
import { count, date, duration, visible } from "../ui/format";
import { Badge, Button, Choice, Empty, Facts, Filter, filterOf, Heading, Loaded, Snippet, Table } from "../ui/parts";
import { linkTo, setting } from "../ui/place";
import { tell } from "../ui/toasts";
import { Settings } from "./connect";

const ROWS = 200;
const POLICIES: Record<string, api.Key["policy"]> = {
  "Allow all": { default: "allow" },
  "Ask before code runs": { default: "allow", operations: { any_code: { action: "approve" } } },
  "Run no code": { default: "allow", operations: { any_code: { action: "deny" } } },
};

const asText = (policy: unknown) => JSON.stringify(policy, null, 2);

function describePolicy(policy: api.Key["policy"]): string {
  const known = Object.entries(POLICIES).find(([, each]) => asText(each) === asText({ default: "allow", ...policy }));
  return (
    known?.[0] ?? `${count(Object.keys(policy.operations ?? {}).length, "rule")}, else ${policy.default ?? "allow"}`
  );
}

function describeQuotas({ sandboxes, memory_mb, disk_mb, cpu_s }: api.Key["quotas"]): string {
  const parts = [
    sandboxes && count(sandboxes, "sandbox", "sandboxes"),
    memory_mb && `${memory_mb} MiB of memory`,
    disk_mb && `${disk_mb} MiB of disk`,
    cpu_s && `${cpu_s} s of CPU`,
  ];
  return parts.filter(Boolean).join(", ") || "none";
}

function showSecret({ name, key, notices }: api.KeyWithSecret): void {
  show(
    <Dialog title={`The key ${name}`} wide>
      <div class="stack">
        <p>Copy it now. The broker keeps only its hash, and cannot show it again.</p>
        <Snippet text={key} />
        {notices.map((notice) => (
          <p class="notice warn">{notice}</p>
        ))}
        <Settings apiKey={key} />
      </div>
    </Dialog>,
  );
}

function parsePolicy(text: string): api.Key["policy"] {
  try {
    return JSON.parse(text) as api.Key["policy"];
  } catch (cause) {
    throw new Error(`the policy is not JSON: ${(cause as Error).message}`, { cause });
  }
}

function KeyForm({ editing }: { editing?: api.Key }) {
  const profiles = useQuery(() => call("list_profiles"), []).data?.profiles.map(({ name }) => name) ?? [];
  const [policy, setPolicy] = useState(asText(editing?.policy ?? POLICIES["Allow all"]));
  // The first is the key's default, so its own order is kept.
  const granted = editing?.profiles ?? ["standard", "restricted"];

  async function submit(fields: Fields): Promise<void> {
    const days = fields.number("days");
    const grants = {
      name: fields.text("name"),
      policy: parsePolicy(policy),
      profiles: fields.data.getAll("profiles") as string[],
      quotas: {
        ...editing?.quotas,
        ...Object.fromEntries(["sandboxes", "memory_mb", "disk_mb"].map((name) => [name, fields.number(name)])),
      },
      expires_at: days ? new Date(Date.now() + days * 86_400_000).toISOString() : undefined,
    };
    if (!editing) return showSecret(await call("create_key", { ...grants, admin: !!fields.text("admin") }));
    const { notices } = await call("update_key", { key_id: editing.key_id, ...grants });
    if (notices.length > 0) tell(notices.join(" "), true);
  }

  const quota = (name: "sandboxes" | "memory_mb" | "disk_mb", label: string) => (
    <Field label={label}>
      <input
        name={name}
        type="number"
        min={1}
        placeholder="No quota"
        defaultValue={editing?.quotas[name]?.toString()}
      />
    </Field>
  );
  return (
    <Form
      title={editing ? `Change ${editing.name}` : "New key"}
      verb={editing ? "Save" : "Create"}
      wide
      submit={submit}
    >
      <div class="pair">
        <Field label="Name">
          <input name="name" required maxLength={128} autocomplete="off" defaultValue={editing?.name} />
        </Field>
        <Field label="Expires in days">
          <input
            name="days"
            type="number"
            min={1}
            placeholder={editing?.expires_at ? date(editing.expires_at) : "Never"}
          />
        </Field>
      </div>
      <div class="field">
        <span>Policy</span>
        <Choice
          label="Common policies"
          options={Object.entries(POLICIES).map(([name, each]) => [asText(each), name])}
          value={policy}
          choose={setPolicy}
        />
        <textarea
          class="mono"
          aria-label="Policy"
          rows={6}
          spellcheck={false}
          value={policy}
          onInput={(event) => setPolicy(event.currentTarget.value)}
        />
      </div>
      <div class="pair three">
        {quota("sandboxes", "Sandboxes")}
        {quota("memory_mb", "Memory in MiB")}
        {quota("disk_mb", "Disk in MiB")}
      </div>
      <div class="field" role="group" aria-label="Profiles">
        <span>Profiles</span>
        <div class="row">
          {[...new Set([...granted, ...profiles])].map((name) => (
            <Check key={name} name="profiles" value={name} checked={granted.includes(name)}>
              {name}
            </Check>
          ))}
        </div>
      </div>
      {!editing && <Check name="admin">An admin's key: it sees everything, and manages keys and approvals</Check>}
    </Form>
  );
}

function KeyRow({ each, used }: { each: api.Key; used?: api.Usage }) {
  const { key_id } = each;
  const name = visible(each.name);
  const hasExpired = !!each.expires_at && Date.parse(each.expires_at) < Date.now();
  const rotate = () =>
    confirm(
      `Rotate ${name}?`,
      "Rotate",
      "Its present secret stops working at once. It keeps all that it owns.",
      async () => showSecret(await call("rotate_key", { key_id })),
    );
  const revoke = () =>
    confirm(
      `Revoke ${name}?`,
      "Revoke",
      "Its sandboxes end, and its snapshots are deleted. This cannot be undone.",
      () => call("revoke_key", { key_id }),
    );
  return (
    <tr>
      <td class="clipped">
        <b>{name}</b> {each.admin && <Badge tone="info">admin</Badge>} {hasExpired && <Badge tone="bad">expired</Badge>}
        <small>
          {key_id}
          {each.expires_at && !hasExpired && ` · until ${date(each.expires_at)}`}
        </small>
      </td>
      <td>{describePolicy(each.policy)}</td>
      <td class="clipped">{describeQuotas(each.quotas)}</td>
      <td class="number">
        <a href={linkTo(["audit"], { key_id })}>{(used?.runs ?? 0).toLocaleString()}</a>
      </td>
      <td class="number">{(used?.refusals ?? 0).toLocaleString()}</td>
      <td class="number">{duration(used?.cpu_ms ?? 0)}</td>
      <td class="actions">
        {each.source === "api" ? (
          <>
            <Button icon={Pencil} label={`Change ${name}`} action={() => show(<KeyForm editing={each} />)} />
            <Button icon={RefreshCw} label={`Rotate ${name}`} action={rotate} />
            <Button icon={Trash2} label={`Revoke ${name}`} action={revoke} />
          </>
        ) : (
          <span class="faint">in the config file</span>
        )}
      </td>
    </tr>
  );
}

async function listKeys() {
  const keys: api.Key[] = [];
  for await (const page of client().pages("list_keys", { limit: 1000 })) keys.push(...page.keys);
  const { usage } = await call("get_usage");
  return {
    keys: keys.sort((a, b) => a.name.localeCompare(b.name)),
    usage: new Map(usage.map((each) => [each.key_id, each])),
  };
}

function AllKeys() {
  const listed = useQuery(listKeys, [], after("create_key", "update_key", "revoke_key"));
  const matches = filterOf(setting("q"));
  const keys = listed.data?.keys.filter(({ name, key_id }) => matches(`${name} ${key_id}`)) ?? [];
  return (
    <div class="page">
      <Heading title="Keys" about="Give each agent its own, with a policy and quotas.">
        <Filter label="Filter keys" />
        <Button kind="primary" icon={Plus} action={() => show(<KeyForm />)}>
          New key
        </Button>
      </Heading>
      <Loaded query={listed}>
        {({ usage }) =>
          keys.length === 0 ? (
            <Empty icon={KeyRound} title={setting("q") ? "No key matches" : "There is only the admin key"} />
          ) : (
            <Table columns={["Key", "Policy", "Quotas", ">Runs", ">Refusals", ">CPU", ""]}>
              {keys.slice(0, ROWS).map((each) => (
                <KeyRow key={each.key_id} each={each} used={usage.get(each.key_id)} />
              ))}
            </Table>
          )
        }
      </Loaded>
      {keys.length > ROWS && <p class="faint">{count(keys.length - ROWS, "more key")} can be found with the filter.</p>}
    </div>
  );
}

function OwnKey() {
  const me = useQuery(() => call("get_me"), [], { when: ({ type }) => type === "sandbox" });
  return (
    <div class="page">
      <Heading title="Your key" about="Only an admin can change it." />
      <Loaded query={me}>
        {({ name, key_id, profiles, quotas, expires_at, use, policy }) => (
          <section class="card stack">
            <Facts
              of={{
                Name: visible(name),
                Id: <span class="mono">{key_id}</span>,
                Expires: expires_at && date(expires_at),
                Profiles: profiles.join(", "),
                Quotas: describeQuotas(quotas),
                "In use": describeQuotas({ ...use, cpu_s: Math.round(use.cpu_s) }),
                Policy: <pre>{asText(policy)}</pre>,
              }}
            />
          </section>
        )}
      </Loaded>
    </div>
  );
}

export function Keys() {
  return isAdmin.value ? <AllKeys /> : <OwnKey />;
}
