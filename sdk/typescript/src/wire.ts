/** Requests and replies as the broker's REST door spells them. */
import { AccessError, ApiError, BusyError, ConnectionError, NotFoundError, OutcomeLostError } from "./errors.js";
import { type Failure, type Refusal, routes } from "./generated.js";

export const JSON_TYPE = "application/json";
export const LINES_TYPE = "application/x-ndjson";
export const BYTES_TYPE = "application/octet-stream";

const ERRORS_BY_STATUS: Record<number, typeof ApiError> = {
  401: AccessError,
  403: AccessError,
  404: NotFoundError,
  410: NotFoundError,
  429: BusyError,
  503: BusyError,
};
const GATEWAY_STATUSES = [502, 503, 504];

/** `JSON.stringify` would turn these into `null` or `{}` without a word. */
function refuseLossyValues(key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) throw new TypeError(`"${key}": JSON has no ${value}`);
  if (value instanceof Map || value instanceof Set || value instanceof Promise) {
    throw new TypeError(`"${key}": JSON has no ${value.constructor.name}`);
  }
  return value;
}

function encodeSegment(name: string, value: unknown): string {
  const text = typeof value === "string" ? value : (JSON.stringify(value) ?? "");
  if (!text && name !== "path") throw new TypeError(`${name} is missing`);
  // A URL drops a segment of dots, which would send the call to another route.
  return encodeURIComponent(text === "." || text === ".." ? `${text}/` : text);
}

export function encodeRequest(name: keyof typeof routes, args: object) {
  const [method, route, sends] = routes[name];
  const rest = new Map<string, unknown>(Object.entries(args).filter(([, value]) => value !== undefined));
  const path = route.replace(/\{(\w+)\}/g, (_, parameter: string) => {
    const segment = encodeSegment(parameter, rest.get(parameter));
    rest.delete(parameter);
    return segment;
  });
  if (sends === "json") return { method, path, json: JSON.stringify(Object.fromEntries(rest), refuseLossyValues) };
  const query = [...rest].map(
    ([key, value]) => `${key}=${encodeURIComponent(typeof value === "string" ? value : JSON.stringify(value))}`,
  );
  return { method, path: query.length > 0 ? `${path}?${query.join("&")}` : path };
}

export function errorFor({ code, message }: Failure, status?: number, retryAfterS?: number): ApiError {
  const isLost = code === "outcome_lost" || code === "reply_expired";
  const Kind = isLost ? OutcomeLostError : (ERRORS_BY_STATUS[status ?? 0] ?? ApiError);
  return new Kind(message, code, status, retryAfterS);
}

export function hasType(response: Response, type: string): boolean {
  return response.headers.get("Content-Type")?.startsWith(type) ?? false;
}

export async function readRefusal(response: Response): Promise<Error> {
  const text = await overNetwork(response.text());
  const failure = hasType(response, JSON_TYPE) ? (JSON.parse(text) as Partial<Refusal> | null)?.error : undefined;
  if (failure?.code)
    return errorFor(failure, response.status, Number(response.headers.get("Retry-After")) || undefined);
  const message = `${response.url} answered ${response.status}, and not as cellblock does: ${text.slice(0, 200)}`;
  return GATEWAY_STATUSES.includes(response.status)
    ? new ConnectionError(message)
    : new ApiError(message, "unexpected_reply", response.status);
}

/** Tells the network's failures from those of callbacks, since both may be a TypeError. */
export async function overNetwork<T>(work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (cause) {
    const { message } = ((cause as Error).cause ?? cause) as Error;
    throw new ConnectionError(message, { cause });
  }
}

export async function* readLines(body: ReadableStream<BufferSource>): AsyncGenerator<string> {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (;;) {
      const { done, value } = await overNetwork(reader.read());
      if (done) return;
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      yield* lines.filter(Boolean);
    }
  } finally {
    // It rejects only with the failure that a read has already thrown.
    await reader.cancel().catch(() => undefined);
  }
}
