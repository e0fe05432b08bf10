/** Colours for code. It is loaded on first use. */
import { classHighlighter, highlightCode } from "@lezer/highlight";
import { parser as javascript } from "@lezer/javascript";
import { parser as python } from "@lezer/python";

export type Token = [text: string, classes: string];

const parsers = new Map([
  ["python", python],
  ["javascript", javascript],
  ["typescript", javascript.configure({ dialect: "ts" })],
]);

export function tokensOf(code: string, language: string): Token[] {
  const parser = parsers.get(language);
  if (!parser) return [[code, ""]];
  const tokens: Token[] = [];
  highlightCode(
    code,
    parser.parse(code),
    classHighlighter,
    (text, classes) => tokens.push([text, classes]),
    () => tokens.push(["\n", ""]),
  );
  return tokens;
}
