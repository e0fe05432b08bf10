/* kernel_host.h: what all the kernels of one broker share: the ZeroMQ context, the settings, and the templates that
 * Python kernels are forked from. Loop thread only. */
#pragma once

#include "base/schema.h"
#include "kernel_mgr/output/collector.h"
#include "sandbox/wire/spec.h"

#include <uv.h>

struct kernel_host;
struct kernel_spec;
struct spawner;
struct templates;

/* What each kernel and context borrows. */
struct kernel_shared {
    uv_loop_t *loop;
    void *zmq;
    struct templates *templates; /* NULL if every kernel starts cold. */
    struct collector_limits output_limits;
    size_t history_bytes;
    uint64_t start_timeout_ms, fork_timeout_ms;
};

/* The config section "kernel". With `template: false`, every kernel starts cold. */
extern const struct field kernel_settings[];

/* `settings` is the checked section, and is copied. Starts ZeroMQ's threads, so make the spawner first. */
struct kernel_host *kernel_host_new(uv_loop_t *loop, struct spawner *spawner, const json_t *settings,
                                    struct error *err);
/* Destroy every context first, and the spawner afterwards. Let the loop run out after it. */
void kernel_host_destroy(struct kernel_host **self);

/* Starts the template that a `spec` kernel in a `jail_spec` sandbox is forked from, if there is none. The first such
 * kernel does this too, and starts cold rather than wait. `done` (may be NULL) runs once, never inside this call, when
 * the template is ready or is known not to come; it does not run after kernel_host_destroy. */
void kernel_host_warm(struct kernel_host *self, const struct kernel_spec *spec, const struct jail_spec *jail_spec,
                      void (*done)(void *arg), void *arg);

const struct kernel_shared *kernel_host_shared(const struct kernel_host *self);
/* Whether our own kernel is tried for `spec`. */
bool kernel_host_runs_ours(const struct kernel_host *self, const struct kernel_spec *spec);
/* The first of the ports for one more kernel that speaks TCP. */
uint16_t kernel_host_next_ports(struct kernel_host *self);
/* Warns, once for each interpreter, that a kernel had to fall back to the stock ipykernel. */
void kernel_host_warn_unfit(struct kernel_host *self, const char *python, const char *reason);

void kernel_host_count_death(struct kernel_host *self, const char *cause);
/* A new {cause: count} of the kernels that ended unasked: out_of_memory, timeout, signal, exit, protocol and so on. */
json_t *kernel_host_deaths(const struct kernel_host *self);

/* Our Python package. Every sandbox that runs a Python kernel needs this mount, and its interpreter's. Borrowed. */
struct jail_mount kernel_host_package_mount(const struct kernel_host *self);
