import type { api } from "cellblock";
import { SquareTerminal } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { sentence } from "../../ui/format";
import { Button, Empty } from "../../ui/parts";

/** It stays while other parts of the sandbox are in view. No link starts a shell: only the button does. */
export function Terminal({ sandbox: { sandbox_id }, isShown }: { sandbox: api.Sandbox; isShown: boolean }) {
  const holder = useRef<HTMLDivElement>(null);
  const [shells, setShells] = useState(0);
  const [ending, setEnding] = useState("");
  useEffect(() => {
    if (shells === 0) return;
    const stop = new AbortController();
    setEnding("");
    import("./shell")
      .then(({ runShell }) => runShell(holder.current as HTMLElement, sandbox_id, stop.signal))
      .then(
        ({ exit_code, signal }) => `the shell ended with ${signal ?? `status ${exit_code}`}`,
        (error: Error) => error.message,
      )
      .then((why) => stop.signal.aborted || setEnding(why), reportError);
    return () => stop.abort();
  }, [shells]);

  const open = (
    <Button kind="primary" icon={SquareTerminal} action={() => setShells(shells + 1)}>
      Open a terminal
    </Button>
  );
  return (
    <div class="terminal" hidden={!isShown}>
      {shells === 0 && (
        <Empty icon={SquareTerminal} title="A shell inside the sandbox">
          <p>It has the agent's files and limits, and ends when you leave this sandbox's page.</p>
          {open}
        </Empty>
      )}
      <div class="card" hidden={shells === 0}>
        <div ref={holder} class="mono" />
      </div>
      {shells > 0 && (
        <div class="row">
          <span class="faint grows">{ending ? sentence(ending) : "Shift+Tab leaves the terminal."}</span>
          {ending && open}
        </div>
      )}
    </div>
  );
}
