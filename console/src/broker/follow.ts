/** Keeping a stream open. */
import { signal } from "@preact/signals";
import { ApiError } from "cellblock";

const RETRY_MS = 1000;
const REFUSED_RETRY_MS = 15_000;
/** The broker sends a keepalive line well within this. */
const SILENCE_MS = 45_000;

/** A browser has six connections to a host for all its tabs, so a hidden tab gives up its streams to one in view. */
export const holdsStreams = signal(!document.hidden);

const tabs = new BroadcastChannel("cellblock.tabs");
tabs.onmessage = () => (holdsStreams.value = !document.hidden);

function claimStreams(): void {
  if (document.hidden) return;
  holdsStreams.value = true;
  tabs.postMessage("in view");
}

document.addEventListener("visibilitychange", claimStreams);
claimStreams();

export function isRefusal(error: unknown): error is ApiError {
  return error instanceof ApiError && (error.status ?? 0) < 500;
}

interface Stream {
  /** Calls `heard` at each line. */
  open: (signal: AbortSignal, heard: () => void) => Promise<unknown>;
  /** `error` is undefined if the broker ended it. */
  broke: (error: unknown) => void;
}

/** Opens the stream again whenever it ends. Returns what stops that. */
export function follow({ open, broke }: Stream): () => void {
  let attempt = new AbortController();
  let timer: number | undefined;
  let isStopped = false;

  function heard(): void {
    clearTimeout(timer);
    timer = setTimeout(() => attempt.abort(), SILENCE_MS);
  }

  function retry(error?: unknown): void {
    attempt.abort();
    clearTimeout(timer);
    if (isStopped) return;
    timer = setTimeout(begin, isRefusal(error) ? REFUSED_RETRY_MS : RETRY_MS);
    broke(error);
  }

  function begin(): void {
    attempt = new AbortController();
    heard();
    open(attempt.signal, heard).then(() => retry(), retry);
  }

  begin();
  return () => {
    isStopped = true;
    clearTimeout(timer);
    attempt.abort();
  };
}
