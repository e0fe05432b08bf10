import type { api } from "cellblock";
import { Check, ShieldCheck, X } from "lucide-preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { approvals } from "../broker/live";
import { call } from "../broker/session";
import { count, now, span, visible } from "../ui/format";
import { Badge, Button, Empty, Facts, Heading } from "../ui/parts";
import { linkTo } from "../ui/place";
import { Code } from "../ui/text";
import { tell } from "../ui/toasts";
import { SandboxLink } from "./sandbox/labels";

const SHOWN_AT_ONCE = 10;
/** A call that has just moved under the pointer must not be approved in place of the one that was there. */
const SETTLE_MS = 600;

function Countdown({ until }: { until: string }) {
  return <Badge tone="warn">expires in {span(Date.parse(until) - now.value)}</Badge>;
}

/** Code is also found deep in the arguments, as a job's files are, and must be as easy to read there. */
function Argument({ value }: { value: unknown }) {
  if (typeof value === "string" && value.includes("\n")) return <Code code={value} language="" whole />;
  const json = JSON.stringify(value);
  if (!value || typeof value !== "object" || !json.includes("\\n")) return <code>{visible(json)}</code>;
  const members = Object.entries(value as Record<string, unknown>).map(
    ([name, member]) => [JSON.stringify(name), <Argument value={member} />] as const,
  );
  if (Array.isArray(value)) return <div class="stack">{members.map(([, member]) => member)}</div>;
  return <Facts of={Object.fromEntries(members.map(([name, member]) => [visible(name), member]))} />;
}

function Waiting({ approval, position }: { approval: api.Approval; position: number }) {
  const { approval_id, operation } = approval;
  const { code, command, sandbox_id, ...others } = approval.args;
  const text = typeof code === "string" ? code : typeof command === "string" ? command : undefined;
  const language = code === undefined ? "" : typeof others.language === "string" ? others.language : "python";
  const reason = useRef<HTMLInputElement>(null);
  const [settledAt, setSettledAt] = useState(-1);
  useEffect(() => {
    const timer = setTimeout(() => setSettledAt(position), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [position]);

  const approve = async () => (await call("approve_call", { approval_id }), tell(`Approved ${operation}.`));
  const deny = async () => (
    await call("deny_call", { approval_id, reason: reason.current?.value || undefined }),
    tell(`Denied ${operation}.`)
  );
  const rest = Object.entries(others).map(([name, value]) => [name, <Argument value={value} />] as const);
  return (
    <article class="card stack approval">
      <header class="row">
        <h2 class="grows">
          <bdi>{visible(approval.key_name)}</bdi> <span class="faint">asks to</span> <code>{operation}</code>
          {typeof sandbox_id === "string" && (
            <>
              <span class="faint"> in </span>
              {sandbox_id === "default" ? "its default sandbox" : <SandboxLink id={sandbox_id} />}
            </>
          )}
        </h2>
        <Countdown until={approval.expires_at} />
      </header>
      {text !== undefined && <Code code={text} language={language} whole />}
      {rest.length > 0 && <Facts of={Object.fromEntries(rest)} />}
      <footer class="row">
        <span class="faint grows">
          {text !== undefined && `${count(text.trimEnd().split("\n").length, "line")}, all shown`}
        </span>
        <input
          ref={reason}
          aria-label="Reason for denying"
          placeholder="Reason for denying (optional)"
          maxLength={200}
        />
        <Button icon={X} action={deny}>
          Deny
        </Button>
        <Button kind="primary" icon={Check} disabled={settledAt !== position} action={approve}>
          Approve
        </Button>
      </footer>
    </article>
  );
}

export function Approvals() {
  const waiting = approvals.value.toSorted((a, b) => a.requested_at.localeCompare(b.requested_at));
  return (
    <div class="page">
      <Heading title="Approvals" about="Calls that a key's policy holds back until you decide, oldest first." />
      {waiting.slice(0, SHOWN_AT_ONCE).map((approval, position) => (
        <Waiting key={approval.approval_id} approval={approval} position={position} />
      ))}
      {waiting.length > SHOWN_AT_ONCE && (
        <p class="faint">{count(waiting.length - SHOWN_AT_ONCE, "more waits", "more wait")} behind these.</p>
      )}
      {waiting.length === 0 && (
        <Empty icon={ShieldCheck} title="Nothing is waiting">
          <p>
            To review an agent's code before it runs, give <a href={linkTo(["keys"])}>its key</a> a policy that asks
            first.
          </p>
        </Empty>
      )}
    </div>
  );
}
