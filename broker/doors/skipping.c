#include "broker/doors/skipping.h"

#include "base/json.h"

#include <string.h>

bool skipping_applies(struct skipping *self, size_t unsent_bytes)
{
    self->active = unsent_bytes > (self->active ? self->resume_bytes : self->start_bytes);
    return self->active;
}

bool skipping_takes(struct skipping *self, size_t unsent_bytes, const json_t *event)
{
    const char *type = json_get_text(event, "type");
    json_int_t *tally = strcmp(type, "stdout") == 0   ? &self->stdout_bytes
                        : strcmp(type, "stderr") == 0 ? &self->stderr_bytes
                        : strcmp(type, "result") == 0 ? &self->results
                                                      : NULL;
    if (!tally || !skipping_applies(self, unsent_bytes))
        return false;
    *tally += tally == &self->results ? 1 : (json_int_t)json_string_length(json_object_get(event, "text"));
    return true;
}

json_t *skipping_report(struct skipping *self)
{
    if (self->stdout_bytes + self->stderr_bytes + self->results == 0)
        return NULL;
    json_t *report = json_pack("{ss sI sI sI}", "type", "skipped", "stdout_bytes", self->stdout_bytes, "stderr_bytes",
                               self->stderr_bytes, "results", self->results);
    *self = (struct skipping){ .start_bytes = self->start_bytes, .resume_bytes = self->resume_bytes };
    return report;
}
