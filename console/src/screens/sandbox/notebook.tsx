/** A context as a notebook that fills in live, with a place to add a cell. */
import type { api } from "cellblock";
import { NotebookPen, Play, Plus } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { epoch, listen } from "../../broker/live";
import { agent_id, call } from "../../broker/session";
import { show } from "../../ui/dialog";
import type { Editor } from "../../ui/editor";
import { count } from "../../ui/format";
import { Button, type Children, Choice, Empty, Loading, Problem } from "../../ui/parts";
import { change, setting } from "../../ui/place";
import { complain, tell } from "../../ui/toasts";
import { CellView } from "./cell";
import { type Cell, useCells } from "./cells";
import { ContextTools, NewContext, Variables } from "./context-tools";

const CELLS_AT_ONCE = 30;
const NEAR_END_PX = 40;

/** What was typed and not run, by sandbox and context, for as long as the page is open. */
const drafts = new Map<string, string>();

/** Stays at the end as it grows, unless the reader has scrolled up. */
function Following({ children }: Children) {
  const scroller = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = scroller.current as HTMLElement;
    let follows = true;
    let lastTop = 0;
    element.onscroll = () => {
      const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_END_PX;
      follows = isAtEnd || (follows && element.scrollTop >= lastTop);
      lastTop = element.scrollTop;
    };
    const observer = new ResizeObserver(() => follows && element.scrollTo(0, element.scrollHeight));
    for (const each of [element, ...element.children]) observer.observe(each);
    return () => observer.disconnect();
  }, []);
  return (
    <div class="cells" ref={scroller} tabIndex={0} role="region" aria-label="Cells">
      <div>{children}</div>
    </div>
  );
}

function Cells({ cells, dropped, language }: { cells: Cell[]; dropped: number; language: string }) {
  const [limit, setLimit] = useState(CELLS_AT_ONCE);
  const hidden = Math.max(0, cells.length - limit);
  return (
    <Following>
      {hidden > 0 && (
        <Button action={() => setLimit(limit + CELLS_AT_ONCE)}>Show earlier cells ({hidden.toLocaleString()})</Button>
      )}
      {hidden === 0 && dropped > 0 && (
        <p class="note">{count(dropped, "earlier cell has", "earlier cells have")} left the history.</p>
      )}
      {cells.slice(hidden).map((cell) => (
        <CellView key={cell.number} cell={cell} language={language} />
      ))}
      {cells.length === 0 && (
        <Empty icon={NotebookPen} title="No cells yet">
          <p>They show up here as they run, whether an agent sends them or you do.</p>
        </Empty>
      )}
    </Following>
  );
}

interface ComposerProps {
  sandbox_id: string;
  context_id: string;
  language: string;
  cells: Cell[];
}

/** A cell runs as a task, so that it has no deadline and goes on if the page closes. */
function Composer({ sandbox_id, context_id, language, cells }: ComposerProps) {
  const holder = useRef<HTMLDivElement>(null);
  const editor = useRef<Editor | null>(null);
  const [sent, setSent] = useState<string[]>([]);
  const draftKey = `${sandbox_id}.${context_id}`;

  async function runAsTask(code: string): Promise<void> {
    const { task_id, approval } = (await call("run_code", {
      sandbox_id,
      context_id,
      code,
      agent_id,
      background: true,
    })) as api.TaskStarted;
    if (approval) tell("This cell runs once an admin approves it.");
    setSent((before) => [...before, task_id]);
    document.querySelector(".cells")?.scrollTo(0, Number.MAX_SAFE_INTEGER);
    try {
      await awaitEnd(sandbox_id, task_id);
    } finally {
      setSent((before) => before.filter((id) => id !== task_id));
    }
  }

  function run(): void {
    const own = editor.current;
    const code = own?.text;
    if (!own || !code?.trim()) return;
    own.text = "";
    runAsTask(code).catch((error) => {
      if (!own.text) own.text = code;
      complain(error);
    });
  }

  useEffect(() => {
    const loading = import("../../ui/editor").then(({ makeEditor }) => {
      if (!holder.current) return;
      editor.current = makeEditor(holder.current, language, run);
      editor.current.text = drafts.get(draftKey) ?? "";
    });
    loading.catch(complain);
    return () => {
      if (editor.current) drafts.set(draftKey, editor.current.text);
      editor.current?.destroy();
    };
  }, []);

  const waiting = sent.filter((id) => !cells.some(({ run_id }) => run_id === id)).length;
  return (
    <div class="composer">
      <div ref={holder} class="editor" />
      {waiting > 0 && <span class="faint">{waiting} queued</span>}
      <Button kind="primary" icon={Play} action={run}>
        Run
      </Button>
    </div>
  );
}

/** Fails if the cell never ran. The notebook itself shows all else, but for the reply's notices. */
async function awaitEnd(sandbox_id: string, task_id: string): Promise<void> {
  // A request that waited would take one of the browser's few connections for as long as the cell runs.
  let wake = () => {};
  const stops = [
    listen((event) => event.type === "call" && event.run_id === task_id && wake()),
    epoch.subscribe(() => wake()),
  ];
  try {
    for (;;) {
      const mayHaveEnded = new Promise<void>((resolve) => (wake = resolve));
      const { state, error, result } = await call("get_task", { sandbox_id, task_id });
      if (error) throw new Error(error.message);
      if (result?.notices.length) tell(result.notices.join(" "));
      if (state !== "running") return;
      await mayHaveEnded;
    }
  } finally {
    for (const stop of stops) stop();
  }
}

export function Notebook({ sandbox }: { sandbox: api.Sandbox }) {
  const { sandbox_id } = sandbox;
  const context_id = setting("context") || "python";
  const { contexts, cells, dropped, problem } = useCells(sandbox_id, context_id);
  const context = contexts?.find((each) => each.context_id === context_id);
  const used = contexts?.find(({ execution_count }) => execution_count > 0);
  useEffect(() => {
    if (!setting("context") && used && !context?.execution_count) change({ context: used.context_id });
  }, [!contexts]);
  if (!contexts) return problem ? <Problem message={problem} /> : <Loading />;

  const language = context?.language ?? "python";
  const target = { sandbox_id, context_id };
  const tabs = context ? contexts : [...contexts, { context_id, state: "stopped" }];
  return (
    <>
      <div class="row">
        <Choice
          label="Context"
          options={tabs.map((each) => [
            each.context_id,
            <span class={`context ${each.state}`} title={each.state}>
              {each.context_id}
            </span>,
          ])}
          value={context_id}
          choose={(context) => change({ context })}
        />
        <Button icon={Plus} label="New context" action={() => show(<NewContext sandbox={sandbox} />)} />
        <span class="grows" />
        {context && <ContextTools target={target} context={context} />}
      </div>
      {problem && <Problem message={problem} />}
      <div class="split">
        <div class="notebook" key={`${context_id} ${language}`}>
          <Cells cells={cells} dropped={dropped} language={language} />
          <Composer {...target} language={language} cells={cells} />
        </div>
        {setting("variables") && context?.language === "python" && (
          <Variables target={target} change={cells.findLast(({ running }) => !running)?.number} />
        )}
      </div>
    </>
  );
}
