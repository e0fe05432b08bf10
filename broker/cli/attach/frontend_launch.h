/* frontend_launch.h: starts a Jupyter frontend on a live context. The key reaches it through its environment only. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"
#include "broker/cli/client/client.h"

struct launch {
    struct client *client;
    const char *sandbox_id, *context_id, *language;
    const struct strings *arguments; /* Passed on to the frontend. */
};

/* These return the frontend's exit code, or -1. If it is not installed, the error says how to get it. */
MUST_USE int launch_console(const struct launch *launch, struct error *err);
/* Writes the context's history to a new notebook in the current folder, and opens that. */
MUST_USE int launch_lab(const struct launch *launch, struct error *err);
