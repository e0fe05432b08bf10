import type { Args, CallOptions, Client } from "./client.js";
import type * as api from "./generated.js";
import { overNetwork } from "./wire.js";

/** A sandbox's files. A path is relative to the workspace, or absolute. */
export class Files {
  constructor(
    private readonly client: Client,
    private readonly sandboxId: string,
  ) {}

  #at(path: string) {
    return { sandbox_id: this.sandboxId, path };
  }

  /** Makes any folders that are missing. Text is written as UTF-8. */
  write(path: string, content: NonNullable<CallOptions["body"]>): Promise<api.WrittenFile> {
    return this.client.call("write_file", this.#at(path), { body: content });
  }

  /** For a file too large to hold: read the response's `body`. */
  open(path: string): Promise<Response> {
    return this.client.download("read_file", this.#at(path));
  }

  async readBytes(path: string): Promise<Uint8Array> {
    return new Uint8Array(await overNetwork((await this.open(path)).arrayBuffer()));
  }

  /** Drops a byte order mark, and throws if the file is not in the encoding. */
  async readText(path: string, encoding = "utf-8"): Promise<string> {
    return new TextDecoder(encoding, { fatal: true }).decode(await this.readBytes(path));
  }

  async list(path = "", options: { depth?: number } = {}): Promise<api.FileEntry[]> {
    const entries = [];
    for await (const page of this.client.pages("list_files", { ...this.#at(path), ...options })) {
      entries.push(...page.entries);
    }
    return entries;
  }

  /** A URL that downloads the file, or the folder as an archive, with no key. */
  link(path: string, options: Omit<Args<"create_link">, "sandbox_id" | "path"> = {}): Promise<api.DownloadLink> {
    return this.client.call("create_link", { ...options, ...this.#at(path) });
  }

  stat(path: string): Promise<api.FileEntry> {
    return this.client.call("stat_file", this.#at(path));
  }

  makeFolder(path: string): Promise<api.FileEntry> {
    return this.client.call("make_folder", this.#at(path));
  }

  move(path: string, destination: string): Promise<api.FileEntry> {
    return this.client.call("move_file", { ...this.#at(path), destination });
  }

  delete(path: string): Promise<void> {
    return this.client.call("delete_file", this.#at(path));
  }
}
