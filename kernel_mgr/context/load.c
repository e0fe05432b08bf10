#include "kernel_mgr/context/load.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "kernel_mgr/context/carrier.h"
#include "kernel_mgr/context/save_reader.h"
#include "kernel_mgr/context/save_record.h"
#include "kernel_mgr/context/silent_call.h"
#include "kernel_mgr/kernel/kernel_host.h"
#include "kernel_mgr/transport/side_channel.h"

#include <string.h>

#define TIMEOUT_MS 600000
/* A kernel that has hung up is probably dying, and its end names the cause. */
#define LAST_WORDS_MS 3000
#define MAX_NOTES 8

struct load {
    struct turn turn;
    const struct load_events *events;
    void *arg;
    json_t *blobs, *lost;
    size_t blobs_sent;
    struct save_reader *reader;
    struct side_channel *channel; /* To our own kernel. */
    struct process *carrier;      /* To any other. */
};

static struct load *load_of(struct turn *turn)
{
    return container_of(turn, struct load, turn);
}

static void succeed(struct load *self, const json_t *given_notes)
{
    json_auto_t *loaded = json_pack("{sO s[]}", "lost", self->lost, "notes");
    for (size_t i = 0; i < json_array_size(given_notes) && i < MAX_NOTES; i++) {
        if (json_is_string(json_array_get(given_notes, i)))
            json_array_append(json_object_get(loaded, "notes"), json_array_get(given_notes, i));
    }
    self->events->ended(self->arg, loaded, NULL);
    turn_reply(&self->turn, NULL);
}

/* The kernel may hold a part of the save, so it goes. */
static void fail(struct load *self, const char *cause)
{
    struct error err;
    error_set_code(&err, ERR_CONFLICT, "save_unreadable", "%s", cause);
    turn_queue_discard_kernel(self->turn.queue, "a save could not be loaded");
    self->events->ended(self->arg, NULL, &err);
    turn_reply(&self->turn, NULL);
}

/* Otherwise its end is about to be reported. */
static bool kernel_lives(const struct load *self)
{
    return kernel_is_ready(turn_kernel(&self->turn));
}

static void on_line(void *arg, const json_t *line)
{
    struct load *self = arg;
    const char *event = json_get_text(line, "event"), *cause = json_get_text(line, "cause");
    bool all_sent = self->blobs_sent == json_array_size(self->blobs);
    if (!kernel_lives(self))
        return;
    if (!event)
        turn_set_deadline(&self->turn, clock_monotonic_ms() + LAST_WORDS_MS);
    else if (strcmp(event, "next") == 0 && !all_sent && !save_reader_is_busy(self->reader))
        save_reader_open(self->reader, json_array_get(self->blobs, self->blobs_sent), false);
    else if (strcmp(event, "lost") == 0)
        losses_add(self->lost, line);
    else if (strcmp(event, "done") == 0)
        succeed(self, json_object_get(line, "notes"));
    else
        fail(self, cause ? cause : "the kernel sent a line out of order");
}

static int send_through_carrier(struct load *self, int fd, struct error *err)
{
    const struct turn_queue_config *config = turn_queue_config(self->turn.queue);
    auto_free char *code = NULL;
    self->carrier = carrier_start(config->jail, config->recipe, CARRY_TO_KERNEL, fd, &code, err);
    auto_jmsg struct jmsg *request = silent_request(code);
    return self->carrier ? turn_send(&self->turn, request, err) : -1;
}

static void on_opened(void *arg, int fd, struct history *history, const struct error *failure)
{
    (void)history;
    struct load *self = arg;
    if (!kernel_lives(self))
        return;
    const json_t *blob = json_array_get(self->blobs, self->blobs_sent++);
    struct error err;
    if (failure)
        fail(self, failure->message);
    else if ((self->channel ? side_channel_send(self->channel, blob, &fd, 1, &err)
                            : send_through_carrier(self, fd, &err)) < 0)
        fail(self, err.message);
}

static void on_answered(struct turn *turn)
{
    const struct jmsg *reply = turn_trip(turn)->reply;
    const json_t *content = reply ? reply->content : NULL;
    const char *status = json_get_text(content, "status"), *cause = json_get_text(content, "evalue");
    if (status && strcmp(status, "ok") == 0)
        succeed(load_of(turn), NULL);
    else
        fail(load_of(turn), cause ? cause : "the kernel gave no reason");
}

static int ask_kernel(struct load *self, uv_loop_t *loop, struct error *err)
{
    const struct recipe *recipe = turn_queue_config(self->turn.queue)->recipe;
    if (!kernel_is_ours(turn_kernel(&self->turn))) {
        if (!recipe->spec.load_code)
            return error_set(err, ERR_CONFLICT, "this %s kernel cannot load a save", recipe->spec.language);
        save_reader_open(self->reader, json_array_get(self->blobs, 0), true);
        return 0;
    }
    auto_fd int far_end = -1;
    json_auto_t *line = json_pack("{ss sI so}", "op", "load", "blobs", (json_int_t)json_array_size(self->blobs), "env",
                                  recipe_env(recipe));
    self->channel = side_channel_new(loop, &far_end, on_line, self, err);
    return self->channel ? kernel_tell(turn_kernel(&self->turn), line, far_end, err) : -1;
}

static void begin(struct turn *turn)
{
    struct load *self = load_of(turn);
    const struct save_store *store = NULL;
    void *store_arg = NULL;
    const json_t *save = self->events->choose(self->arg, &store, &store_arg);
    if (!save) {
        turn_reply(turn, NULL);
        return;
    }
    self->blobs = json_incref(json_object_get(save, "blobs"));
    self->lost = json_array();
    turn_mark_code_sent(turn);
    turn_set_deadline(turn, clock_monotonic_ms() + TIMEOUT_MS);
    uv_loop_t *loop = kernel_host_shared(turn_queue_config(turn->queue)->host)->loop;
    struct error err;
    self->reader = save_reader_new(loop, store, store_arg, on_opened, self, &err);
    if (!self->reader || ask_kernel(self, loop, &err) < 0)
        fail(self, err.message);
}

static void on_overdue(struct turn *turn)
{
    if (kernel_lives(load_of(turn)))
        fail(load_of(turn), "the kernel stopped answering while it loaded the save");
}

static bool on_kernel_ended(struct turn *turn, const struct kernel_end *end)
{
    struct error err = end->cause;
    error_wrap(&err, "loading it ended the kernel");
    load_of(turn)->events->ended(load_of(turn)->arg, NULL, &err);
    turn_reply(turn, NULL);
    return true;
}

static void release(struct turn *turn)
{
    struct load *self = load_of(turn);
    save_reader_destroy(&self->reader);
    side_channel_destroy(&self->channel);
    carrier_stop(&self->carrier);
    json_decref(self->blobs);
    json_decref(self->lost);
}

void load_enqueue(struct turn_queue *queue, const struct load_events *events, void *arg)
{
    static const struct turn_type type = { .begin = begin,
                                           .overdue = on_overdue,
                                           .answered = on_answered,
                                           .kernel_ended = on_kernel_ended,
                                           .release = release };
    struct load *self = xnew(struct load);
    *self = (struct load){ .turn.type = &type, .events = events, .arg = arg };
    turn_enqueue(queue, &self->turn, 0);
    turn_follow_setup(&self->turn);
}
