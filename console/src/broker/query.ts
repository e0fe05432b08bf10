/** Fetching for a screen, and fetching again when an event says so. */
import { useEffect, useRef, useState } from "preact/hooks";
import { type BrokerEvent, epoch, listen } from "./live";

export interface Query<T> {
  data?: T;
  error?: Error;
  reload: () => void;
}

interface Refresh {
  when: (event: BrokerEvent) => boolean;
  /** The least time between two fetches. */
  everyMs?: number;
}

/** For `when`: after any call of these operations. */
export function after(...operations: string[]): Refresh {
  return { when: (event) => event.type === "call" && operations.includes(event.operation) };
}

/** What was fetched stays in view while it is fetched again, unless `inputs` have changed. */
export function useQuery<T>(load: (signal: AbortSignal) => Promise<T>, inputs: unknown[], refresh?: Refresh): Query<T> {
  const identity = JSON.stringify(inputs);
  const [result, setResult] = useState<{ identity?: string; data?: T; error?: Error }>({});
  const latest = useRef({ load, refresh, reload: () => {} });
  Object.assign(latest.current, { load, refresh });

  useEffect(() => {
    const stop = new AbortController();
    let isLoading = false;
    let isStale = false;
    let timer: number | undefined;

    async function reload(): Promise<void> {
      timer = undefined;
      isStale = isLoading;
      if (isLoading) return;
      isLoading = true;
      const next = await latest.current.load(stop.signal).then(
        (data) => ({ data }),
        (error: Error) => ({ error }),
      );
      isLoading = false;
      if (stop.signal.aborted) return;
      setResult({ identity, ...next });
      if (isStale) await reload();
    }

    latest.current.reload = () => void reload();
    const stopEpochs = epoch.subscribe(latest.current.reload);
    const stopListening = listen((event) => {
      const { when, everyMs = 250 } = latest.current.refresh ?? {};
      if (when?.(event)) timer ??= setTimeout(() => void reload(), everyMs);
    });
    return () => {
      stop.abort();
      stopEpochs();
      stopListening();
      clearTimeout(timer);
    };
  }, [identity]);

  return { ...(result.identity === identity && result), reload: () => latest.current.reload() };
}
