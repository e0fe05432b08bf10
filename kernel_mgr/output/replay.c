#include "kernel_mgr/output/replay.h"

#include "base/json.h"
#include "base/memory.h"

#include <string.h>

#define MAX_STDIN_BYTES ((size_t)256 << 10)

struct step {
    struct list link;
    uint64_t number, follows;
    struct replay_step ran;
    char stdin_text[];
};

void replay_init(struct replay *self)
{
    *self = (struct replay){ .place = REPLAY_START };
    list_init(&self->steps);
}

static void append(struct replay *self, uint64_t number, uint64_t follows, const struct replay_step *ran)
{
    bool fits = ran->stdin_size <= MAX_STDIN_BYTES - self->stdin_bytes;
    size_t size = fits ? ran->stdin_size : 0;
    struct step *step = xcalloc(1, sizeof *step + size);
    step->number = number;
    step->follows = follows;
    step->ran = *ran;
    step->ran.had_more |= !fits;
    step->ran.stdin_size = size;
    step->ran.stdin_text = size > 0 ? memcpy(step->stdin_text, ran->stdin_text, size) : NULL;
    self->stdin_bytes += size;
    list_append(&self->steps, &step->link);
}

void replay_copy(struct replay *self, const struct replay *source)
{
    list_each (step, &source->steps, struct step, link)
        append(self, step->number, step->follows, &step->ran);
    self->place = source->place;
}

void replay_free(struct replay *self)
{
    replay_forget_through(self, UINT64_MAX);
}

void replay_add(struct replay *self, uint64_t number, const struct replay_step *step)
{
    append(self, number, self->place, step);
    self->place = number;
}

void replay_forget_through(struct replay *self, uint64_t number)
{
    list_each (step, &self->steps, struct step, link) {
        if (step->number > number)
            return;
        self->stdin_bytes -= step->ran.stdin_size;
        list_remove(&step->link);
        free(step);
    }
}

static void set_tag(json_t *cell, const char *tag)
{
    json_t *metadata = json_object_get(cell, "metadata");
    if (tag)
        json_object_set_new(metadata, "tags", json_pack("[s]", tag));
    else
        json_object_del(metadata, "tags");
}

/* Other tools would wait for ever in a cell that was stopped, so they are told to skip it. */
static void tag_needed(json_t *cell, const struct replay_step *ran)
{
    json_t *ours = json_object_get(json_object_get(cell, "metadata"), "cellblock");
    if (ran->code_is_cut)
        return;
    if (ran->stopped_after_s > 0)
        json_object_set_new(ours, "stopped_after_s", json_real(ran->stopped_after_s));
    else
        set_tag(cell, ran->failed ? "raises-exception" : NULL);
    if (ran->stdin_text)
        json_object_set_new(ours, "stdin", json_bytes(ran->stdin_text, ran->stdin_size));
    if (ran->had_more)
        json_object_set_new(ours, "had_more_input", json_true());
}

bool replay_tag(const struct replay *self, json_t *cells, uint64_t first_number)
{
    for (size_t i = 0; i < json_array_size(cells); i++) {
        if (json_object_get(json_array_get(cells, i), "outputs"))
            set_tag(json_array_get(cells, i), "skip-execution");
    }
    uint64_t wanted = self->place;
    bool is_whole = true;
    for (struct list *link = self->steps.previous; link != &self->steps; link = link->previous) {
        const struct step *step = container_of(link, struct step, link);
        if (step->number != wanted)
            continue;
        tag_needed(json_array_get(cells, step->number - first_number), &step->ran);
        is_whole &= !step->ran.code_is_cut;
        wanted = step->follows;
    }
    return is_whole && wanted == REPLAY_START;
}

json_t *replay_store(const struct replay *self)
{
    json_t *steps = json_array();
    list_each (step, &self->steps, struct step, link) {
        const struct replay_step *ran = &step->ran;
        json_array_append_new(steps, json_pack("[I I o f b b b]", (json_int_t)step->number, (json_int_t)step->follows,
                                               json_bytes(step->stdin_text, ran->stdin_size), ran->stopped_after_s,
                                               ran->failed, ran->had_more, ran->code_is_cut));
    }
    return json_pack("{sI so}", "place", (json_int_t)self->place, "steps", steps);
}

bool replay_load(struct replay *self, json_t *stored)
{
    self->place = (uint64_t)json_get_integer(stored, "place", REPLAY_START);
    json_t *steps = json_object_get(stored, "steps");
    for (size_t i = 0; i < json_array_size(steps); i++) {
        json_int_t number = 0, follows = 0;
        int failed = 0, had_more = 0, code_is_cut = 0;
        struct replay_step ran = { 0 };
        if (json_unpack(json_array_get(steps, i), "[I I s% F b b b]", &number, &follows, &ran.stdin_text,
                        &ran.stdin_size, &ran.stopped_after_s, &failed, &had_more, &code_is_cut) < 0)
            return false;
        ran.failed = failed;
        ran.had_more = had_more;
        ran.code_is_cut = code_is_cut;
        append(self, (uint64_t)number, (uint64_t)follows, &ran);
    }
    return json_is_array(steps);
}
