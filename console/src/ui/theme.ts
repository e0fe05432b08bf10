import { computed, effect, signal } from "@preact/signals";

const STORED_AS = "cellblock.theme";

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const systemIsDark = signal(darkSystem.matches);
darkSystem.onchange = () => (systemIsDark.value = darkSystem.matches);

const chosen = signal(localStorage.getItem(STORED_AS));

export const theme = computed(() => ((chosen.value ? chosen.value === "dark" : systemIsDark.value) ? "dark" : "light"));

effect(() => void (document.documentElement.style.colorScheme = theme.value));

/** Choosing the system's own theme goes back to following it. */
export function switchTheme(): void {
  const wantsDark = theme.value === "light";
  chosen.value = wantsDark === systemIsDark.value ? null : wantsDark ? "dark" : "light";
  if (chosen.value) localStorage.setItem(STORED_AS, chosen.value);
  else localStorage.removeItem(STORED_AS);
}

/** One of the style sheet's colours, for what is drawn outside it. */
export function colour(name: string): string {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

/** The page's policy admits only the style elements that carry it. */
export const styleNonce = document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? "";
