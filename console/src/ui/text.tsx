/** Code and output from a sandbox. It only ever becomes text nodes, and few enough of them to draw at once. */
import { signal } from "@preact/signals";
import Anser from "anser";
import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import { count, visible } from "./format";
import { Button } from "./parts";
import type * as Syntax from "./syntax";

const FOLDED_LINES = 30;
const FOLDED_CHARACTERS = 4000;
const UNFOLDED_CHARACTERS = 300_000;
const COLOURED_CHARACTERS = 20_000;

const syntax = signal<typeof Syntax | null>(null);
import("./syntax").then((loaded) => (syntax.value = loaded)).catch(reportError);

/** Both ends of a long text, and how much lies between them. */
function fold(text: string, characters: number, lines: number): [head: string, hidden: number, tail: string] {
  const head = text
    .slice(0, characters / 2)
    .split("\n", lines / 2)
    .join("\n");
  const tail = text
    .slice(-characters / 2)
    .split("\n")
    .slice(-lines / 2)
    .join("\n");
  const hidden = text.length - head.length - tail.length;
  return hidden > 200 ? [head, hidden, tail] : [text, 0, ""];
}

function Folded({
  text,
  class: kind,
  draw,
}: {
  text: string;
  class: string;
  draw: (text: string) => ComponentChildren;
}) {
  const [isOpen, setOpen] = useState(false);
  const [head, hidden, tail] = useMemo(
    () =>
      isOpen ? fold(text, UNFOLDED_CHARACTERS, UNFOLDED_CHARACTERS / 10) : fold(text, FOLDED_CHARACTERS, FOLDED_LINES),
    [text, isOpen],
  );
  const left = count(hidden, "more character");
  return (
    <pre class={kind}>
      {draw(head)}
      {hidden > 0 && (
        <span class="fold">
          {isOpen ? (
            `${left} are not shown`
          ) : (
            <Button kind="plain" action={() => setOpen(true)}>
              Show {left}
            </Button>
          )}
        </span>
      )}
      {hidden > 0 && draw(tail)}
    </pre>
  );
}

function colouredCode(text: string, language: string) {
  if (!syntax.value || text.length > COLOURED_CHARACTERS) return text;
  return syntax.value
    .tokensOf(text, language)
    .map(([part, classes]) => (classes ? <span class={classes}>{part}</span> : part));
}

/** With `whole` nothing is folded away, as for someone who must judge it. */
export function Code({ code, language, whole }: { code: string; language: string; whole?: boolean }) {
  const isLoaded = syntax.value !== null;
  return useMemo(() => {
    const draw = (text: string) => colouredCode(visible(text), language);
    return whole ? <pre class="code">{draw(code)}</pre> : <Folded class="code" text={code.trimEnd()} draw={draw} />;
  }, [code, language, whole, isLoaded]);
}

/** A progress bar rewrites its line, so only what follows the last carriage return is left. */
function finalText(text: string): string {
  const lines = text.split(/\r?\n/).map((line) => line.split("\r").findLast(Boolean) ?? "");
  return lines.join("\n").replace(/\n$/, "");
}

function colouredOutput(text: string) {
  const parts = Anser.ansiToJson(text, { use_classes: true, remove_empty: true });
  if (text.length > COLOURED_CHARACTERS) return parts.map(({ content }) => content).join("");
  return parts.map(({ content, fg, bg, decorations }) => {
    const classes = [fg?.replace("bright-", ""), bg && "ansi-marked", decorations.includes("bold") && "ansi-bold"];
    return classes.some(Boolean) ? <span class={classes.filter(Boolean).join(" ")}>{content}</span> : content;
  });
}

/** What a program printed, with its colours. */
export function Printed({ text, tone = "" }: { text: string; tone?: "stderr" | "error" | "" }) {
  return useMemo(() => <Folded class={`printed ${tone}`} text={finalText(text)} draw={colouredOutput} />, [text, tone]);
}
