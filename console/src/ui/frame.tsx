/** A sandbox's HTML, SVG or Markdown, in a frame that has no origin, no network and none of the markup's scripts. */
import { useEffect, useRef, useState } from "preact/hooks";
import { bytes } from "./format";
import { Button } from "./parts";
import { theme } from "./theme";

export interface FrameContent {
  kind: "html" | "svg" | "markdown";
  text: string;
  theme: "light" | "dark";
}

const TALLEST_PX = 720;
/** Larger markup can take seconds to lay out, so it waits to be asked for. */
const UNASKED_CHARACTERS = 300_000;

function Frame({ kind, text, onHeight }: Omit<FrameContent, "theme"> & { onHeight: (height: number) => void }) {
  const frame = useRef<HTMLIFrameElement>(null);
  const [isLoaded, setLoaded] = useState(false);
  const content: FrameContent = { kind, text, theme: theme.value };
  useEffect(() => {
    if (isLoaded) frame.current?.contentWindow?.postMessage(content, "*");
  }, [isLoaded, kind, text, content.theme]);
  useEffect(() => {
    function onMessage({ source, data }: MessageEvent): void {
      if (source === frame.current?.contentWindow && typeof data === "number" && data > 0) onHeight(data);
    }
    addEventListener("message", onMessage);
    return () => removeEventListener("message", onMessage);
  }, []);
  return (
    <iframe
      ref={frame}
      title={`${kind} output`}
      sandbox="allow-scripts"
      src="/console/frame.html"
      onLoad={() => setLoaded(true)}
    />
  );
}

/** A frame costs much, so one exists only while its place is nearly in view. */
export function Markup({ kind, text }: Omit<FrameContent, "theme">) {
  const holder = useRef<HTMLDivElement>(null);
  const [isNear, setNear] = useState(false);
  const [isAsked, setAsked] = useState(false);
  const [height, setHeight] = useState(80);
  useEffect(() => {
    const observer = new IntersectionObserver((entries) => setNear(entries.at(-1)?.isIntersecting ?? false));
    if (holder.current) observer.observe(holder.current);
    return () => observer.disconnect();
  }, []);
  const waits = text.length > UNASKED_CHARACTERS && !isAsked;
  return (
    <div
      ref={holder}
      class="markup"
      style={{ height: waits ? "auto" : `${Math.min(Math.max(height, 20), TALLEST_PX)}px` }}
    >
      {waits && (
        <Button action={() => setAsked(true)}>
          Show {bytes(text.length)} of {kind.toUpperCase()}
        </Button>
      )}
      {!waits && isNear && <Frame kind={kind} text={text} onHeight={setHeight} />}
    </div>
  );
}
