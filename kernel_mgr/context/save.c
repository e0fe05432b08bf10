#include "kernel_mgr/context/save.h"

#include "base/memory.h"
#include "kernel_mgr/context/carrier.h"
#include "kernel_mgr/context/save_intake.h"
#include "kernel_mgr/context/save_record.h"
#include "kernel_mgr/context/silent_call.h"
#include "kernel_mgr/kernel/kernel_host.h"

#include <sys/socket.h>

/* A save may be this many times the sandbox's memory: what it mapped from earlier ones need not be in memory. */
#define MEMORY_FACTOR 4
#define MAX_EXECUTION_COUNT INT32_MAX

struct save {
    struct save_request request;
    struct save_intake *intake;
    struct process *carrier;
    int64_t execution_count, last_activity_us;
    uint64_t history_place;
    bool has_begun;
    json_t *unsavable; /* The losses of a kernel that has no way to save. */
};

/* Our kernel reads the request outside the queue, so a cell that has been sent since may have overtaken it. */
static bool was_overtaken(const struct save *self)
{
    struct turn_queue_status status = turn_queue_status(self->request.queue);
    bool is_outside_queue = self->request.with_variables && !self->request.turn && !self->carrier;
    return is_outside_queue && !self->has_begun &&
           (status.running || status.last_activity_us != self->last_activity_us);
}

static void give_way(const struct save *self)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "cancelled", "the save gave way to other work");
    self->request.done(self->request.arg, NULL, NULL, &err);
}

static void on_begun(void *arg)
{
    struct save *self = arg;
    if (was_overtaken(self))
        give_way(self);
    else
        self->has_begun = true;
}

/* A save that died with its kernel has not failed on its own account. */
static bool lost_its_kernel(const struct save *self)
{
    return self->request.with_variables && !self->request.turn &&
           !kernel_is_ready(turn_queue_status(self->request.queue).kernel);
}

static void on_ended(void *arg, json_t *stored, const struct error *err)
{
    const struct save *self = arg;
    if (err && (was_overtaken(self) || lost_its_kernel(self))) {
        give_way(self);
        return;
    }
    json_auto_t *save = NULL;
    if (stored && self->request.with_variables)
        save = json_pack("{sI sI sO sO}", "execution_count", (json_int_t)self->execution_count, "history_place",
                         (json_int_t)self->history_place, "blobs", json_object_get(stored, "blobs"), "lost",
                         self->unsavable ? self->unsavable : json_object_get(stored, "lost"));
    self->request.done(self->request.arg, json_object_get(stored, "history"), save, err);
}

static int ask_through_carrier(struct save *self, int far_end, struct error *err)
{
    const struct turn_queue_config *config = turn_queue_config(self->request.queue);
    auto_free char *code = NULL;
    self->carrier = carrier_start(config->jail, config->recipe, CARRY_FROM_KERNEL, far_end, &code, err);
    if (!self->carrier)
        return -1;
    if (!self->request.turn) {
        silent_run_first(self->request.queue, code);
        return 0;
    }
    auto_jmsg struct jmsg *request = silent_request(code);
    return turn_send(self->request.turn, request, err);
}

/* Sets `*near_end` to the socket that the variables will come from, unless the kernel cannot save them. */
static int ask_kernel(struct save *self, int *near_end, struct error *err)
{
    const struct recipe *recipe = turn_queue_config(self->request.queue)->recipe;
    struct kernel *kernel = turn_queue_status(self->request.queue).kernel;
    if (!kernel_is_ours(kernel) && !recipe->spec.save_code) {
        auto_free char *reason = xasprintf("the variables of a %s%s kernel cannot be saved",
                                           recipe->spec.python ? "stock " : "", recipe->spec.language);
        self->unsavable = losses_of_everything(reason);
        return 0;
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "make a socket for the save");
    auto_fd int far_end = ends[1];
    *near_end = ends[0];
    if (!kernel_is_ours(kernel))
        return ask_through_carrier(self, far_end, err);
    json_auto_t *line =
        json_pack("{ss sb so}", "op", "save", "automatic", !self->request.turn, "env", recipe_env(recipe));
    return kernel_tell(kernel, line, far_end, err);
}

struct save *save_start(const struct save_request *request, struct error *err)
{
    static const struct save_intake_events events = { .begun = on_begun, .ended = on_ended };
    const struct turn_queue_config *config = turn_queue_config(request->queue);
    int64_t count = request->journal->execution_count; /* It is the kernel's word. */
    struct save *self = xnew(struct save);
    *self = (struct save){ .request = *request,
                           .execution_count = count < 0 || count > MAX_EXECUTION_COUNT ? 0 : count,
                           .history_place = history_place(request->journal->history),
                           .last_activity_us = turn_queue_status(request->queue).last_activity_us };
    auto_fd int fd = -1;
    if (!request->with_variables || ask_kernel(self, &fd, err) == 0) {
        struct save_intake_config intake = {
            .loop = kernel_host_shared(config->host)->loop,
            .store = request->store,
            .store_arg = request->store_arg,
            .fd = take_fd(&fd),
            .history = request->journal->history,
            .max_bytes = ((uint64_t)config->recipe->jail.limits.memory_mb << 20) * MEMORY_FACTOR,
            .events = &events,
            .arg = self,
        };
        self->intake = save_intake_new(&intake, err);
    }
    if (!self->intake)
        save_destroy(&self);
    return self;
}

void save_destroy(struct save **self)
{
    struct save *save = take_ptr(self);
    if (!save)
        return;
    save_intake_destroy(&save->intake);
    carrier_stop(&save->carrier);
    json_decref(save->unsavable);
    free(save);
}
