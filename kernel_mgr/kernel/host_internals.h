/* host_internals.h: the kernel host as the rest of kernel_mgr sees it. */
#pragma once

#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/output/collector.h"
#include "kernel_mgr/templates/templates.h"

struct kernel_host {
    uv_loop_t *loop;
    void *zmq;
    char *package_path;
    struct templates *templates;
    struct strings unfit_pythons;
    json_t *deaths;
    unsigned tcp_kernels; /* How many have been started, which spreads their ports. */

    bool stock, use_templates;
    struct strings preload;
    struct collector_limits output_limits;
    size_t history_bytes;
    uint64_t start_timeout_ms, fork_timeout_ms;
};

/* Whether our own kernel is tried for `spec`. */
bool kernel_host_runs_ours(const struct kernel_host *self, const struct kernel_spec *spec);
void kernel_host_count_death(struct kernel_host *self, const char *cause);
/* Warns, once for each interpreter, that a kernel had to fall back to the stock ipykernel. */
void kernel_host_warn_unfit(struct kernel_host *self, const char *python, const char *reason);
