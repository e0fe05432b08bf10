/** The editor for a new cell. It is loaded on first use. */
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { javascript } from "@codemirror/lang-javascript";
import { python } from "@codemirror/lang-python";
import { bracketMatching, indentOnInput, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { EditorView, keymap, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { styleNonce } from "./theme";

export interface Editor {
  text: string;
  focus(): void;
  destroy(): void;
}

function supportFor(language: string) {
  if (language === "python") return [python(), indentUnit.of("    ")];
  return ["javascript", "typescript"].includes(language) ? javascript({ typescript: language === "typescript" }) : [];
}

export function makeEditor(parent: HTMLElement, language: string, submit: () => void): Editor {
  const run = () => (submit(), true);
  const view = new EditorView({
    parent,
    extensions: [
      keymap.of([{ key: "Shift-Enter", run }, { key: "Mod-Enter", run }, ...defaultKeymap, ...historyKeymap]),
      supportFor(language),
      history(),
      indentOnInput(),
      bracketMatching(),
      syntaxHighlighting(classHighlighter),
      placeholder("Write a cell. Shift+Enter runs it."),
      EditorView.lineWrapping,
      EditorView.cspNonce.of(styleNonce),
      EditorView.contentAttributes.of({ "aria-label": "New cell" }),
    ],
  });
  return {
    get text() {
      return view.state.doc.toString();
    },
    set text(insert) {
      view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert } });
    },
    focus: () => view.focus(),
    destroy: () => view.destroy(),
  };
}
