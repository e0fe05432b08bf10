/** The broker's state, as one list and then its stream of events keep it. */
import { batch, effect, signal } from "@preact/signals";
import type { api, StreamEvent } from "cellblock";
import { follow, holdsStreams, isRefusal } from "./follow";
import { call, client, isAdmin, session } from "./session";

export type BrokerEvent = StreamEvent<"watch_events">;
type Connection = { state: "connecting" | "live" | "away" } | { state: "refused"; message: string };

/** However fast events come, the screen is drawn no more often than this. */
const REDRAW_MS = 150;
const RECENT_CALLS = 50;
const PAGE = { limit: 1000 };
/** One for each key that is pressed in a terminal. */
const KEYSTROKES = ["write_process", "resize_process"];

export const connection = signal<Connection>({ state: "connecting" });
/** Rises whenever events may have been missed, so that whatever was fetched should be fetched again. */
export const epoch = signal(0);
/** Null until they have been listed. */
export const sandboxes = signal<ReadonlyMap<string, api.Sandbox> | null>(null);
export const usage = signal<ReadonlyMap<string, api.SandboxUsage>>(new Map());
export const approvals = signal<readonly api.Approval[]>([]);
export const recentCalls = signal<readonly api.CallEvent[]>([]);
export const keyNames = signal<ReadonlyMap<string, string>>(new Map());

const listeners = new Set<(event: BrokerEvent) => void>();

export function listen(listener: (event: BrokerEvent) => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function nameOfKey(keyId: string): string {
  return keyNames.value.get(keyId) ?? keyId;
}

/** What one stream has told. */
class Mirror {
  #sandboxes = new Map<string, api.Sandbox>();
  #usage = new Map<string, api.SandboxUsage>();
  #approvals = new Map<string, api.Approval>();
  #calls = recentCalls.peek();
  #redraw: number | undefined;

  constructor(readonly signal: AbortSignal) {}

  /** The stream waits meanwhile, so each event is applied after what was listed, and the last word is the right one. */
  async take(event: BrokerEvent): Promise<void> {
    if (event.type === "watching" || event.type === "missed") await this.#listAll();
    else if (event.type === "sandbox") this.#takeSandbox(event.sandbox);
    else if (event.type === "usage") for (const each of event.sandboxes) this.#usage.set(each.sandbox_id, each);
    else if (event.type === "approval") await this.#takeApproval(event);
    else if (event.type === "call") await this.#takeCall(event);
    for (const listener of listeners) listener(event);
    if (this.#redraw === undefined) this.#redraw = setTimeout(() => this.#publish(), REDRAW_MS);
  }

  #takeSandbox(sandbox: api.Sandbox): void {
    if (sandbox.state === "ended") this.#sandboxes.delete(sandbox.sandbox_id);
    else this.#sandboxes.set(sandbox.sandbox_id, sandbox);
    if (sandbox.state === "ended" || sandbox.state === "sleeping") this.#usage.delete(sandbox.sandbox_id);
  }

  async #takeApproval({ approval_id, waiting }: api.ApprovalEvent): Promise<void> {
    this.#approvals.delete(approval_id);
    if (!waiting) return;
    try {
      this.#approvals.set(approval_id, await call("get_approval", { approval_id }));
    } catch (error) {
      // It may have been settled since.
      if (!isRefusal(error)) throw error;
    }
  }

  async #takeCall(event: api.CallEvent): Promise<void> {
    if (!KEYSTROKES.includes(event.operation)) this.#calls = [event, ...this.#calls.slice(0, RECENT_CALLS - 1)];
    if (event.operation === "create_key" || event.operation === "update_key") await this.#listKeys();
  }

  async #listKeys(): Promise<void> {
    const me = session.peek();
    const names = new Map(me ? [[me.key_id, me.key_name]] : []);
    if (isAdmin.peek()) {
      for await (const page of client().pages("list_keys", { ...PAGE, revoked: true })) {
        for (const key of page.keys) names.set(key.key_id, key.name);
      }
    }
    if (!this.signal.aborted) keyNames.value = names;
  }

  async #listAll(): Promise<void> {
    const listed = new Map<string, api.Sandbox>();
    for await (const page of client().pages("list_sandboxes", PAGE)) {
      for (const sandbox of page.sandboxes) listed.set(sandbox.sandbox_id, sandbox);
    }
    this.#sandboxes = listed;
    this.#usage.clear();
    this.#approvals.clear();
    if (isAdmin.peek()) {
      for await (const page of client().pages("list_approvals", PAGE)) {
        for (const approval of page.approvals) this.#approvals.set(approval.approval_id, approval);
      }
    }
    await this.#listKeys();
    if (this.signal.aborted) return;
    batch(() => {
      this.#publish();
      connection.value = { state: "live" };
      epoch.value++;
    });
  }

  #publish(): void {
    this.#redraw = undefined;
    if (this.signal.aborted) return;
    batch(() => {
      sandboxes.value = new Map(this.#sandboxes);
      usage.value = new Map(this.#usage);
      approvals.value = [...this.#approvals.values()];
      recentCalls.value = this.#calls;
    });
  }
}

effect(() => {
  if (!session.value) return;
  return () =>
    batch(() => {
      connection.value = { state: "connecting" };
      sandboxes.value = null;
      approvals.value = recentCalls.value = [];
    });
});

effect(() => {
  if (!session.value || !holdsStreams.value) return;
  return follow({
    open(signal, heard) {
      const mirror = new Mirror(signal);
      return call("watch_events", {}, { signal, onEvent: (event) => (heard(), mirror.take(event)) });
    },
    broke(error) {
      connection.value = isRefusal(error) ? { state: "refused", message: error.message } : { state: "away" };
    },
  });
});
