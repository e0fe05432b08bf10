import type { api } from "cellblock";
import { Camera, Download, History, Play, Trash2, Upload } from "lucide-preact";
import { nameOfKey, sandboxes } from "../broker/live";
import { after, useQuery } from "../broker/query";
import { call, client, isAdmin, session } from "../broker/session";
import { confirm, show } from "../ui/dialog";
import { bytes, count, moment } from "../ui/format";
import { Badge, Button, Empty, FileButton, Filter, filterOf, Heading, Loaded, Table } from "../ui/parts";
import { setting } from "../ui/place";
import { save } from "../ui/save";
import { tell } from "../ui/toasts";
import { KeyChoice } from "./key-choice";
import { NewSandbox, report } from "./sandbox/actions";
import { nameOf, SandboxLink } from "./sandbox/labels";

const ROWS = 200;
/** The broker lists one key's snapshots at a time. */
const KEYS_AT_ONCE = 100;

type Owned = api.ListedSnapshot & { key_id: string };

function Row({ snapshot }: { snapshot: Owned }) {
  const { snapshot_id, key_id, problem } = snapshot;
  const name = snapshot.name ?? snapshot_id;
  const origin = sandboxes.value?.get(snapshot.sandbox_id ?? "");
  const isOwn = key_id === session.value?.key_id;
  const exportIt = async () =>
    save(`${name}.tar`, await (await client().download("export_snapshot", { snapshot_id, key_id })).blob());
  const remove = () =>
    confirm(`Delete ${name}?`, "Delete", "Sandboxes that were made from it keep what they have.", () =>
      call("delete_snapshot", { snapshot_id, key_id }),
    );
  const restore = (sandbox: api.Sandbox) =>
    confirm(
      `Put ${nameOf(sandbox)} back?`,
      "Restore",
      `Its files and variables become those of ${name}. What it has done since is lost.`,
      async () => report("Restored.", await call("restore_snapshot", { sandbox_id: sandbox.sandbox_id, snapshot_id })),
    );
  return (
    <tr>
      <td class="clipped">
        <b title={snapshot_id}>{name}</b> {problem && <Badge tone="bad">unreadable</Badge>}
        <small>{problem ?? snapshot.contexts?.join(", ")}</small>
      </td>
      <td class="clipped">{nameOfKey(key_id)}</td>
      <td class="clipped">{snapshot.sandbox_id && <SandboxLink id={snapshot.sandbox_id} />}</td>
      <td class="number">{snapshot.file_count?.toLocaleString()}</td>
      <td class="number">{snapshot.size_bytes !== undefined && bytes(snapshot.size_bytes)}</td>
      <td class="number faint">{snapshot.created_at && moment(snapshot.created_at)}</td>
      <td class="actions">
        {isOwn && (
          <Button
            icon={Play}
            label={`New sandbox from ${name}`}
            action={() => show(<NewSandbox snapshot={snapshot} />)}
          />
        )}
        <Button
          icon={History}
          label={`Restore ${name} to its sandbox`}
          disabled={!origin}
          action={() => origin && restore(origin)}
        />
        <Button icon={Download} label={`Export ${name}`} action={exportIt} />
        <Button icon={Trash2} label={`Delete ${name}`} action={remove} />
      </td>
    </tr>
  );
}

async function list(chosenKey: string): Promise<{ all: Owned[]; hasMoreKeys: boolean }> {
  const others = !chosenKey && isAdmin.peek() ? await call("list_keys", { limit: KEYS_AT_ONCE }) : undefined;
  const keyIds = new Set([
    chosenKey || session.peek()?.key_id || "",
    ...(others?.keys.map(({ key_id }) => key_id) ?? []),
  ]);
  const all = [];
  for (const key_id of keyIds) {
    for await (const page of client().pages("list_snapshots", { key_id, limit: 1000 })) {
      all.push(...page.snapshots.map((snapshot) => ({ ...snapshot, key_id })));
    }
  }
  all.sort((a, b) => (b.created_at ?? "").localeCompare(a.created_at ?? ""));
  return { all, hasMoreKeys: !!others?.next_cursor };
}

async function importFiles(files: File[]): Promise<void> {
  for (const body of files) tell(`Imported ${(await call("import_snapshot", {}, { body })).snapshot_id}.`);
}

export function Snapshots() {
  const key_id = setting("key_id");
  const listed = useQuery(() => list(key_id), [key_id], after("create_snapshot", "import_snapshot", "delete_snapshot"));
  const matches = filterOf(setting("q"));
  const snapshots =
    listed.data?.all.filter((each) => matches([each.name, each.snapshot_id, each.sandbox_id].join(" "))) ?? [];
  return (
    <div class="page">
      <Heading title="Snapshots" about="A sandbox's files, settings and variables, kept on disk.">
        <Filter label="Filter snapshots" />
        <KeyChoice otherwise="All keys" />
        <FileButton icon={Upload} take={importFiles}>
          Import
        </FileButton>
      </Heading>
      <Loaded query={listed}>
        {() =>
          snapshots.length === 0 ? (
            <Empty icon={Camera} title={setting("q") ? "No snapshot matches" : "No snapshots yet"}>
              <p>Take one from a sandbox's page, or import one that was exported.</p>
            </Empty>
          ) : (
            <Table columns={["Snapshot", "Owner", "Taken of", ">Files", ">Size", ">Taken", ""]}>
              {snapshots.slice(0, ROWS).map((snapshot) => (
                <Row key={snapshot.key_id + snapshot.snapshot_id} snapshot={snapshot} />
              ))}
            </Table>
          )
        }
      </Loaded>
      {listed.data?.hasMoreKeys && (
        <p class="faint">Only {KEYS_AT_ONCE} keys were searched. Choose a key to see its own.</p>
      )}
      {snapshots.length > ROWS && (
        <p class="faint">{count(snapshots.length - ROWS, "older snapshot")} can be found with the filter.</p>
      )}
    </div>
  );
}
