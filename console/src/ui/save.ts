/** Handing a file to the browser's downloads. */

export function saveFrom(url: string, name = ""): void {
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
}

/** The type keeps a browser from ever showing the content as a page of this origin. */
export function save(name: string, ...parts: BlobPart[]): void {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  saveFrom(url, name);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
