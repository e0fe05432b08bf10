/** Where in the console the reader is. All of it is in the URL. */
import { signal } from "@preact/signals";

const ROOT = "/console";

type Settings = Record<string, string | null | undefined>;

function decoded(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read() {
  const path = location.pathname.slice(ROOT.length).split("/").filter(Boolean).map(decoded);
  return { path, query: new URLSearchParams(location.search) };
}

export const place = signal(read());

function withSettings(pathname: string, query: URLSearchParams, settings: Settings): string {
  for (const [name, value] of Object.entries(settings)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return query.size > 0 ? `${pathname}?${query}` : pathname;
}

export function linkTo(path: string[], settings: Settings = {}): string {
  return withSettings([ROOT, ...path.map(encodeURIComponent)].join("/"), new URLSearchParams(), settings);
}

/** This place, with some of its settings changed. */
export function linkWith(settings: Settings): string {
  return withSettings(location.pathname, new URLSearchParams(place.value.query), settings);
}

export function go(link: string): void {
  history.pushState(null, "", link);
  place.value = read();
}

export function setting(name: string): string {
  return place.value.query.get(name) ?? "";
}

/** For filters, which the back button should not step through. */
export function change(settings: Settings): void {
  history.replaceState(null, "", linkWith(settings));
  place.value = read();
}

addEventListener("popstate", () => (place.value = read()));

addEventListener("click", (event) => {
  const link = (event.target as Element).closest("a");
  if (!link?.getAttribute("href")?.startsWith(ROOT) || link.target) return;
  if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});
