import type { api, Args } from "cellblock";
import { Download, ScrollText, ShieldAlert, ShieldCheck } from "lucide-preact";
import { useState } from "preact/hooks";
import { useQuery } from "../broker/query";
import { call, isAdmin } from "../broker/session";
import { Dialog } from "../ui/dialog";
import { count, duration, moment, sentence, visible } from "../ui/format";
import { Button, Empty, Heading, Loaded, Table } from "../ui/parts";
import { change, linkWith, setting } from "../ui/place";
import { save } from "../ui/save";
import { Outcome, OUTCOMES, recordOf, RecordView } from "./audit-record";
import { KeyChoice } from "./key-choice";
import { SandboxLink } from "./sandbox/labels";

const PAGE = 50;
const FILTERS = ["key_id", "sandbox_id", "agent_id", "outcome", "since", "until"];

/** The URL has the filters under the names that list_audit takes. */
function filters(): Args<"list_audit"> {
  return Object.fromEntries([...FILTERS, "cursor"].map((name) => [name, setting(name) || undefined]));
}

function TextFilter({ name, label }: { name: string; label: string }) {
  return (
    <input
      key={setting(name)}
      aria-label={label}
      placeholder={label}
      defaultValue={setting(name)}
      onChange={(event) => change({ [name]: event.currentTarget.value.trim(), cursor: null })}
    />
  );
}

/** The field has local time, and the URL has UTC. */
function TimeFilter({ name, label }: { name: string; label: string }) {
  const time = new Date(setting(name));
  const local = isNaN(time.getTime())
    ? ""
    : new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  return (
    <label class="row faint">
      {label}
      <input
        type="datetime-local"
        defaultValue={local}
        onChange={({ currentTarget: { value } }) =>
          change({ [name]: value && new Date(value).toISOString(), cursor: null })
        }
      />
    </label>
  );
}

function Filters() {
  const [clearings, setClearings] = useState(0);
  function clear(): void {
    change(Object.fromEntries([...FILTERS, "cursor"].map((name) => [name, null])));
    setClearings(clearings + 1);
  }
  return (
    <div class="row filters" key={clearings}>
      <KeyChoice otherwise="Any key" />
      <select
        aria-label="Outcome"
        value={setting("outcome")}
        onChange={(event) => change({ outcome: event.currentTarget.value, cursor: null })}
      >
        <option value="">Any outcome</option>
        {Object.keys(OUTCOMES).map((outcome) => (
          <option key={outcome} value={outcome}>
            {outcome.replaceAll("_", " ")}
          </option>
        ))}
      </select>
      <TextFilter name="sandbox_id" label="Sandbox id" />
      <TextFilter name="agent_id" label="Agent id" />
      <div class="row">
        <TimeFilter name="since" label="From" />
        <TimeFilter name="until" label="to" />
      </div>
      {FILTERS.some(setting) && (
        <Button kind="plain" action={clear}>
          Clear
        </Button>
      )}
    </div>
  );
}

function Row({ receipt }: { receipt: api.Receipt }) {
  const record = recordOf(receipt);
  return (
    <tr>
      <td class="number faint">{record.seq}</td>
      <td class="faint">{moment(record.at)}</td>
      <td class="mono">
        <a href={linkWith({ record: String(record.seq) })}>{record.operation ?? record.type}</a>
      </td>
      <td class="clipped">
        <Outcome record={record} />
      </td>
      <td class="clipped">
        <bdi>{record.key_name}</bdi> <bdi class="faint">{visible(record.agent_id ?? "")}</bdi>
      </td>
      <td class="clipped">{record.sandbox_id && <SandboxLink id={record.sandbox_id} />}</td>
      <td class="number">{typeof record.duration_ms === "number" && duration(record.duration_ms)}</td>
    </tr>
  );
}

