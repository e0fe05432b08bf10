import type { api } from "cellblock";
import { Camera, Download, History, Play, Trash2, Upload } from "lucide-preact";
import { sandboxes } from "../broker/live";
import { after, useQuery } from "../broker/query";
import { call, client, session } from "../broker/session";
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

function Row({ snapshot, key_id }: { snapshot: api.ListedSnapshot; key_id?: string }) {
  const { snapshot_id, problem } = snapshot;
  const name = snapshot.name ?? snapshot_id;
  const origin = sandboxes.value?.get(snapshot.sandbox_id ?? "");
  const isOwn = !key_id || key_id === session.value?.key_id;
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
        <b>{name}</b> {problem && <Badge tone="bad">unreadable</Badge>}
        <small>{problem ?? (snapshot.name && snapshot_id)}</small>
      </td>
      <td class="clipped">{snapshot.sandbox_id && <SandboxLink id={snapshot.sandbox_id} />}</td>
      <td class="clipped">{snapshot.contexts?.join(", ")}</td>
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

async function list(key_id?: string): Promise<api.ListedSnapshot[]> {
  const all = [];
  for await (const page of client().pages("list_snapshots", { key_id, limit: 1000 })) all.push(...page.snapshots);
  return all.sort((a, b) => (b.created_at ?? "").localeCompare(a.created_at ?? ""));
}

async function importFiles(files: File[]): Promise<void> {
  for (const body of files) tell(`Imported ${(await call("import_snapshot", {}, { body })).snapshot_id}.`);
}

export function Snapshots() {
  const key_id = setting("key_id") || undefined;
  const listed = useQuery(() => list(key_id), [key_id], after("create_snapshot", "import_snapshot", "delete_snapshot"));
  const matches = filterOf(setting("q"));
  const snapshots =
    listed.data?.filter((each) => matches([each.name, each.snapshot_id, each.sandbox_id].join(" "))) ?? [];
  return (
    <div class="page">
      <Heading title="Snapshots" about="A sandbox's files, settings and variables, kept on disk.">
        <Filter label="Filter snapshots" />
        <KeyChoice otherwise="Your own" />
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
            <Table columns={["Snapshot", "Taken of", "Contexts", ">Files", ">Size", ">Taken", ""]}>
              {snapshots.slice(0, ROWS).map((snapshot) => (
                <Row key={snapshot.snapshot_id} snapshot={snapshot} key_id={key_id} />
              ))}
            </Table>
          )
        }
      </Loaded>
      {snapshots.length > ROWS && (
        <p class="faint">{count(snapshots.length - ROWS, "older snapshot")} can be found with the filter.</p>
      )}
    </div>
  );
}
