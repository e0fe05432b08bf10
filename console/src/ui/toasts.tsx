import { signal } from "@preact/signals";
import { CircleAlert, CircleCheck, X } from "lucide-preact";
import { sentence } from "./format";

interface Toast {
  id: number;
  text: string;
  isProblem: boolean;
}

const SHOWN = 4;
const toasts = signal<Toast[]>([]);
let made = 0;

function dismiss(id: number): void {
  toasts.value = toasts.value.filter((toast) => toast.id !== id);
}

/** A problem stays until it is dismissed. */
export function tell(text: string, isProblem = false): void {
  const id = ++made;
  toasts.value = [...toasts.value.filter((toast) => toast.text !== text), { id, text, isProblem }].slice(-SHOWN);
  if (!isProblem) setTimeout(() => dismiss(id), 4000 + 30 * text.length);
}

export function complain(error: unknown): void {
  tell(sentence((error as Error).message), true);
}

export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {toasts.value.map(({ id, text, isProblem }) => (
        <div key={id} class={isProblem ? "toast bad" : "toast good"} role={isProblem ? "alert" : "status"}>
          {isProblem ? <CircleAlert /> : <CircleCheck />}
          <p>{text}</p>
          <button class="icon" aria-label="Dismiss" onClick={() => dismiss(id)}>
            <X />
          </button>
        </div>
      ))}
    </div>
  );
}
