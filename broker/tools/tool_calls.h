/* tool_calls.h: the calls of call_tool that wait for a run's client to answer. Loop thread only. */
#pragma once

#include "broker/calls/handler.h"

/* Emits a `tool_call` event, and ends `call` with the answer, at its tool_timeout_s, or when it is cancelled. */
void tool_calls_ask(struct call *call, const char *call_id);
/* Steals `answer`: {result} or {error}. 404 if no such call of this sandbox waits. */
MUST_USE int tool_calls_answer(const struct sandbox *sandbox, const char *call_id, json_t *answer, struct error *err);
/* A new array of {call_id, name, arguments}, oldest first. */
json_t *tool_calls_of_run(const struct sandbox *sandbox, const char *run_id);
