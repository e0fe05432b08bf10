/** The list of sandboxes. Only the rows in view are drawn, so its length costs nothing. */
import type { api } from "cellblock";
import { ArrowDown, ArrowUp, Plus } from "lucide-preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { keyNames, nameOfKey, sandboxes, usage } from "../broker/live";
import { show } from "../ui/dialog";
import { bytes, visible } from "../ui/format";
import { Button, Choice, Filter, filterOf, Heading, Loading, Since } from "../ui/parts";
import { change, setting } from "../ui/place";
import { Connect } from "./connect";
import { Actions, NewSandbox } from "./sandbox/actions";
import { nameOf, SandboxLink, State } from "./sandbox/labels";

const ROW_PX = 52;
const SPARE_ROWS = 8;

const usageOf = ({ sandbox_id }: api.Sandbox) => usage.value.get(sandbox_id);

/** What each column sorts by. A number comes largest first, and text in the order of the alphabet. */
const COLUMNS = new Map<string, (sandbox: api.Sandbox) => string | number>([
  ["Sandbox", (sandbox) => nameOf(sandbox).toLowerCase()],
  ["State", ({ state }) => state],
  ["Owner", ({ key_id }) => nameOfKey(key_id).toLowerCase()],
  ["Age", ({ created_at }) => Date.parse(created_at)],
  ["Memory", (sandbox) => usageOf(sandbox)?.memory_bytes ?? -1],
  ["CPU", (sandbox) => usageOf(sandbox)?.cpu_percent ?? -1],
]);

function labelsOf({ metadata }: api.Sandbox): string[] {
  return Object.entries(metadata).flatMap(([name, value]) => (name === "name" ? [] : `${name}=${value}`));
}

function wordsOf(sandbox: api.Sandbox): string {
  const { sandbox_id, state, key_id, profile, environment, workspace, metadata } = sandbox;
  return [
    sandbox_id,
    metadata.name,
    state,
    key_id,
    nameOfKey(key_id),
    profile,
    environment,
    workspace,
    ...labelsOf(sandbox),
  ].join(" ");
}

function sorted(rows: api.Sandbox[], column: string, isReversed: boolean): api.Sandbox[] {
  const valueOf = COLUMNS.get(column) ?? (() => 0);
  const keyed = rows.map((sandbox) => ({ sandbox, value: valueOf(sandbox) }));
  const sign = (typeof keyed[0]?.value === "number") !== isReversed ? -1 : 1;
  return keyed
    .sort((a, b) => sign * (Number(a.value > b.value) - Number(a.value < b.value)))
    .map(({ sandbox }) => sandbox);
}

function Row({ sandbox, index }: { sandbox: api.Sandbox; index: number }) {
  const used = usageOf(sandbox);
  const about = [
    sandbox.is_default && "default",
    sandbox.environment,
    sandbox.workspace,
    ...labelsOf(sandbox),
    sandbox.metadata.name && sandbox.sandbox_id,
  ];
  return (
    <tr aria-rowindex={index + 2}>
      <td>
        <SandboxLink id={sandbox.sandbox_id} />
        <small>{visible(about.filter(Boolean).join(" · ").slice(0, 200))}</small>
      </td>
      <td>
        <State sandbox={sandbox} />
      </td>
      <td>{nameOfKey(sandbox.key_id)}</td>
      <td class="number">
        <Since time={sandbox.created_at} />
      </td>
      <td class="number">
        {used && bytes(used.memory_bytes)}
        {used && (
          <progress
            max={sandbox.limits.memory_mb}
            value={used.memory_bytes / 2 ** 20}
            aria-label={`of ${sandbox.limits.memory_mb} MiB`}
          />
        )}
      </td>
      <td class="number">{typeof used?.cpu_percent === "number" && `${used.cpu_percent}%`}</td>
      <td class="actions">
        <Actions sandbox={sandbox} />
      </td>
    </tr>
  );
}

