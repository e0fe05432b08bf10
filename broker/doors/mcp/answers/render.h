/* render.h: an operation's reply, put into words for a model. Pure. */
#pragma once

#include "base/error.h"
#include "broker/doors/mcp/answers/answer.h"

/* `reply` may be NULL. */
void render_reply(struct answer *answer, const char *operation, const json_t *reply);
void render_refusal(struct answer *answer, const struct error *err);
