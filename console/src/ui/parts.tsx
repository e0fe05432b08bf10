/** The small pieces that every screen is made of. */
import { CircleAlert, Copy, type LucideIcon, Search } from "lucide-preact";
import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import type { Query } from "../broker/query";
import { date, now, sentence, span } from "./format";
import { change, setting } from "./place";
import { complain, tell } from "./toasts";

export interface Children {
  children?: ComponentChildren;
}

export type Tone = "good" | "bad" | "warn" | "info" | "quiet";

interface ButtonProps extends Children {
  /** A promise keeps the button busy, and its failure is shown. */
  action: () => unknown;
  icon?: LucideIcon;
  /** For a button that is only an icon. */
  label?: string;
  kind?: "primary" | "danger" | "plain";
  disabled?: boolean;
  pressed?: boolean;
}

export function Button({ action, icon: Icon, label, kind, disabled, pressed, children }: ButtonProps) {
  const [isBusy, setBusy] = useState(false);
  function press(): void {
    if (isBusy) return;
    const work = action();
    if (!(work instanceof Promise)) return;
    setBusy(true);
    work.catch(complain).finally(() => setBusy(false));
  }
  return (
    <button
      type="button"
      class={`${kind ?? ""} ${children ? "" : "icon"}`}
      title={label}
      aria-label={label}
      aria-busy={isBusy}
      aria-pressed={pressed}
      disabled={disabled}
      onClick={press}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}

export function FileButton({
  take,
  icon: Icon,
  multiple,
  children,
}: Children & {
  take: (files: File[]) => Promise<unknown>;
  icon: LucideIcon;
  multiple?: boolean;
}) {
  const [isBusy, setBusy] = useState(false);
  function onChange(input: HTMLInputElement): void {
    setBusy(true);
    take([...(input.files ?? [])])
      .catch(complain)
      .finally(() => setBusy(false));
    input.value = "";
  }
  return (
    <label class="button" aria-busy={isBusy}>
      <Icon />
      {children}
      <input type="file" class="unseen" multiple={multiple} onChange={(event) => onChange(event.currentTarget)} />
    </label>
  );
}

export function CopyButton({ text }: { text: string }) {
  async function copy(): Promise<void> {
    if (!isSecureContext)
      throw new Error("a browser lets a page copy only over HTTPS or on localhost: select the text");
    await navigator.clipboard.writeText(text);
    tell("Copied.");
  }
  return <Button icon={Copy} label="Copy" action={copy} />;
}

export function Snippet({ text }: { text: string }) {
  return (
    <div class="snippet">
      <pre tabIndex={0}>{text}</pre>
      <CopyButton text={text} />
    </div>
  );
}

export function Badge({ tone, pulses, children }: Children & { tone: Tone; pulses?: boolean }) {
  return <span class={`badge ${tone} ${pulses ? "pulses" : ""}`}>{children}</span>;
}

export function Since({ time }: { time: string }) {
  return (
    <time dateTime={time} title={date(time)}>
      {span(now.value - Date.parse(time))}
    </time>
  );
}

export function Heading({
  title,
  about,
  children,
}: Children & { title: ComponentChildren; about?: ComponentChildren }) {
  return (
    <header class="heading">
      <div>
        <h1>{title}</h1>
        {about && <p>{about}</p>}
      </div>
      <div class="row">{children}</div>
    </header>
  );
}

export function Empty({ icon: Icon, title, children }: Children & { icon: LucideIcon; title: string }) {
  return (
    <div class="empty">
      <Icon />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Problem({ message }: { message: string }) {
  return (
    <p class="notice bad" role="alert">
      <CircleAlert />
      {sentence(message)}
    </p>
  );
}

export function Loading() {
  return <p class="loading">Loading…</p>;
}

export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  if (query.error) return <Problem message={query.error.message} />;
  return query.data === undefined ? <Loading /> : <>{children(query.data)}</>;
}

/** Those with no value are left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  const known = Object.entries(of).filter(([, value]) => value === 0 || Boolean(value));
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <Fragment key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </Fragment>
      ))}
    </dl>
  );
}

/** A column whose name begins with ">" holds numbers, and one with no name holds buttons. */
export function Table({ columns, children }: Children & { columns: string[] }) {
  return (
    <div class="card scrolls">
      <table>
        <thead>
          <tr>
            {columns.map((name) => (
              <th key={name} class={name.startsWith(">") ? "number" : ""}>
                {name.replace(">", "") || <span class="unseen">Actions</span>}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

/** Its text is the URL's setting `q`. */
export function Filter({ label }: { label: string }) {
  return (
    <label class="filter">
      <Search />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        value={setting("q")}
        onInput={(event) => change({ q: event.currentTarget.value })}
      />
      <kbd>/</kbd>
    </label>
  );
}

/** Whether the text has every word of the filter. */
export function filterOf(words: string): (text: string) => boolean {
  const wanted = words.toLowerCase().split(/\s+/);
  return (text) => wanted.every((word) => text.toLowerCase().includes(word));
}

export function Choice<Value extends string>({
  label,
  options,
  value,
  choose,
}: {
  label: string;
  options: [Value, ComponentChildren][];
  value: string;
  choose: (value: Value) => void;
}) {
  return (
    <div class="choice" role="group" aria-label={label}>
      {options.map(([option, text]) => (
        <button key={option} type="button" aria-pressed={option === value} onClick={() => choose(option)}>
          {text}
        </button>
      ))}
    </div>
  );
}
