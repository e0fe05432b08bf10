#include "kernel_mgr/output/outcome.h"

#include <stdlib.h>

json_t *run_outcome_json(const struct run_outcome *self)
{
    /* clang-format off */
    return json_pack("{sO sO* sO sO sO? sO? sb sI sb sb sO? ss? sI}",
                     "results", self->results,
                     "display_updates", self->display_updates,
                     "stdout", self->stdout_text,
                     "stderr", self->stderr_text,
                     "error", self->error,
                     "execution_count", self->execution_count,
                     "truncated", self->truncated,
                     "generation", (json_int_t)self->generation,
                     "timed_out", self->timed_out,
                     "state_lost", self->state_lost,
                     "restored", self->restored,
                     "context_id", self->context_id,
                     "duration_ms", (json_int_t)self->duration_ms);
    /* clang-format on */
}

void run_outcome_free(struct run_outcome *self)
{
    json_decref(self->results);
    json_decref(self->display_updates);
    json_decref(self->stdout_text);
    json_decref(self->stderr_text);
    json_decref(self->error);
    json_decref(self->execution_count);
    json_decref(self->restored);
    notices_free(&self->notices);
    free(self->context_id);
    *self = (struct run_outcome){ 0 };
}