function moveFocus(event: KeyboardEvent): void {
  const row = (event.target as Element).closest("tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector("a")?.focus();
}

function List({ rows, column, isReversed }: { rows: api.Sandbox[]; column: string; isReversed: boolean }) {
  const scroller = useRef<HTMLDivElement>(null);
  const [topRow, setTopRow] = useState(0);
  const fitting = Math.ceil(innerHeight / ROW_PX) + 2 * SPARE_ROWS;
  const first = Math.max(0, Math.min(topRow - SPARE_ROWS, rows.length - fitting));
  const shown = rows.slice(first, first + fitting);
  useEffect(() => scroller.current?.scrollTo(0, 0), [setting("q"), setting("state"), column, isReversed]);
  const gap = (rowCount: number) => rowCount > 0 && <tr aria-hidden style={{ height: `${rowCount * ROW_PX}px` }} />;
  return (
    <div
      class="card scrolls"
      ref={scroller}
      onScroll={(event) => setTopRow(Math.floor(event.currentTarget.scrollTop / ROW_PX))}
    >
      <table class="sandboxes" aria-rowcount={rows.length + 1}>
        <thead>
          <tr>
            {[...COLUMNS.keys()].map((name, index) => (
              <th key={name} class={index > 2 ? "number" : ""} aria-sort={name === column ? "other" : undefined}>
                <button onClick={() => change({ sort: name, reversed: name === column && !isReversed ? "1" : null })}>
                  {name}
                  {name === column && (isReversed ? <ArrowUp /> : <ArrowDown />)}
                </button>
              </th>
            ))}
            <th>
              <span class="unseen">Actions</span>
            </th>
          </tr>
        </thead>
        <tbody onKeyDown={moveFocus}>
          {gap(first)}
          {shown.map((sandbox, index) => (
            <Row key={sandbox.sandbox_id} sandbox={sandbox} index={first + index} />
          ))}
          {gap(rows.length - first - shown.length)}
        </tbody>
      </table>
      {rows.length === 0 && <p class="none">No sandbox matches.</p>}
    </div>
  );
}

export function Sandboxes() {
  const all = sandboxes.value;
  const [words, state, column, isReversed] = [
    setting("q"),
    setting("state"),
    setting("sort") || "Age",
    !!setting("reversed"),
  ];
  const matching = useMemo(() => {
    const matches = filterOf(words);
    return [...(all?.values() ?? [])].filter((sandbox) => !words || matches(wordsOf(sandbox)));
  }, [all, words, keyNames.value]);
  const asleep = matching.filter((sandbox) => sandbox.state === "sleeping");
  const awake = matching.filter((sandbox) => sandbox.state !== "sleeping");
  const busy = awake.filter((sandbox) => usageOf(sandbox)?.busy);
  const rows = sorted(new Map(Object.entries({ busy, awake, asleep })).get(state) ?? matching, column, isReversed);
  const counted = (name: string, list: unknown[]) => (
    <>
      {name} <small>{list.length.toLocaleString()}</small>
    </>
  );
  return (
    <div class="page fills">
      <Heading title="Sandboxes">
        <Button kind="primary" icon={Plus} action={() => show(<NewSandbox />)}>
          New sandbox
        </Button>
      </Heading>
      {!all && <Loading />}
      {all?.size === 0 && <Connect />}
      {!!all?.size && (
        <>
          <div class="row">
            <Filter label="Filter by name, id, owner or label" />
            <Choice
              label="State"
              options={[
                ["", counted("All", matching)],
                ["busy", counted("Busy", busy)],
                ["awake", counted("Awake", awake)],
                ["asleep", counted("Asleep", asleep)],
              ]}
              value={state}
              choose={(state) => change({ state })}
            />
          </div>
          <List rows={rows} column={column} isReversed={isReversed} />
        </>
      )}
    </div>
  );
}
