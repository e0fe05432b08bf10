import type { api } from "cellblock";
import { ShieldAlert } from "lucide-preact";
import { useMemo } from "preact/hooks";
import { approvals, recentCalls, sandboxes, usage } from "../broker/live";
import { useQuery } from "../broker/query";
import { call, isAdmin } from "../broker/session";
import { Chart } from "../ui/chart";
import { bytes, count, duration, moment, span } from "../ui/format";
import { Badge, Choice, Heading, Loaded, Table } from "../ui/parts";
import { change, linkTo, setting } from "../ui/place";
import { Connect } from "./connect";
import { SandboxLink } from "./sandbox/labels";

const SPANS = { "": ["hour", 900], hour: ["hour", 3600], day: ["day", 86400] } as const;
const ROUND_NUMBERS = [1, 10, 100, 1e3, 1e4, 1e5, 1e6].flatMap((power) => [power, 2 * power, 5 * power]);
const ROUND_BYTES = Array.from({ length: 44 }, (_, power) => 2 ** power);

type Figure = Exclude<keyof api.ActivityPoint, "at">;

function Tile({ name, value, note }: { name: string; value: string; note: string }) {
  return (
    <div class="card tile">
      <h2>{name}</h2>
      <strong>{value}</strong>
      <span>{note}</span>
    </div>
  );
}

function Tiles({ points }: { points: api.ActivityPoint[] }) {
  const total = (figure: Figure) => points.reduce((sum, point) => sum + (point[figure] ?? 0), 0);
  const all = [...(sandboxes.value?.values() ?? [])];
  const asleep = all.filter(({ state }) => state === "sleeping").length;
  const used = [...usage.value.values()];
  const cpuPercent = used.reduce((sum, each) => sum + (each.cpu_percent ?? 0), 0);
  return (
    <div class="tiles">
      <Tile
        name="Sandboxes awake"
        value={(all.length - asleep).toLocaleString()}
        note={`${used.filter(({ busy }) => busy).length} at work, ${asleep.toLocaleString()} asleep`}
      />
      <Tile
        name="Memory in use"
        value={bytes(used.reduce((sum, each) => sum + each.memory_bytes, 0))}
        note={`and ${cpuPercent}% of a core`}
      />
      <Tile name="Calls" value={total("calls").toLocaleString()} note={`${total("runs").toLocaleString()} ran code`} />
      <Tile
        name="Errors"
        value={(total("failed_runs") + total("refusals")).toLocaleString()}
        note={`${count(total("failed_runs"), "run")} failed, ${count(total("refusals"), "call")} refused`}
      />
    </div>
  );
}

/** Every chart spans the whole time, with gaps where the broker had not yet started. */
function Charts({ activity, spanS }: { activity: api.Activity; spanS: number }) {
  const { step_s, points } = activity;
  const steps = spanS / step_s;
  const timesS = useMemo(() => {
    const lastS = Date.parse(points.at(-1)?.at ?? "") / 1000;
    return Array.from({ length: steps }, (_, index) => lastS - (steps - 1 - index) * step_s);
  }, [activity, steps]);
  const at = (index: number) => points[points.length - steps + index];
  const values = (figure: Figure) => timesS.map((_, index) => at(index)?.[figure] ?? null);
  const errors = timesS.map((_, index) => (at(index)?.failed_runs ?? 0) + (at(index)?.refusals ?? 0));
  // The step under way may have had no reading yet.
  const memory = values("memory_bytes").map((amount, index) => (index === steps - 1 ? amount || null : amount));
  const counts = { timesS, bars: true, steps: ROUND_NUMBERS, format: (amount: number) => amount.toLocaleString() };
  const per = span(step_s * 1000);
  return (
    <>
      <Tiles points={points.slice(-steps)} />
      <div class="charts">
        <Chart
          {...counts}
          title={`Calls per ${per}`}
          series={[
            { name: "all", tone: "info", values: values("calls") },
            { name: "ran code", tone: "accent", values: values("runs") },
          ]}
        />
        <Chart
          {...counts}
          title={`Errors per ${per}`}
          series={[
            { name: "all", tone: "warn", values: errors },
            { name: "in code", tone: "bad", values: values("failed_runs") },
          ]}
        />
        <Chart
          title="Latency of runs"
          timesS={timesS}
          steps={ROUND_NUMBERS}
          format={duration}
          series={[
            { name: "p95", tone: "info", values: values("run_p95_ms") },
            { name: "median", tone: "accent", values: values("run_p50_ms") },
          ]}
        />
        <Chart
          title="Memory"
          timesS={timesS}
          steps={ROUND_BYTES}
          format={bytes}
          series={[{ name: "sandboxes", tone: "accent", values: memory }]}
        />
      </div>
    </>
  );
}

function LiveCalls() {
  const calls = recentCalls.value.slice(0, 12);
  return (
    <section class="stack">
      <h2>Calls as they end</h2>
      <Table columns={["Time", "Operation", "Outcome", "Who", "Sandbox", ">Took"]}>
        {calls.map((each) => (
          <tr key={each.at}>
            <td class="faint">{moment(each.at)}</td>
            <td class="mono">{each.operation}</td>
            <td>
              <Badge tone={each.refusal ? "warn" : each.failed ? "bad" : "good"}>
                {each.refusal ?? (each.failed ? "error" : "ok")}
              </Badge>
            </td>
            <td class="clipped">
              <bdi>{each.key_name}</bdi> <bdi class="faint">{each.agent_id}</bdi>
            </td>
            <td class="clipped">{each.sandbox_id && <SandboxLink id={each.sandbox_id} />}</td>
            <td class="number">{duration(each.duration_ms)}</td>
          </tr>
        ))}
        {calls.length === 0 && (
          <tr>
            <td colSpan={6} class="faint">
              None since this page opened. Earlier runs are in the <a href={linkTo(["audit"])}>audit log</a>.
            </td>
          </tr>
        )}
      </Table>
    </section>
  );
}

export function Overview() {
  const chosen = (["hour", "day"] as const).find((name) => name === setting("span")) ?? "";
  const [range, spanS] = SPANS[chosen];
  const activity = useQuery((signal) => call("get_activity", { span: range }, { signal }), [range], {
    when: () => true,
    everyMs: 2000,
  });
  const waiting = approvals.value.length;
  return (
    <div class="page">
      <Heading
        title="Overview"
        about={isAdmin.value ? "What all keys are doing on this broker." : "What this key is doing."}
      >
        <Choice
          label="Time span"
          options={[
            ["", "15 min"],
            ["hour", "Hour"],
            ["day", "Day"],
          ]}
          value={chosen}
          choose={(span) => change({ span })}
        />
      </Heading>
      {waiting > 0 && (
        <a class="notice warn" href={linkTo(["approvals"])}>
          <ShieldAlert />
          {count(waiting, "call is", "calls are")} waiting for your approval.
        </a>
      )}
      {sandboxes.value?.size === 0 && <Connect />}
      <Loaded query={activity}>{(data) => <Charts activity={data} spanS={spanS} />}</Loaded>
      <LiveCalls />
    </div>
  );
}
