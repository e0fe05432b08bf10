/* rest_call.h: one REST request for one operation. */
#pragma once

#define NDJSON_TYPE "application/x-ndjson"
/* In a Prefer header: the code is to wait for a slow reader of its stream. */
#define LOSSLESS_PREFERENCE "lossless"

struct visit;

/* For a visit whose route is an operation's. */
void rest_call_begin(struct visit *visit);
