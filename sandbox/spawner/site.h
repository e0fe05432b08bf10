/* site.h: what the spawner sets up once, and what it hands to the warden of each jail or template. */
#pragma once

#include "sandbox/spawner/stage.h"
#include "sandbox/wire/parcel.h"
#include "sandbox/wire/plans.h"

struct site {
    struct spawner_plan plan;
    struct host host;
    char run_folder[PATH_MAX]; /* Holds the stage, our own files and the temporary workspaces. */
    struct stage stage;
    /* It owns every jail's namespaces, so that a template needs no power over the host to enter them. In it, slot
     * N has the id SANDBOX_UID + N. It is -1 for an ordinary user, whose spawner is inside it already. */
    int outer_namespace;
};

struct order {
    const struct site *site;
    struct build_plan plan;
    struct parcel parcel;
    int control; /* For pid 1 or the template. Failures to build go here too. */
    int warden;
    int output;   /* A template's stdout and stderr. */
    int etc, dev; /* Detached copies of the stage. */
};

static inline struct cgroup order_cgroup(const struct order *order)
{
    static const struct cgroup_tree none;
    return (struct cgroup){ order->plan.is_template ? &none : &order->site->host.cgroups, order->plan.serial };
}
