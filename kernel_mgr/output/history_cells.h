/* history_cells.h: how a history is stored. For history.c, which fills it, and history_notebook.c, which reads it. */
#pragma once

#include "base/list.h"
#include "kernel_mgr/output/history.h"

enum output_kind { KIND_STDOUT, KIND_STDERR, KIND_DISPLAY, KIND_RESULT, KIND_ERROR };

/* A stream's text, or else a message's content as JSON text, which is far smaller than its parsed form. */
struct history_output {
    struct list link;
    struct list display_link; /* Linked only with a display id. */
    struct history_cell *cell;
    enum output_kind kind;
    char *display_id;
    char *text;
    size_t size;
};

struct history_cell {
    struct list link;
    struct list output_link; /* Linked only while it has outputs. */
    struct list outputs;
    const char *source; /* NULL for a note. */
    uint64_t number;
    int64_t execution_count; /* Negative if unknown. */
    size_t output_bytes;
    bool cut;
    size_t size;
    char text[];
};

struct history {
    size_t limit, cell_bytes, output_bytes;
    struct list cells, cells_with_outputs, displays;
    uint64_t cell_count, dropped_cells;

    struct history_cell *open;
    bool clear_on_output;
    struct clip pending; /* The open cell's latest run of one stream. */
    enum output_stream pending_stream;
};
