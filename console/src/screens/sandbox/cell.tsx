/** One cell and its outputs. */
import { CornerDownLeft, Wrench } from "lucide-preact";
import { useMemo, useState } from "preact/hooks";
import { duration, moment, visible } from "../../ui/format";
import { Markup } from "../../ui/frame";
import { Badge, Button, Since } from "../../ui/parts";
import { linkTo } from "../../ui/place";
import { Code, Printed } from "../../ui/text";
import type { Cell, Output } from "./cells";

const OUTPUTS_AT_ONCE = 20;

/** The best form that needs no script. */
function Rich({ data }: { data: Record<string, unknown> }) {
  const text = (type: string) => (typeof data[type] === "string" ? data[type] : undefined);
  const picture = ["image/png", "image/jpeg", "image/gif"].find(text);
  const [svg, html, markdown, plain] = ["image/svg+xml", "text/html", "text/markdown", "text/plain"].map(text);
  if (picture)
    return (
      <img src={`data:${picture};base64,${text(picture)}`} alt={plain?.slice(0, 200) ?? "A picture"} decoding="async" />
    );
  if (svg) return <Markup kind="svg" text={svg} />;
  if (html) return <Markup kind="html" text={html} />;
  if (markdown) return <Markup kind="markdown" text={markdown} />;
  if ("application/json" in data) return <Printed text={JSON.stringify(data["application/json"], null, 2)} />;
  return <Printed text={plain ?? `(${Object.keys(data).join(", ")})`} />;
}

/** The broker writes 1.08 as 1.0800000000000001. Parsing the whole would spoil large integers, and it may be cut short. */
function withShortNumbers(json: string): string {
  return json.replace(/"(?:\\.|[^"\\])*"?|\d+\.\d{8,}(?![\d.eE])/g, (part) =>
    part[0] === '"' ? part : String(Number(part)),
  );
}

function ToolCall({ call, isRunning }: { call: Output & { output_type: "tool_call" }; isRunning: boolean }) {
  if (!call.name) return <p class="faint">Further calls of tools are not shown.</p>;
  const answer = call.error ?? (call.result && withShortNumbers(call.result));
  return (
    <div class="tool-call">
      <Wrench />
      <code>
        <b>{visible(call.name)}</b> {visible(withShortNumbers(call.arguments ?? ""))}
      </code>
      <CornerDownLeft />
      {answer === undefined ? (
        <Badge tone={isRunning ? "warn" : "quiet"} pulses={isRunning}>
          {isRunning ? "waiting for the answer" : "never answered"}
        </Badge>
      ) : (
        <code class={call.error ? "bad" : ""}>{visible(answer)}</code>
      )}
    </div>
  );
}

function OutputView({ output, isRunning }: { output: Output; isRunning: boolean }) {
  return useMemo(() => {
    switch (output.output_type) {
      case "stream":
        return <Printed text={output.text} tone={output.name === "stderr" ? "stderr" : ""} />;
      case "error":
        return <Printed text={output.traceback.join("\n")} tone="error" />;
      case "tool_call":
        return <ToolCall call={output} isRunning={isRunning} />;
      default:
        return <Rich data={output.data} />;
    }
  }, [output, isRunning]);
}

function Outputs({ cell }: { cell: Cell }) {
  const [limit, setLimit] = useState(OUTPUTS_AT_ONCE);
  const hidden = Math.max(0, cell.outputs.length - limit);
  return (
    <div class="outputs">
      {cell.truncated && <p class="faint">Part of this cell did not fit in the context's history.</p>}
      {hidden > 0 && (
        <Button kind="plain" action={() => setLimit(limit + 5 * OUTPUTS_AT_ONCE)}>
          Show earlier outputs ({hidden.toLocaleString()})
        </Button>
      )}
      {cell.outputs.slice(hidden).map(({ id, output }, index) => (
        // A stream's id changes as it grows, which must not fold it up again.
        <OutputView
          key={output.output_type === "stream" ? `stream ${hidden + index}` : id}
          output={output}
          isRunning={cell.running}
        />
      ))}
    </div>
  );
}

function Byline({ cell }: { cell: Cell }) {
  const failure = cell.outputs.map(({ output }) => output).find((output) => output.output_type === "error");
  const way = cell.source === "frontend" ? "Jupyter" : cell.door?.toUpperCase();
  return (
    <header>
      <span class="count">[{cell.running ? "*" : (cell.execution_count ?? " ")}]</span>
      <bdi class="author">{visible([cell.key_name, cell.agent_id].filter(Boolean).join(" / "))}</bdi>
      {cell.agent_id !== "console" && way && <span>over {way}</span>}
      <span class="grows" />
      {failure && <Badge tone="bad">{visible(failure.ename.slice(0, 40))}</Badge>}
      {cell.running && cell.started_at && (
        <Badge tone="info" pulses>
          running for <Since time={cell.started_at} />
        </Badge>
      )}
      {cell.duration_ms !== null && <span>{duration(cell.duration_ms)}</span>}
      {cell.started_at && (
        <a
          href={cell.run_id && !cell.running ? linkTo(["audit"], { run: cell.run_id }) : undefined}
          title="Its receipt"
        >
          {moment(cell.started_at)}
        </a>
      )}
    </header>
  );
}

export function CellView({ cell, language }: { cell: Cell; language: string }) {
  return useMemo(() => {
    if (cell.source === "note") return <p class="note">{cell.code.slice(0, 1000).replaceAll("`", "")}</p>;
    return (
      <article class={cell.running ? "cell running" : "cell"} aria-label={`Cell ${cell.execution_count ?? ""}`}>
        <Byline cell={cell} />
        <Code code={cell.code} language={language} />
        {(cell.outputs.length > 0 || cell.truncated) && <Outputs cell={cell} />}
      </article>
    );
  }, [cell, language]);
}