async function findReceipt(run_id: string, seq: number): Promise<api.Receipt> {
  if (run_id) return call("get_receipt", { run_id });
  const [receipt] = (await call("list_audit", { cursor: String(seq - 1), limit: 1 })).records;
  if (receipt && recordOf(receipt).seq === seq) return receipt;
  throw new Error(`there is no record ${seq}`);
}

function OpenRecord({ run, seq }: { run: string; seq: number }) {
  const found = useQuery(() => findReceipt(run, seq), [run, seq]);
  return (
    <Dialog
      title={found.data ? `Record ${recordOf(found.data).seq}` : "Record"}
      wide
      onClose={() => change({ run: null, record: null })}
    >
      <Loaded query={found}>{(receipt) => <RecordView receipt={receipt} />}</Loaded>
    </Dialog>
  );
}

/** Each page ends with a seal that says where the next begins. */
async function exportLog(): Promise<void> {
  const pages: string[] = [];
  for (let seal = { through_seq: 0, complete: false }; !seal.complete;) {
    const page = await call("export_audit", {
      key_id: setting("key_id") || undefined,
      cursor: String(seal.through_seq),
    });
    pages.push(page);
    seal = JSON.parse((JSON.parse(page.trimEnd().split("\n").at(-1) ?? "") as api.Receipt).record) as typeof seal;
  }
  save("audit.jsonl", ...pages);
}

function Verdict({ verdict }: { verdict: api.Verification | number }) {
  if (typeof verdict === "number") return <p class="notice quiet">{count(verdict, "record")} checked so far…</p>;
  return (
    <p class={verdict.intact ? "notice good" : "notice bad"} role="status">
      {verdict.intact ? <ShieldCheck /> : <ShieldAlert />}
      {verdict.intact
        ? `The broker finds every signature and link of its ${count(verdict.records, "record")} intact. For a check that does not trust it, export the log and run cellblock verify.`
        : `The log is damaged, after ${count(verdict.records, "good record")}. ${sentence(verdict.message)}`}
    </p>
  );
}

export function Audit() {
  const args = filters();
  const page = useQuery((signal) => call("list_audit", { ...args, order: "newest", limit: PAGE }, { signal }), [args], {
    when: ({ type }) => type === "call" && !args.cursor,
    everyMs: 1000,
  });
  const [verdict, setVerdict] = useState<api.Verification | number>();
  async function verify(): Promise<void> {
    setVerdict(0);
    const checking = call(
      "verify_audit",
      {},
      { onEvent: (event) => event.type === "progress" && setVerdict(event.records) },
    );
    setVerdict(await checking.finally(() => setVerdict(undefined)));
  }
  return (
    <div class="page">
      <Heading title="Audit log" about="A signed, chained record of every run, refusal and change, newest first.">
        <Button icon={Download} action={exportLog}>
          Export
        </Button>
        {isAdmin.value && (
          <Button icon={ShieldCheck} action={verify}>
            Verify
          </Button>
        )}
      </Heading>
      {verdict !== undefined && <Verdict verdict={verdict} />}
      <Filters />
      <Loaded query={page}>
        {({ records, next_cursor }) => (
          <>
            {records.length === 0 ? (
              <Empty icon={ScrollText} title="No record matches" />
            ) : (
              <Table columns={[">No.", "Time", "Operation", "Outcome", "Who", "Sandbox", ">Took"]}>
                {records.map((receipt) => (
                  <Row key={receipt.signature} receipt={receipt} />
                ))}
              </Table>
            )}
            <div class="row">
              {args.cursor && (
                <a class="button" href={linkWith({ cursor: null })}>
                  Newest
                </a>
              )}
              {next_cursor && (
                <a class="button" href={linkWith({ cursor: next_cursor })}>
                  Older
                </a>
              )}
            </div>
          </>
        )}
      </Loaded>
      {(setting("run") || setting("record")) && <OpenRecord run={setting("run")} seq={Number(setting("record"))} />}
    </div>
  );
}
