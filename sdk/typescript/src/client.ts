import { ApiError, CellblockError, ConnectionError } from "./errors.js";
import type { Operations, RefusedEvent } from "./generated.js";
import * as wire from "./wire.js";

export type OperationName = keyof Operations;
export type Args<Name extends OperationName> = Operations[Name]["args"];
export type Reply<Name extends OperationName> = Operations[Name]["reply"];
export type StreamEvent<Name extends OperationName> = Operations[Name]["event"];
/** The arguments may be left out if none is required. */
export type Rest<Arguments, Options> = object extends Arguments
  ? [args?: Arguments, options?: Options]
  : [args: Arguments, options?: Options];
type Download = { [Name in OperationName]: Operations[Name]["downloads"] extends true ? Name : never }[OperationName];

export interface ClientOptions {
  /** Default: `CELLBLOCK_URL`. */
  url?: string;
  /** Default: `CELLBLOCK_API_KEY`. */
  apiKey?: string;
  /** How long to keep trying a broker that has gone away. Default: 60. */
  reconnectS?: number;
  fetch?: typeof fetch;
}

export interface CallOptions<Event = never> {
  /** Aborting stops the call in the broker too. */
  signal?: AbortSignal;
  /** Asks for a stream. The next line is read once this has returned, or its promise has settled. */
  onEvent?: (event: Event) => unknown;
  /** The content, for an operation that uploads. */
  body?: string | Blob | BufferSource | Uint8Array;
  /** Default: a random one for each POST that must not happen twice. */
  idempotencyKey?: string;
}

const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 1000;
const CONNECT_TIMEOUT_MS = 10_000;
const CANCEL_TIMEOUT_MS = 5000;
const OUTAGE_CODES = ["draining", "node_lost", "node_unavailable"];
/** A second one does no harm. A key would cost an answer a write, and tie a new sandbox to one node of a cluster. */
const NEED_NO_KEY: OperationName[] = ["answer_tool_call", "create_sandbox"];

/** Carries a listener's error past the code that would take it for the broker's own. */
class ListenerFailure extends Error {}

function fromEnvironment(name: string): string | undefined {
  return (globalThis as { process?: { env?: Record<string, string | undefined> } }).process?.env?.[name] || undefined;
}

/** Browsers offer `randomUUID` only over HTTPS. */
function randomKey(): string {
  return Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(16).padStart(8, "0")).join("");
}

function isOutage(error: unknown): error is ConnectionError | ApiError {
  return error instanceof ConnectionError || (error instanceof ApiError && OUTAGE_CODES.includes(error.code));
}

async function readReply<Event>(response: Response, onEvent?: (event: Event) => unknown): Promise<unknown> {
  if (response.status === 204) return undefined;
  if (!onEvent || !response.body || !wire.hasType(response, wire.LINES_TYPE)) {
    const text = await wire.overNetwork(response.text());
    return wire.hasType(response, wire.JSON_TYPE) ? JSON.parse(text) : text;
  }
  let reply: object | undefined;
  // To its very end, or the connection could not be used again.
  for await (const line of wire.readLines(response.body)) {
    const event = JSON.parse(line) as { type?: string } & Partial<Omit<RefusedEvent, "type">>;
    if (event.type !== "done") {
      try {
        await onEvent(event as Event);
      } catch (cause) {
        throw new ListenerFailure("a listener failed", { cause });
      }
    } else if (event.status && event.error) {
      throw wire.errorFor(event.error, event.status);
    } else {
      delete event.type;
      reply = event;
    }
  }
  if (!reply) throw new ConnectionError("the stream ended before its reply");
  return reply;
}

/** One broker and one key. It calls any operation by name: `client.call("list_sandboxes", { limit: 5 })`. */
export class Client {
  readonly url: string;
  readonly #authorization: Record<string, string>;
  readonly #reconnectMs: number;
  readonly #fetch: typeof fetch;
  /** A broker that has never answered is more likely a wrong address than a restart, so nothing waits for it. */
  #hasAnswered = false;

  constructor(options: ClientOptions = {}) {
    const url = options.url ?? fromEnvironment("CELLBLOCK_URL");
    const key = (options.apiKey ?? fromEnvironment("CELLBLOCK_API_KEY"))?.trim();
    if (!url) throw new CellblockError("set CELLBLOCK_URL, or give `url`: it is what `cellblock serve` prints");
    if (!/^https?:\/\/[^/]/i.test(url)) throw new CellblockError(`the URL must begin with http:// or https://: ${url}`);
    if (key && /[^ -~]/.test(key)) throw new CellblockError("the API key has a character that is not printable ASCII");
    this.url = url.trim().replace(/\/+$/, "");
    this.#authorization = key ? { Authorization: `Bearer ${key}` } : {};
    this.#reconnectMs = (options.reconnectS ?? 60) * 1000;
    // A browser refuses a `fetch` that is called as another object's method.
    this.#fetch = (...request) => (options.fetch ?? fetch)(...request);
  }

