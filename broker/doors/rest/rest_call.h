/* rest_call.h: one REST request for one operation. */
#pragma once

#include "broker/calls/operation.h"
#include "broker/http/request.h"

#define NDJSON_TYPE "application/x-ndjson"
/* In a Prefer header: the code is to wait for a slow reader of its stream. */
#define LOSSLESS_PREFERENCE "lossless"

struct broker;

/* Takes the request over. Its path must fit the operation's route. */
void rest_call_begin(struct broker *broker, struct http_request *request, const struct operation *operation);
