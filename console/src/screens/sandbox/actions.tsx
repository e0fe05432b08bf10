/** What can be done to a whole sandbox, from the list or from its own screen. */
import type { api } from "cellblock";
import { Camera, GitFork, Moon, Play, Trash2 } from "lucide-preact";
import { useQuery } from "../../broker/query";
import { call } from "../../broker/session";
import { Check, confirm, Field, type Fields, Form, show } from "../../ui/dialog";
import { count } from "../../ui/format";
import { Button } from "../../ui/parts";
import { go, linkTo } from "../../ui/place";
import { tell } from "../../ui/toasts";
import { nameOf } from "./labels";

/** Says that something was done, and what it could not take along. */
export function report(done: string, { notices = [], lost = [] }: { notices?: string[]; lost?: unknown[] }): void {
  tell([done, ...notices].join(" "), lost.length > 0);
}

export function NewSandbox({ snapshot }: { snapshot?: api.ListedSnapshot }) {
  const profiles = useQuery(() => call("list_profiles"), []).data?.profiles ?? [];
  const environments = useQuery(() => call("list_environments"), []).data?.environments ?? [];
  async function submit(fields: Fields): Promise<void> {
    const name = fields.text("name");
    const minutes = fields.number("minutes");
    const { sandbox_id } = await call("create_sandbox", {
      metadata: name ? { name } : undefined,
      profile: fields.text("profile"),
      environment: fields.text("environment"),
      workspace: fields.text("workspace"),
      ttl_s: minutes && minutes * 60,
      snapshot_id: snapshot?.snapshot_id,
    });
    go(linkTo(["sandboxes", sandbox_id]));
  }
  return (
    <Form
      title={snapshot ? `New sandbox from ${snapshot.name ?? "a snapshot"}` : "New sandbox"}
      verb="Create"
      submit={submit}
    >
      <Field label="Name" hint="Optional, like all of these. It becomes the label “name”.">
        <input name="name" maxLength={100} autocomplete="off" />
      </Field>
      <div class="pair">
        <Field label="Profile">
          <select name="profile">
            <option value="">Default</option>
            {profiles.map(({ name, limits }) => (
              <option key={name} value={name}>
                {name} ({limits.memory_mb} MiB)
              </option>
            ))}
          </select>
        </Field>
        <Field label="Environment">
          <select name="environment">
            <option value="">Default</option>
            {environments.map(({ name, state }) => state === "ready" && <option key={name}>{name}</option>)}
          </select>
        </Field>
        {!snapshot && (
          <Field label="Workspace" hint="A named folder that outlives it.">
            <input name="workspace" autocomplete="off" />
          </Field>
        )}
        <Field label="Lifetime in minutes" hint="Without one, it sleeps when idle.">
          <input name="minutes" type="number" min={1} />
        </Field>
      </div>
    </Form>
  );
}

function Fork({ sandbox }: { sandbox: api.Sandbox }) {
  async function submit(fields: Fields): Promise<void> {
    const forks = await call("fork_sandbox", { sandbox_id: sandbox.sandbox_id, count: fields.number("count") });
    report(`Made ${count(forks.sandboxes.length, "copy", "copies")}.`, forks);
    if (fields.text("open") && forks.sandboxes[0]) go(linkTo(["sandboxes", forks.sandboxes[0].sandbox_id]));
  }
  return (
    <Form title={`Fork ${nameOf(sandbox)}`} verb="Fork" submit={submit}>
      <p>Each copy starts with this sandbox's files and variables, and goes its own way.</p>
      <Field label="Copies">
        <input name="count" type="number" min={1} max={100} defaultValue="1" required />
      </Field>
      <Check name="open">Open the first</Check>
    </Form>
  );
}

function Snapshot({ sandbox }: { sandbox: api.Sandbox }) {
  async function submit(fields: Fields): Promise<void> {
    const snapshot = await call("create_snapshot", { sandbox_id: sandbox.sandbox_id, name: fields.text("name") });
    report(`Saved the snapshot ${snapshot.name ?? snapshot.snapshot_id}.`, snapshot);
  }
  return (
    <Form title={`Snapshot ${nameOf(sandbox)}`} verb="Save" submit={submit}>
      <p>A snapshot holds the sandbox's files, settings and variables, and outlives it.</p>
      <Field label="Name" hint="Optional.">
        <input name="name" autocomplete="off" />
      </Field>
    </Form>
  );
}

function askToDelete(sandbox: api.Sandbox): void {
  const files = sandbox.workspace ? `Its workspace, ${sandbox.workspace}, is kept.` : "So are its files.";
  confirm(
    `Delete ${nameOf(sandbox)}?`,
    "Delete",
    `Whatever it is running stops, and its variables are lost. ${files}`,
    () => call("delete_sandbox", { sandbox_id: sandbox.sandbox_id }),
  );
}

export function wake({ sandbox_id }: api.Sandbox): Promise<unknown> {
  return call("resume_sandbox", { sandbox_id });
}

export function Actions({ sandbox, worded }: { sandbox: api.Sandbox; worded?: boolean }) {
  const named = (name: string) => (worded ? { children: name } : { label: name });
  const { sandbox_id, state, durable } = sandbox;
  return (
    <>
      {state === "sleeping" || state === "paused" ? (
        <Button icon={Play} {...named(state === "paused" ? "Resume" : "Wake")} action={() => wake(sandbox)} />
      ) : (
        <Button
          icon={Moon}
          {...named("Sleep")}
          disabled={!durable}
          action={() => call("sleep_sandbox", { sandbox_id })}
        />
      )}
      <Button icon={GitFork} {...named("Fork")} action={() => show(<Fork sandbox={sandbox} />)} />
      <Button icon={Camera} {...named("Snapshot")} action={() => show(<Snapshot sandbox={sandbox} />)} />
      <Button icon={Trash2} {...named("Delete")} action={() => askToDelete(sandbox)} />
    </>
  );
}
