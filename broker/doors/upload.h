/* upload.h: a request's body written into a sandbox as it arrives: raw, or the parts named "file" of a form. */
#pragma once

#include "broker/doors/visit.h"

struct upload_style {
    /* The new arguments of write_file, or NULL once it has refused the visit. `filename` is valid UTF-8, or NULL if
     * the body is raw or the part has none. */
    json_t *(*place)(struct visit *visit, const char *filename, size_t earlier_files);
    /* `written` holds write_file's replies, of which there is at least one. */
    void (*answer)(struct visit *visit, const json_t *written);
};

/* Takes over the visit's `state`. */
void upload_begin(struct visit *visit, const struct upload_style *style);
