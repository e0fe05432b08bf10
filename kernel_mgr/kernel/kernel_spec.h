/* kernel_spec.h: how to start one language's kernel: our own Python kernel, or any Jupyter kernelspec.
 * A spec owns everything it points to. Start from a zeroed struct. */
#pragma once

#include "base/string_list.h"

#include <jansson.h>
#include <stdbool.h>

struct kernel_spec {
    char *language;
    /* Optional {name: value}, over the defaults (PATH, HOME, USER, LANG, thread counts) and under the sandbox's own. It
     * reaches the template, so it must hold nothing of one sandbox's. */
    json_t *env;

    /* For Python: the interpreter's absolute path, the same inside the sandbox. The kernel host then chooses between
     * our kernel and the stock ipykernel, and fills in the fields for other kernels itself. */
    char *python;
    struct strings preload;  /* Modules that the template imports; empty means the `kernel.preload` setting. */
    json_t *allowed_imports; /* Optional array of module names. */

    /* For any other kernel. In each item, {connection_file} is replaced. */
    struct strings argv;
    struct strings start_files; /* Names in the home folder that it reads only as it starts. */
    bool tcp;                   /* It cannot bind ipc sockets, so it uses the sandbox's own loopback. */
    bool interrupt_by_message;  /* An interrupt_request on control, in place of SIGINT. */
    bool signal_first; /* Beside that, SIGINT for code that waits, where the message stops only code that runs. */
    bool raw_output;   /* What it writes to descriptors 1 and 2 is output that iopub does not repeat. */
    /* Optional code that sets or removes one environment variable, for a call's `env`. {name} and {value} are replaced
     * by their bytes in hex, so no user text enters code. The snippets for one call are joined by newlines. */
    char *set_env_code;
    char *unset_env_code;
    char *set_stdin_code; /* Optional. Makes {value}, in hex, all that is left to read on stdin. */
    /* Optional. Code that writes the variables to the named pipe {path}, and reads them from it: see
     * docs/reference/saving.md. */
    char *save_code, *load_code;
    char *init_code;            /* Optional. Runs silently after each start, before any cell. */
    char *after_interrupt_code; /* Optional. Runs silently after a cell that was sent an interrupt. */
};

/* `out` is overwritten. */
void kernel_spec_copy(struct kernel_spec *out, const struct kernel_spec *spec);
/* Leaves it zeroed. */
void kernel_spec_free(struct kernel_spec *self);
