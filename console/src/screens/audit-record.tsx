/** One record of the audit log, with its transcript. */
import { type api, NotFoundError } from "cellblock";
import { Download } from "lucide-preact";
import { useQuery } from "../broker/query";
import { call } from "../broker/session";
import { bytes, date, duration, sentence, visible } from "../ui/format";
import { Badge, Button, Facts, Loaded, type Tone } from "../ui/parts";
import { save } from "../ui/save";
import { Code, Printed } from "../ui/text";
import { SandboxLink } from "./sandbox/labels";

/** What the console shows of the signed text. docs/guides/audit.md has all of its members. */
export interface AuditRecord {
  seq: number;
  at: string;
  type: string;
  operation?: string | null;
  outcome?: string | null;
  error?: string | null;
  error_name?: string | null;
  key_id?: string | null;
  key_name?: string | null;
  agent_id?: string | null;
  door?: string | null;
  sandbox_id?: string | null;
  context_id?: string | null;
  language?: string | null;
  run_id?: string | null;
  duration_ms?: number | null;
  cpu_ms?: number | null;
  memory_bytes?: number | null;
  details?: unknown;
}

export const OUTCOMES = {
  ok: "good",
  error: "bad",
  timed_out: "bad",
  out_of_memory: "bad",
  killed: "bad",
  cut_short: "warn",
  refused: "warn",
  failed: "warn",
} satisfies Record<string, Tone>;

export function recordOf(receipt: api.Receipt): AuditRecord {
  return JSON.parse(receipt.record) as AuditRecord;
}

export function Outcome({ record }: { record: AuditRecord }) {
  const tone = OUTCOMES[record.outcome as keyof typeof OUTCOMES] ?? "quiet";
  return (
    <>
      <Badge tone={tone}>
        {record.outcome?.replaceAll("_", " ") ?? (record.type === "action" ? "done" : record.type)}
      </Badge>{" "}
      <span class="faint">{visible(record.error_name ?? record.error ?? "")}</span>
    </>
  );
}

async function transcriptOf(run_id: string): Promise<api.Transcript | string> {
  try {
    return await call("get_transcript", { run_id });
  } catch (error) {
    if (error instanceof NotFoundError) return error.message;
    throw error;
  }
}

function Transcript({ run_id, language }: { run_id: string; language: string }) {
  const kept = useQuery(() => transcriptOf(run_id), [run_id]);
  return (
    <Loaded query={kept}>
      {(transcript) => {
        if (typeof transcript === "string") return <p class="faint">{sentence(transcript)}</p>;
        const { code, stdout, stderr, truncated } = transcript;
        const error = transcript.error as Partial<api.RunError> | null;
        const results = Array.isArray(transcript.results) ? (transcript.results as api.Result[]) : [];
        return (
          <article class="cell">
            <Code code={typeof code === "string" ? code : JSON.stringify(code, null, 2)} language={language} />
            <div class="outputs">
              {stdout && <Printed text={stdout} />}
              {stderr && <Printed text={stderr} tone="stderr" />}
              {results.length > 0 && <Printed text={results.map(({ text }) => text).join("\n")} />}
              {error && <Printed text={error.traceback || `${error.name}: ${error.value}`} tone="error" />}
              {truncated && <p class="faint">The transcript was cut at its limit.</p>}
            </div>
          </article>
        );
      }}
    </Loaded>
  );
}

export function RecordView({ receipt }: { receipt: api.Receipt }) {
  const record = recordOf(receipt);
  const measured = (amount: number | null | undefined, format: (amount: number) => string) =>
    typeof amount === "number" && format(amount);
  return (
    <div class="stack">
      <Facts
        of={{
          Operation: record.operation && <code>{record.operation}</code>,
          Outcome: <Outcome record={record} />,
          When: date(record.at),
          Who: visible([record.key_name, record.agent_id].filter(Boolean).join(" / ")),
          Sandbox: record.sandbox_id && <SandboxLink id={record.sandbox_id} />,
          Context: record.context_id,
          Took: measured(record.duration_ms, duration),
          CPU: measured(record.cpu_ms, duration),
          "Peak memory": measured(record.memory_bytes, bytes),
          Details: !!record.details && <pre>{visible(JSON.stringify(record.details, null, 2))}</pre>,
        }}
      />
      {record.run_id && (
        <Transcript
          run_id={record.run_id}
          language={record.language ?? (record.operation === "run_code" ? "python" : "")}
        />
      )}
      <details>
        <summary>The signed record</summary>
        <pre>{visible(JSON.stringify(record, null, 2))}</pre>
      </details>
      <footer>
        <Button icon={Download} action={() => save(`receipt-${record.seq}.json`, JSON.stringify(receipt))}>
          Download the receipt
        </Button>
      </footer>
    </div>
  );
}
