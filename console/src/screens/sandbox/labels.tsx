/** How a sandbox is named and its state shown, wherever it appears. */
import type { api } from "cellblock";
import { sandboxes, usage } from "../../broker/live";
import { visible } from "../../ui/format";
import { Badge, type Tone } from "../../ui/parts";
import { linkTo } from "../../ui/place";

const TONES: Record<api.Sandbox["state"], Tone> = {
  starting: "info",
  running: "good",
  paused: "warn",
  sleeping: "quiet",
  ended: "bad",
};

/** Its label `name`, if it has one. */
export function nameOf(sandbox: api.Sandbox): string {
  return visible(sandbox.metadata.name?.slice(0, 100) || sandbox.sandbox_id);
}

export function State({ sandbox }: { sandbox: api.Sandbox }) {
  const isBusy = sandbox.state === "running" && usage.value.get(sandbox.sandbox_id)?.busy;
  return (
    <Badge tone={isBusy ? "info" : TONES[sandbox.state]} pulses={isBusy}>
      {isBusy ? "busy" : sandbox.state}
    </Badge>
  );
}

export function SandboxLink({ id }: { id: string }) {
  const sandbox = sandboxes.value?.get(id);
  return (
    <a href={linkTo(["sandboxes", id])} class={sandbox?.metadata.name ? "" : "mono"} title={id}>
      {sandbox ? nameOf(sandbox) : id}
    </a>
  );
}
