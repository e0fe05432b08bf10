/** A shell in a sandbox, joined to a terminal on the page. It is loaded on first use. */
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { effect } from "@preact/signals";
import type { api } from "cellblock";
import { agent_id, call } from "../../broker/session";
import { colour, styleNonce, theme } from "../../ui/theme";
import { complain } from "../../ui/toasts";

/** A shell keeps its sandbox awake, so one whose page vanished without a word must end some time. */
const LIFETIME_S = 12 * 3600;

// xterm.js knows no nonces, and sets colours by an attribute that the page's policy forbids.
const createElement = document.createElement.bind(document);
document.createElement = (tag: string) => {
  const element = createElement(tag);
  if (tag === "style") element.nonce = styleNonce;
  if (tag === "span") {
    element.setAttribute = (name, value) =>
      name === "style" ? (element.style.cssText = value) : Element.prototype.setAttribute.call(element, name, value);
  }
  return element;
};

function makeTerminal(holder: HTMLElement): Terminal {
  const terminal = new Terminal({
    fontFamily: getComputedStyle(holder).fontFamily,
    fontSize: 13,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    // A program's output must not be able to offer links.
    linkHandler: { activate() {} },
  });
  // Tab belongs to the shell, so this is the keyboard's way out.
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => !(key === "Tab" && shiftKey));
  terminal.open(holder);
  return terminal;
}

/** Sends what is typed in order, with whatever came during one request in the next. */
function typist(send: (text: string) => Promise<unknown>): (text: string) => void {
  let waiting = "";
  let isSending = false;
  async function flush(): Promise<void> {
    isSending = true;
    while (waiting) {
      const text = waiting;
      waiting = "";
      await send(text).catch(complain);
    }
    isSending = false;
  }
  return (text) => {
    waiting += text;
    if (!isSending) void flush();
  };
}

/** Resolves when the shell exits. Aborting hangs up on it, and takes the terminal off the page. */
export async function runShell(holder: HTMLElement, sandbox_id: string, signal: AbortSignal): Promise<api.ProcessExit> {
  const terminal = makeTerminal(holder);
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  fit.fit();
  const resizes = new ResizeObserver(() => holder.clientWidth > 0 && fit.fit());
  resizes.observe(holder);
  const stopTheme = effect(() => {
    void theme.value;
    terminal.options.theme = {
      background: colour("surface"),
      foreground: colour("text"),
      cursor: colour("accent"),
      selectionBackground: colour("line-strong"),
    };
  });
  signal.addEventListener("abort", () => (resizes.disconnect(), stopTheme(), terminal.dispose()));

  let process: { sandbox_id: string; pid: number } | undefined;
  function hangUp(): void {
    if (process) call("signal_process", { ...process, signal: "SIGHUP" }).catch(() => undefined);
    process = undefined;
  }
  addEventListener("pagehide", hangUp, { signal });
  signal.addEventListener("abort", hangUp);
  terminal.onData(typist(async (text) => process && call("write_process", { ...process, text })));
  terminal.onResize(
    ({ cols, rows }) => void (process && call("resize_process", { ...process, columns: cols, rows }).catch(complain)),
  );

  const size = { columns: terminal.cols, rows: terminal.rows };
  const shell = {
    sandbox_id,
    agent_id,
    argv: ["bash", "-i"],
    // What an operator types is not left among the agent's files.
    env: { TERM: "xterm-256color", HISTFILE: "/dev/null" },
    terminal: size,
    timeout_s: LIFETIME_S,
  };
  try {
    return (await call("start_process", shell, {
      signal,
      async onEvent(event) {
        if (event.type === "started") {
          process = { sandbox_id, pid: event.pid };
          terminal.focus();
        } else if (event.type === "output") {
          // The program waits while the page draws.
          const data = Uint8Array.from(atob(event.base64), (character) => character.charCodeAt(0));
          await new Promise<void>((drawn) => terminal.write(data, drawn));
        }
      },
    })) as api.ProcessExit;
  } catch (error) {
    hangUp();
    throw error;
  } finally {
    process = undefined;
  }
}
