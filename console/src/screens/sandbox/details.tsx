import type { api } from "cellblock";
import { nameOfKey } from "../../broker/live";
import { bytes, date, span, visible } from "../../ui/format";
import { Facts } from "../../ui/parts";
import { linkTo } from "../../ui/place";

export function Details({ sandbox }: { sandbox: api.Sandbox }) {
  const { sandbox_id, limits, enforced } = sandbox;
  const limit = (name: keyof api.Enforced, amount: string | number) => (
    <>
      {amount} {enforced && <span class="faint">({enforced[name] === "none" ? "not enforced" : enforced[name]})</span>}
    </>
  );
  const labels = Object.entries(sandbox.metadata).map(([name, value]) => [visible(name), visible(value)] as const);
  return (
    <div class="details">
      <section class="card stack">
        <h2>Sandbox</h2>
        <Facts
          of={{
            Id: <span class="mono">{sandbox_id}</span>,
            Owner: `${nameOfKey(sandbox.key_id)}${sandbox.is_default ? ", as its default" : ""}`,
            Created: date(sandbox.created_at),
            Ended: sandbox.ended_at && date(sandbox.ended_at),
            Expires: sandbox.expires_at && date(sandbox.expires_at),
            "Sleeps after": !!sandbox.sleep_s && `${span(sandbox.sleep_s * 1000)} idle`,
            "Ends after": !!sandbox.idle_s && `${span(sandbox.idle_s * 1000)} idle`,
            "Saved to disk": sandbox.durable ? "yes" : "no",
            Environment: sandbox.environment ?? "the host's software",
            Workspace: sandbox.workspace,
            History: <a href={linkTo(["audit"], { sandbox_id })}>Its records in the audit log</a>,
          }}
        />
      </section>
      <section class="card stack">
        <h2>Limits</h2>
        <Facts
          of={{
            Profile: sandbox.profile,
            Memory: limit("memory_mb", bytes(limits.memory_mb * 2 ** 20)),
            CPUs: limit("cpus", limits.cpus ?? "all"),
            Processes: limit("processes", limits.processes),
            Disk: limit("disk_mb", bytes(limits.disk_mb * 2 ** 20)),
            Contexts: limits.contexts,
            Network: sandbox.network ? "the hosts that its profile allows" : "none",
          }}
        />
      </section>
      {labels.length > 0 && (
        <section class="card stack">
          <h2>Labels</h2>
          <Facts of={Object.fromEntries(labels)} />
        </section>
      )}
    </div>
  );
}
