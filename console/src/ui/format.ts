import { signal } from "@preact/signals";

/** For ages and countdowns. */
export const now = signal(Date.now());
setInterval(() => (now.value = Date.now()), 1000);

function short(amount: number): string {
  return amount >= 10 ? amount.toFixed(0) : String(Number(amount.toFixed(1)));
}

export function bytes(amount: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(amount, 1)) / 10));
  return `${short(amount / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(ms: number): string {
  if (ms < 1000) return `${short(ms)} ms`;
  return ms < 10_000 ? `${short(ms / 1000)} s` : span(ms);
}

/** In whole seconds or more. */
export function span(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

export function date(time: string): string {
  return DATE.format(new Date(time));
}

/** With its date, unless that is today. */
export function moment(time: string): string {
  const then = new Date(time);
  return (then.toDateString() === new Date().toDateString() ? TIME : DATE).format(then);
}

export function count(amount: number, noun: string, plural = `${noun}s`): string {
  return `${amount.toLocaleString()} ${amount === 1 ? noun : plural}`;
}

/** The broker's messages are clauses. */
export function sentence(message: string): string {
  const text = /^[a-z]+ /.test(message) ? message.charAt(0).toUpperCase() + message.slice(1) : message;
  return /[.?!]$/.test(text) ? text : `${text}.`;
}

/** Spells out what would otherwise be invisible, or would reorder the text around it. */
export function visible(text: string): string {
  return text.replace(
    /[^\P{Cc}\t\n\r]|\r(?!\n)|[\p{Cf}\p{Zl}\p{Zp}]/gu,
    (character) => `⟨U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`,
  );
}
