/** Signing in and out. The browser keeps a session's token and never the key, and no cookie is used. */
import { computed, signal } from "@preact/signals";
import { type api, Client } from "cellblock";

const STORED_AS = "cellblock.session.1";

/** What the audit log and the notebook show for work that is done from here. */
export const agent_id = "console";

function stored(): api.Session | null {
  try {
    return JSON.parse(localStorage.getItem(STORED_AS) ?? "null") as api.Session | null;
  } catch {
    return null;
  }
}

export const session = signal(stored());
/** Why the last session ended, or why a sign-in link did not work. */
export const signInProblem = signal("");
export const isAdmin = computed(() => session.value?.admin ?? false);

function keep(next: api.Session | null): void {
  if (next) localStorage.setItem(STORED_AS, JSON.stringify(next));
  else localStorage.removeItem(STORED_AS);
  session.value = next;
}

addEventListener("storage", ({ key }) => {
  if (key === STORED_AS) session.value = stored();
});

function clientFor(apiKey: string | undefined): Client {
  return new Client({
    url: location.origin,
    apiKey,
    reconnectS: 0,
    fetch: async (url, request) => {
      // Nothing is tried again here, and the broker would write down a key for each keystroke in a terminal.
      const headers = new Headers(request?.headers);
      headers.delete("Idempotency-Key");
      // Keepalive lets the last words of a page that is closing get out.
      const response = await fetch(url, {
        ...request,
        headers,
        keepalive: document.hidden && typeof request?.body === "string",
      });
      if (response.status === 401 && apiKey === session.peek()?.token) {
        const { error } = (await response.clone().json()) as api.Refusal;
        signInProblem.value = `You were signed out: ${error.message}.`;
        keep(null);
      }
      return response;
    },
  });
}

const current = computed(() => clientFor(session.value?.token));

export function client(): Client {
  return current.peek();
}

export const call: Client["call"] = (name, ...rest) => client().call(name, ...rest);

/** `secret` is a key, or the ticket of a link. */
export async function signIn(secret: string): Promise<void> {
  keep(await clientFor(secret).call("create_session"));
  signInProblem.value = "";
}

export async function signOut(): Promise<void> {
  const session_id = session.peek()?.session_id;
  try {
    if (session_id) await call("delete_session", { session_id });
  } catch (error) {
    signInProblem.value = `This browser has forgotten its session, but could not end it: ${(error as Error).message}`;
  }
  keep(null);
}

export async function signInFromLink(): Promise<void> {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    await signIn(ticket);
  } catch (error) {
    signInProblem.value = `That link did not work: ${(error as Error).message}.`;
  }
}