  async call<Name extends OperationName>(
    name: Name,
    ...[args, options = {}]: Rest<Args<Name>, CallOptions<StreamEvent<Name>>>
  ): Promise<Reply<Name>> {
    const accept = options.onEvent ? wire.LINES_TYPE : wire.JSON_TYPE;
    const read = (response: Response) => readReply(response, options.onEvent) as Promise<Reply<Name>>;
    return this.#send(name, args ?? {}, accept, options, read);
  }

  /** The raw bytes of a file or an export, still unread. */
  download<Name extends Download>(name: Name, args: Args<Name>, options: CallOptions = {}): Promise<Response> {
    return this.#send(name, args, wire.BYTES_TYPE, options, async (response) => {
      if (!wire.hasType(response, wire.JSON_TYPE)) return response;
      await response.body?.cancel();
      throw new ApiError(`${(args as { path?: string }).path} is a folder`, "is_a_folder");
    });
  }

  /** Every page of a list. */
  async *pages<Name extends OperationName>(name: Name, args: Args<Name>): AsyncGenerator<Reply<Name>> {
    let cursor: string | null | undefined;
    do {
      const page = await this.#send(name, cursor ? { ...args, cursor } : args, wire.JSON_TYPE, {}, readReply);
      yield page as Reply<Name>;
      cursor = (page as { next_cursor?: string | null }).next_cursor;
    } while (cursor);
  }

  async #send<T>(
    name: OperationName,
    args: object,
    accept: string,
    { signal, body, idempotencyKey }: CallOptions,
    read: (response: Response) => Promise<T>,
  ): Promise<T> {
    const { method, path, json } = wire.encodeRequest(name, args);
    const needsNoKey = NEED_NO_KEY.includes(name);
    const key = method === "POST" && json ? (idempotencyKey ?? (needsNoKey ? undefined : randomKey())) : undefined;
    signal?.throwIfAborted();
    const headers = {
      ...this.#authorization,
      Accept: accept,
      ...(accept === wire.LINES_TYPE && { Prefer: "lossless" }),
      ...((json ?? body) !== undefined && { "Content-Type": json ? wire.JSON_TYPE : wire.BYTES_TYPE }),
      ...(key !== undefined && { "Idempotency-Key": key }),
    };
    const attempt = async () => {
      const request = { method, headers, signal, body: (json ?? body) as BodyInit | undefined };
      const response = await wire.overNetwork(this.#fetch(this.url + path, request));
      this.#hasAnswered = true;
      if (!response.ok) throw await wire.readRefusal(response);
      return read(response);
    };
    // A stream that is read again would miss what came between, unless a key joins it to the same call.
    const canRepeat = key !== undefined || needsNoKey || (method !== "POST" && accept !== wire.LINES_TYPE);
    try {
      return await this.#persist(attempt, canRepeat ? this.#reconnectMs : 0, signal);
    } catch (error) {
      if (key && (signal?.aborted || error instanceof ListenerFailure)) await this.#cancel(key, args);
      throw error instanceof ListenerFailure ? error.cause : error;
    }
  }

  /** A call with a key goes on when its client hangs up. Whatever made this one give up is the error to tell. */
  async #cancel(key: string, { sandbox_id }: { sandbox_id?: string }): Promise<void> {
    const { method, path } = wire.encodeRequest("cancel_call", { idempotency_key: key, sandbox_id });
    const request = { method, headers: this.#authorization, signal: AbortSignal.timeout(CANCEL_TIMEOUT_MS) };
    await this.#fetch(this.url + path, request).catch(() => undefined);
  }

  async #persist<T>(attempt: () => Promise<T>, patienceMs: number, signal?: AbortSignal): Promise<T> {
    let deadline: number | undefined;
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      const began = performance.now();
      try {
        return await attempt();
      } catch (error) {
        signal?.throwIfAborted();
        if (!isOutage(error)) throw error;
        const now = performance.now();
        // An attempt that lasted had joined a long call, so its end is a new outage.
        if (deadline === undefined || now - began > patienceMs + CONNECT_TIMEOUT_MS) deadline = now + patienceMs;
        if (!this.#hasAnswered || now >= deadline) {
          if (error instanceof ApiError) throw error;
          throw new ConnectionError(`no answer from the broker at ${this.url}: ${error.message}`, {
            cause: error.cause,
          });
        }
      }
      await new Promise((resume) => setTimeout(resume, pauseMs));
    }
  }
}
