// `tools`: the running call's tools, as functions that return promises. One JSON object a line goes to the broker.
import { Buffer } from "node:buffer";
import net from "node:net";

const PORT_VARIABLE = "CELLBLOCK_TOOLS_PORT";
const MAX_REQUEST_BYTES = 8 << 20;
const ENDED = "the run that had this tool has ended, or its client has left";

export class ToolError extends Error {
  name = "ToolError";
}

class Line {
  #socket;
  #waiting = new Map();
  #lastId = 0;
  #lists = new Map();
  #unread = "";
  isOpen = true;

  constructor(port) {
    this.port = port;
    this.#socket = net.connect({ host: "127.0.0.1", port: Number(port), noDelay: true }).setEncoding("utf8");
    this.#socket.on("data", (text) => this.#receive(text)).on("error", () => {}).on("close", () => {
      this.isOpen = false;
      for (const id of this.#waiting.keys()) this.#settle({ id, error: ENDED });
    });
  }

  ask(op, fields) {
    const id = ++this.#lastId;
    const request = Buffer.from(`${JSON.stringify({ id, op, ...fields })}\n`);
    if (request.length > MAX_REQUEST_BYTES) {
      throw new ToolError(`the arguments are ${request.length} bytes, and the limit is ${MAX_REQUEST_BYTES}`);
    }
    if (!this.isOpen) throw new ToolError(ENDED);
    this.#socket.write(request);
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }

  list(server) {
    if (!this.#lists.has(server)) this.#lists.set(server, this.ask("list", { server }));
    return this.#lists.get(server);
  }

  #receive(text) {
    const lines = text.split("\n");
    lines[0] = this.#unread + lines[0];
    this.#unread = lines.pop();
    for (const line of lines) this.#settle(JSON.parse(line));
  }

  #settle({ id, result, error }) {
    const promise = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (error === undefined) promise?.resolve(result);
    else promise?.reject(new ToolError(error));
  }
}

let current;

function line() {
  const port = Deno.env.get(PORT_VARIABLE);
  if (!port) throw new ToolError("this run has no tools: they are declared with each run");
  if (current?.port !== port || !current.isOpen) current = new Line(port);
  return current;
}

function typeOf(value) {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

// Types, choices and members, and that nothing would change on its way into JSON. The broker checks the whole schema.
function check(schema, value, path) {
  const refuse = (why) => {
    throw new ToolError(`${path}: ${why}`);
  };
  value = typeof value?.toJSON === "function" ? value.toJSON() : value;
  const type = typeOf(value);
  const types = [schema?.type ?? []].flat();
  const isJson = type === "object"
    ? !(Symbol.iterator in value)
    : Number.isFinite(value) || ["null", "array", "string", "boolean"].includes(type);
  if (!isJson) refuse(`${type === "object" ? value.constructor.name : String(value)} is not JSON; convert it first`);
  if (schema === false) refuse("is not allowed");
  if (types.length > 0 && !types.some((wanted) => wanted === type || (wanted === "integer" && Number.isInteger(value)))) {
    refuse(`must be of type ${types.join(" or ")}, not ${type}`);
  }
  if (Array.isArray(schema?.enum) && typeof value !== "object" && !schema.enum.includes(value)) {
    refuse(`must be one of ${JSON.stringify(schema.enum)}`);
  }
  if (type === "array") value.forEach((item, i) => check(schema?.prefixItems ? {} : schema?.items, item, `${path}[${i}]`));
  if (type !== "object") return;
  const others = schema?.patternProperties ? {} : schema?.additionalProperties;
  for (const [key, item] of Object.entries(value)) {
    const declared = Object.hasOwn(schema?.properties ?? {}, key);
    if (item !== undefined) check(declared ? schema.properties[key] : others, item, `${path}.${key}`);
  }
  const missing = [schema?.required ?? []].flat().find((key) => typeof key === "string" && value[key] === undefined);
  if (missing) refuse(`lacks "${missing}", which is required`);
}

function identifier(name) {
  return name.replace(/^[^\p{ID_Start}_]|[^\p{ID_Continue}]/gu, "_");
}

function choose(alias, names) {
  const matches = names.includes(alias) ? [alias] : names.filter((name) => identifier(name) === alias);
  if (matches.length > 1) throw new ToolError(`it could be any of ${matches.join(", ")}: use the name as it was declared`);
  if (matches.length === 0) throw new ToolError(`there is no such tool: this run has ${names.slice(0, 30).join(", ")}`);
  return matches[0];
}

async function search(servers, query = "", limit = 10) {
  const words = query.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const found = [];
  for (const server of servers) {
    for (const tool of (await line().list(server)).tools) {
      const name = [server, tool.name].filter(Boolean).map(identifier).join(".");
      const [title, text] = [name.toLowerCase(), (tool.description ?? "").toLowerCase()];
      const score = words.reduce((sum, word) => sum + 3 * title.includes(word) + text.includes(word), 0);
      if (score > 0 || words.length === 0) found.push([score, { ...tool, name }]);
    }
  }
  return found.sort(([a], [b]) => b - a).slice(0, limit).map(([, tool]) => tool);
}

// `path` is [tool] or [server, tool].
async function invoke(path, args) {
  const servers = (await line().list()).servers ?? [];
  const server = path.length > 1 ? choose(path[0], servers) : undefined;
  const { tools } = await line().list(server);
  const names = tools.map((tool) => tool.name);
  if (path.at(-1) === "search" && !names.includes("search")) return search(server ? [server] : [server, ...servers], ...args);
  const name = choose(path.at(-1), names);
  const given = args[0] ?? {};
  if (args.length > 1 || typeOf(given) !== "object") throw new ToolError("it takes one object of arguments");
  check(tools[names.indexOf(name)].input_schema, given, "arguments");
  return await line().ask("call", { server, name, arguments: given });
}

// The list of tools comes only by a promise, so every name is taken on trust until it is called.
function reach(path) {
  const call = (...args) =>
    invoke(path, args).catch((error) => {
      throw error instanceof ToolError ? new ToolError(`${path.join(".")}: ${error.message}`) : error;
    });
  if (path.length === 2) return call;
  return new Proxy(path.length === 0 ? {} : call, {
    get: (target, name) => typeof name === "symbol" || name === "then" ? target[name] : reach([...path, name]),
  });
}

export const tools = reach([]);
