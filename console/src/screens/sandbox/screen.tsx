/** One sandbox. */
import type { api } from "cellblock";
import { Moon, Pause, Play } from "lucide-preact";
import { useRef } from "preact/hooks";
import { nameOfKey, sandboxes, usage } from "../../broker/live";
import { useQuery } from "../../broker/query";
import { call } from "../../broker/session";
import { bytes } from "../../ui/format";
import { Button, Empty, Heading, Loading, Problem, Since } from "../../ui/parts";
import { linkTo, place } from "../../ui/place";
import { Actions, wake } from "./actions";
import { Details } from "./details";
import { Files } from "./files";
import { nameOf, State } from "./labels";
import { Notebook } from "./notebook";
import { Ports } from "./ports";
import { Terminal } from "./terminal";

const TABS = { "": "Notebook", files: "Files", terminal: "Terminal", ports: "Ports", details: "Details" };

/** Looking must not wake a sandbox, so whatever needs it awake asks first. */
function Resting({ sandbox }: { sandbox: api.Sandbox }) {
  const isPaused = sandbox.state === "paused";
  if (sandbox.state === "starting") return <Loading />;
  return (
    <Empty icon={isPaused ? Pause : Moon} title={isPaused ? "This sandbox is paused" : "This sandbox is asleep"}>
      <p>
        {isPaused
          ? "Its processes are frozen in place."
          : "Its cells, variables and files are on disk. Any work wakes it."}
      </p>
      <Button kind="primary" icon={Play} action={() => wake(sandbox)}>
        {isPaused ? "Resume it" : "Wake it"}
      </Button>
    </Empty>
  );
}

function Summary({ sandbox }: { sandbox: api.Sandbox }) {
  const used = usage.value.get(sandbox.sandbox_id);
  return (
    <span class="summary">
      {sandbox.metadata.name && <span class="mono">{sandbox.sandbox_id}</span>}
      <bdi>{nameOfKey(sandbox.key_id)}</bdi>
      <span>
        <Since time={sandbox.created_at} /> old
      </span>
      {used && <span>{`${bytes(used.memory_bytes)} of ${bytes(sandbox.limits.memory_mb * 2 ** 20)}`}</span>}
      {used && <span>{used.cpu_percent ?? 0}% CPU</span>}
    </span>
  );
}

function Tab({ sandbox, tab }: { sandbox: api.Sandbox; tab: string }) {
  const isRunning = sandbox.state === "running";
  if (tab === "details") return <Details sandbox={sandbox} />;
  if (tab === "ports") return <Ports sandbox={sandbox} />;
  if (tab === "terminal") return isRunning ? null : <Resting sandbox={sandbox} />;
  if (tab === "files") return isRunning ? <Files sandbox={sandbox} /> : <Resting sandbox={sandbox} />;
  return isRunning || sandbox.state === "paused" ? <Notebook sandbox={sandbox} /> : <Resting sandbox={sandbox} />;
}

/** The live list has it until it ends, and then the broker is asked why. */
function useSandbox(sandbox_id: string): { sandbox?: api.Sandbox; error?: Error } {
  const live = sandboxes.value?.get(sandbox_id);
  const last = useRef(live);
  // To name `default` would make one.
  const asked = useQuery(
    async () => (live || sandbox_id === "default" ? null : call("get_sandbox", { sandbox_id })),
    [sandbox_id, !live],
  );
  if (sandbox_id === "default")
    return { error: new Error("each key has a default sandbox of its own: choose one from the list") };
  last.current = live ?? asked.data ?? last.current;
  return { sandbox: last.current, error: asked.error };
}

export function SandboxScreen({ id }: { id: string }) {
  const { sandbox, error } = useSandbox(id);
  const tab = place.value.path[2] ?? "";
  if (!sandbox) return <div class="page">{error ? <Problem message={error.message} /> : <Loading />}</div>;
  const hasEnded = sandbox.state === "ended";
  const title = (
    <>
      <bdi class={sandbox.metadata.name ? "" : "mono"}>{nameOf(sandbox)}</bdi> <State sandbox={sandbox} />
    </>
  );
  return (
    <div class="page fills sandbox">
      <Heading title={title} about={<Summary sandbox={sandbox} />}>
        {!hasEnded && <Actions sandbox={sandbox} worded />}
      </Heading>
      {hasEnded ? (
        <>
          <Problem message={sandbox.message ?? "it has ended"} />
          <Details sandbox={sandbox} />
        </>
      ) : (
        <>
          <nav class="tabs" aria-label="Parts of the sandbox">
            {Object.entries(TABS).map(([name, text]) => (
              <a key={name} href={linkTo(["sandboxes", id, name])} aria-current={name === tab ? "page" : undefined}>
                {text}
              </a>
            ))}
          </nav>
          <Tab sandbox={sandbox} tab={tab} />
          <Terminal sandbox={sandbox} isShown={tab === "terminal" && sandbox.state === "running"} />
        </>
      )}
    </div>
  );
}
