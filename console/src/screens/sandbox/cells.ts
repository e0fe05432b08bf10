/** A context's cells, as watch_cells keeps them. */
import type { api } from "cellblock";
import { useEffect, useState } from "preact/hooks";
import { follow, holdsStreams, isRefusal } from "../../broker/follow";
import { call } from "../../broker/session";

export type Output =
  | { output_type: "stream"; name: "stdout" | "stderr"; text: string }
  | { output_type: "display_data" | "execute_result"; data: Record<string, unknown> }
  | { output_type: "error"; ename: string; evalue: string; traceback: string[] }
  | { output_type: "tool_call"; name?: string; arguments?: string; result?: string; error?: string };

export type Cell = Omit<api.Cell, "code" | "outputs"> & { code: string; outputs: { id: number; output: Output }[] };

interface Cells {
  /** Undefined until the stream has begun. */
  contexts?: api.Context[];
  cells: Cell[];
  dropped: number;
  problem?: string;
}

/** What was sent before comes as no more than its id. */
function completed(cell: api.Cell, earlier: Cell | undefined): Cell {
  const known = new Map(earlier?.outputs.map(({ id, output }) => [id, output]));
  const outputs = cell.outputs.map(({ id, output }) => ({ id, output: (output ?? known.get(id)) as Output }));
  return { ...cell, code: cell.code ?? earlier?.code ?? "", outputs };
}

function withChanges(cells: Cell[], { reset, dropped, cells: changed }: api.CellsEvent): Cell[] {
  const byNumber = new Map(reset ? [] : cells.map((cell) => [cell.number, cell]));
  for (const cell of changed) byNumber.set(cell.number, completed(cell, byNumber.get(cell.number)));
  return [...byNumber.values()].filter(({ number }) => number > dropped);
}

export function useCells(sandbox_id: string, context_id: string): Cells {
  const [state, setState] = useState<Cells & { of?: string }>({ cells: [], dropped: 0 });
  const isWanted = holdsStreams.value;
  useEffect(() => {
    if (!isWanted) return;
    return follow({
      open: (signal, heard) =>
        call(
          "watch_cells",
          { sandbox_id, context_id },
          {
            signal,
            async onEvent(event) {
              heard();
              if (event.type === "contexts")
                setState((before) => ({ ...before, contexts: event.contexts, problem: undefined }));
              if (event.type !== "cells") return;
              setState((before) => ({
                ...before,
                of: context_id,
                cells: withChanges(before.cells, event),
                dropped: event.dropped,
              }));
              // The page gets a turn between events, and the broker merges what waits meanwhile.
              await new Promise((resume) => setTimeout(resume));
            },
          },
        ),
      broke: (error) => setState((before) => ({ ...before, problem: isRefusal(error) ? error.message : undefined })),
    });
  }, [sandbox_id, context_id, isWanted]);
  const exists = state.of === context_id && state.contexts?.some((context) => context.context_id === context_id);
  return exists ? state : { ...state, cells: [], dropped: 0 };
}
