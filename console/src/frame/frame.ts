/** Runs in the frame that shows one piece of a sandbox's markup. The frame's policy is what confines that markup. */
import { marked } from "marked";
import type { FrameContent } from "../ui/frame";

/** No policy stops these from moving the frame elsewhere, or from looking up a name. */
const UNGOVERNED = "meta, link, iframe, frame, object, embed, script, animate, set";

function show({ kind, text, theme }: FrameContent): void {
  const template = document.createElement("template");
  template.innerHTML = kind === "markdown" ? marked.parse(text, { async: false }) : text;
  for (const element of template.content.querySelectorAll(UNGOVERNED)) element.remove();
  for (const link of template.content.querySelectorAll("a, area")) {
    link.removeAttribute("href");
    link.removeAttribute("xlink:href");
  }
  document.documentElement.style.colorScheme = theme;
  document.body.className = kind;
  document.body.replaceChildren(template.content);
}

addEventListener("message", (event: MessageEvent<FrameContent>) => {
  if (event.source === parent) show(event.data);
});

addEventListener("DOMContentLoaded", () => {
  const root = document.documentElement;
  new ResizeObserver(() => parent.postMessage(root.offsetHeight + innerHeight - root.clientHeight, "*")).observe(root);
});
