#include "kernel_mgr/context/round_trip.h"

#include "base/crypto.h"
#include "base/json.h"

#include <string.h>

#define FIRST_FENCE_MS 250U
#define MAX_FENCE_DOUBLINGS 5U

static void arm_fence(struct round_trip *self)
{
    unsigned doublings = self->fences < MAX_FENCE_DOUBLINGS ? self->fences : MAX_FENCE_DOUBLINGS;
    timer_start(self->fence_timer, FIRST_FENCE_MS << doublings);
}

/* A fence's own idle status can be lost as well, so fences repeat, and an answer to any of them counts. */
static void send_fence(void *arg)
{
    struct round_trip *self = arg;
    if (self->fences == 0)
        random_hex(self->fence_tag, sizeof self->fence_tag);
    auto_jmsg struct jmsg *fence = jmsg_new("kernel_info_request", HOUSEKEEPING_SESSION, NULL, NULL);
    jmsg_set(fence, JMSG_HEADER, "msg_id", json_textf("%s-%u", self->fence_tag, self->fences++));
    struct error err;
    if (kernel_send(self->kernel, JMSG_SHELL, fence, &err) == 0)
        arm_fence(self);
}

void round_trip_init(struct round_trip *self, uv_loop_t *loop)
{
    *self = (struct round_trip){ .fence_timer = timer_new(loop, send_fence, self) };
}

void round_trip_clear(struct round_trip *self)
{
    jmsg_unref(&self->request);
    jmsg_unref(&self->reply);
    timer_stop(self->fence_timer);
    *self = (struct round_trip){ .fence_timer = self->fence_timer };
}

void round_trip_free(struct round_trip *self)
{
    round_trip_clear(self);
    timer_destroy(&self->fence_timer);
}

static bool expects_reply(const struct jmsg *request)
{
    const char *suffix = strrchr(request->type, '_');
    return suffix && strcmp(suffix, "_request") == 0;
}

int round_trip_begin(struct round_trip *self, struct kernel *kernel, struct jmsg *request, bool may_be_ignored,
                     struct error *err)
{
    round_trip_clear(self);
    if (kernel_send(kernel, JMSG_SHELL, request, err) < 0)
        return -1;
    self->kernel = kernel;
    self->request = jmsg_ref(request);
    self->shell_done = !expects_reply(request);
    if (may_be_ignored)
        arm_fence(self);
    return 0;
}

bool round_trip_owns(const struct round_trip *self, const struct jmsg *message)
{
    return self->request && strcmp(message->parent_id, self->request->id) == 0;
}

static bool answers_fence(const struct round_trip *self, const struct jmsg *message)
{
    return self->fences > 0 && strncmp(message->parent_id, self->fence_tag, sizeof self->fence_tag - 1) == 0;
}

bool round_trip_hear(struct round_trip *self, enum jmsg_channel channel, struct jmsg *message)
{
    bool own = round_trip_owns(self, message);
    if ((!own && !answers_fence(self, message)) || (self->shell_done && self->iopub_done))
        return false;
    if (channel == JMSG_SHELL && !self->shell_done) {
        self->shell_done = true;
        self->reply = own ? jmsg_ref(message) : NULL;
    } else if (channel == JMSG_IOPUB && !self->iopub_done && jmsg_is_status(message, "idle")) {
        self->iopub_done = true;
        self->lost_idle = !own && self->begun;
    } else {
        if (own && !self->begun && !self->reply && !self->iopub_done)
            timer_stop(self->fence_timer);
        self->begun |= own;
        return false;
    }
    bool complete = self->shell_done && self->iopub_done;
    if (complete)
        timer_stop(self->fence_timer);
    else
        arm_fence(self);
    return complete;
}
