import { signal } from "@preact/signals";
import { X } from "lucide-preact";
import type { ComponentChildren, VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Button, type Children, Problem } from "./parts";

const shown = signal<VNode | null>(null);

/** Shows a Dialog or a Form, in place of any other. */
export function show(dialog: VNode | null): void {
  shown.value = dialog;
}

export function ShownDialog() {
  return shown.value;
}

interface DialogProps extends Children {
  title: string;
  wide?: boolean;
  onClose?: () => void;
}

export function Dialog({ title, wide, onClose = () => show(null), children }: DialogProps) {
  const element = useRef<HTMLDialogElement>(null);
  const titleId = useId();
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    element.current?.showModal();
    element.current?.querySelector<HTMLElement>("input, select, textarea, footer button")?.focus();
    return () => void setTimeout(() => document.activeElement === document.body && opener?.focus());
  }, []);
  return (
    <dialog ref={element} class={wide ? "wide" : ""} aria-labelledby={titleId} onClose={onClose}>
      <header>
        <h2 id={titleId}>{title}</h2>
        <Button icon={X} label="Close" action={onClose} />
      </header>
      {children}
    </dialog>
  );
}

/** What was typed into a form. An empty field is undefined. */
export class Fields {
  constructor(readonly data: FormData) {}

  text(name: string): string | undefined {
    return (this.data.get(name) as string | null)?.trim() || undefined;
  }

  number(name: string): number | undefined {
    const text = this.text(name);
    return text === undefined ? undefined : Number(text);
  }
}

interface FormProps extends Children {
  title: string;
  verb: string;
  danger?: boolean;
  wide?: boolean;
  /** The form closes once this succeeds, unless it has shown another. A failure leaves it as it was filled in. */
  submit: (fields: Fields) => Promise<unknown>;
}

export function Form({ title, verb, danger, wide, submit, children }: FormProps) {
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState("");
  async function send(form: HTMLFormElement): Promise<void> {
    const own = shown.value;
    setBusy(true);
    try {
      await submit(new Fields(new FormData(form)));
      if (shown.value === own) show(null);
    } catch (error) {
      setProblem((error as Error).message);
    }
    setBusy(false);
  }
  return (
    <Dialog title={title} wide={wide}>
      <form
        class="stack"
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) void send(event.currentTarget);
        }}
      >
        {children}
        {problem && <Problem message={problem} />}
        <footer>
          <Button action={() => show(null)}>Cancel</Button>
          <button class={danger ? "danger" : "primary"} aria-busy={isBusy}>
            {verb}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}

export function Field({ label, hint, children }: Children & { label: string; hint?: string }) {
  return (
    <label class="field">
      <span>{label}</span>
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

export function Check({
  name,
  value,
  checked,
  children,
}: Children & { name: string; value?: string; checked?: boolean }) {
  return (
    <label class="check">
      <input type="checkbox" name={name} value={value ?? "on"} defaultChecked={checked} />
      {children}
    </label>
  );
}

/** Asks before something that cannot be undone. */
export function confirm(title: string, verb: string, what: ComponentChildren, submit: () => Promise<unknown>): void {
  show(
    <Form title={title} verb={verb} danger submit={submit}>
      <p>{what}</p>
    </Form>,
  );
}
