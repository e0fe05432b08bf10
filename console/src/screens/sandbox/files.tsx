/** A sandbox's files: the folder is the URL's `path`, and the file in view its `file`. */
import type { api } from "cellblock";
import { Download, File as FileIcon, Folder, FolderPlus, Link2, Trash2, Upload, X } from "lucide-preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { useQuery } from "../../broker/query";
import { call, client } from "../../broker/session";
import { confirm, Field, Form, show } from "../../ui/dialog";
import { bytes, count, moment, visible } from "../../ui/format";
import { Markup } from "../../ui/frame";
import { Button, FileButton, Loaded, Table } from "../../ui/parts";
import { change, linkWith, setting } from "../../ui/place";
import { saveFrom } from "../../ui/save";
import { Code } from "../../ui/text";
import { complain, tell } from "../../ui/toasts";

const ENTRIES_AT_ONCE = 200;
const PREVIEW_BYTES = 100_000;
const PICTURE_BYTES = 20 * 2 ** 20;
const PICTURES = new Map(Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" }));
const MARKUP = new Map(Object.entries({ html: "html", htm: "html", svg: "svg", md: "markdown" } as const));
const LANGUAGES = new Map(Object.entries({ py: "python", js: "javascript", mjs: "javascript", ts: "typescript" }));

const isFolder = (entry: api.FileEntry) => entry.type === "folder" || !!entry.leads_to_folder;
const inside = (folder: string, name: string) => `${folder.replace(/\/$/, "")}/${name}`;

/** By a link, so that the browser streams it to disk whatever its size. A folder comes as a zip. */
async function download(sandbox_id: string, entry: Pick<api.FileEntry, "path">, asZip: boolean): Promise<void> {
  const { url } = await call("create_link", {
    sandbox_id,
    path: entry.path,
    ttl_s: 60,
    format: asZip ? "zip" : undefined,
  });
  saveFrom(url);
}

function Picture({ blob, name }: { blob: Blob; name: string }) {
  const url = useMemo(() => URL.createObjectURL(blob), [blob]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  return <img src={url} alt={name} />;
}

async function readPreview(sandbox_id: string, { path, name, size }: api.FileEntry, signal: AbortSignal) {
  const ending = name.toLowerCase().split(".").at(-1) ?? "";
  const picture = PICTURES.get(ending);
  if (picture && size > PICTURE_BYTES) return <p class="none">This picture is too large to show.</p>;
  if (picture) {
    const content = await (await client().download("read_file", { sandbox_id, path }, { signal })).blob();
    return <Picture blob={new Blob([content], { type: `image/${picture}` })} name={name} />;
  }
  const wanted = { sandbox_id, path, encoding: "utf8", max_bytes: PREVIEW_BYTES } as const;
  const page = (await call("read_file", wanted, { signal })) as api.FilePage;
  if (page.kind !== "text") return <p class="none">This is not text. Download it to open it.</p>;
  const markup = MARKUP.get(ending);
  if (markup && !page.next_offset) return <Markup kind={markup} text={page.content ?? ""} />;
  return (
    <>
      <Code code={page.content ?? ""} language={LANGUAGES.get(ending) ?? ""} whole />
      {page.next_offset && <p class="none">These are the first {bytes(page.next_offset)}. Download it for the rest.</p>}
    </>
  );
}

function Preview({ sandbox_id, entry }: { sandbox_id: string; entry: api.FileEntry }) {
  const content = useQuery((signal) => readPreview(sandbox_id, entry, signal), [entry]);
  return (
    <aside class="card preview" aria-label="Preview">
      <header class="row">
        <h2 class="clipped grows">{visible(entry.name)}</h2>
        <Button icon={X} label="Close the preview" action={() => change({ file: null })} />
      </header>
      <div tabIndex={0}>
        <Loaded query={content}>{(shown) => shown}</Loaded>
      </div>
    </aside>
  );
}

function Entry({ sandbox_id, entry, isChosen }: { sandbox_id: string; entry: api.FileEntry; isChosen: boolean }) {
  const name = visible(entry.name);
  const Icon = isFolder(entry) ? Folder : entry.type === "symlink" ? Link2 : FileIcon;
  const remove = () =>
    confirm(
      `Delete ${name}?`,
      "Delete",
      entry.type === "folder" ? "All that is in it goes too." : "This cannot be undone.",
      () => call("delete_file", { sandbox_id, path: entry.path }),
    );
  return (
    <tr aria-current={isChosen}>
      <td class="clipped widest">
        <a class="entry" href={linkWith(isFolder(entry) ? { path: entry.path, file: null } : { file: entry.name })}>
          <Icon />
          {name}
        </a>
      </td>
      <td class="number">{entry.type === "file" && bytes(entry.size)}</td>
      <td class="number faint">{moment(entry.modified_at)}</td>
      <td class="actions">
        <Button
          icon={Download}
          label={`Download ${name}`}
          action={() => download(sandbox_id, entry, isFolder(entry))}
        />
        <Button icon={Trash2} label={`Delete ${name}`} action={remove} />
      </td>
    </tr>
  );
}

function Trail({ folder }: { folder: string }) {
  const names = folder.split("/").filter(Boolean);
  return (
    <nav class="trail grows" aria-label="Folder">
      {names.map((name, index) => (
        <a key={index} href={linkWith({ path: `/${names.slice(0, index + 1).join("/")}`, file: null })}>
          {visible(name)}
        </a>
      ))}
    </nav>
  );
}

async function list(sandbox_id: string, path: string, wanted: number) {
  const entries: api.FileEntry[] = [];
  let hasMore = false;
  for await (const page of client().pages("list_files", { sandbox_id, path, limit: ENTRIES_AT_ONCE })) {
    entries.push(...page.entries);
    hasMore = !!page.next_cursor;
    if (entries.length >= wanted) break;
  }
  return { entries: entries.sort((a, b) => Number(isFolder(b)) - Number(isFolder(a))), hasMore };
}

export function Files({ sandbox: { sandbox_id, home } }: { sandbox: api.Sandbox }) {
  const folder = setting("path") || home;
  const [wanted, setWanted] = useState(ENTRIES_AT_ONCE);
  const listing = useQuery(() => list(sandbox_id, folder, wanted), [folder, wanted], {
    when: (event) => event.type === "call" && event.sandbox_id === sandbox_id,
  });
  const entries = listing.data?.entries ?? [];
  const chosen = entries.find(({ name }) => name === setting("file"));

  async function send(files: File[]): Promise<void> {
    for (const body of files) await call("write_file", { sandbox_id, path: inside(folder, body.name) }, { body });
    tell(`Uploaded ${count(files.length, "file")}.`);
  }
  async function upload(files: File[]): Promise<void> {
    const taken = files.filter((file) => entries.some(({ name }) => name === file.name)).map(({ name }) => name);
    if (taken.length > 0)
      confirm("Replace files?", "Replace", `This folder already has ${taken.join(", ")}.`, () => send(files));
    else if (files.length > 0) await send(files);
  }
  function onDrop(event: DragEvent): void {
    event.preventDefault();
    upload([...(event.dataTransfer?.files ?? [])]).catch(complain);
  }
  const newFolder = (
    <Form
      title="New folder"
      verb="Create"
      submit={(fields) => call("make_folder", { sandbox_id, path: inside(folder, fields.text("name") ?? "") })}
    >
      <Field label="Name">
        <input name="name" required autocomplete="off" />
      </Field>
    </Form>
  );

  return (
    <>
      <div class="row">
        <Trail folder={folder} />
        <Button icon={FolderPlus} label="New folder" action={() => show(newFolder)} />
        <Button
          icon={Download}
          label="Download this folder"
          action={() => download(sandbox_id, { path: folder }, true)}
        />
        <FileButton icon={Upload} take={upload} multiple>
          Upload
        </FileButton>
      </div>
      <div class="split files" onDragOver={(event) => event.preventDefault()} onDrop={onDrop}>
        <Loaded query={listing}>
          {({ hasMore }) => (
            <Table columns={["Name", ">Size", ">Changed", ""]}>
              {entries.map((entry) => (
                <Entry key={entry.path} sandbox_id={sandbox_id} entry={entry} isChosen={entry === chosen} />
              ))}
              {(hasMore || entries.length === 0) && (
                <tr>
                  <td colSpan={4} class="none">
                    {hasMore ? (
                      <Button action={() => setWanted(2 * wanted)}>Show more</Button>
                    ) : (
                      "This folder is empty. Drop files here to upload them."
                    )}
                  </td>
                </tr>
              )}
            </Table>
          )}
        </Loaded>
        {chosen && <Preview sandbox_id={sandbox_id} entry={chosen} />}
      </div>
    </>
  );
}
