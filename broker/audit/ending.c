#include "broker/audit/ending.h"

#include "base/json.h"
#include "base/utf8.h"

#include <string.h>

/* Code chooses its error's name, and must not be able to store its output there. */
#define MAX_NAME_BYTES 80

const char *const ending_outcomes[] = { "ok",      "error",  "timed_out", "out_of_memory", "killed", "cut_short",
                                        "refused", "failed", NULL };

static bool exited_well(const json_t *stage)
{
    const json_t *exit_code = json_object_get(stage, "exit_code");
    return !exit_code || (json_is_integer(exit_code) && json_integer_value(exit_code) == 0);
}

static const json_t *failed_compile(const json_t *reply)
{
    const json_t *compile = json_object_get(reply, "compile");
    return json_is_object(compile) && !exited_well(compile) ? compile : NULL;
}

const char *ending_outcome(const json_t *reply)
{
    if (json_get_bool(reply, "timed_out"))
        return "timed_out";
    const json_t *error = json_object_get(reply, "error");
    const char *source = json_get_text(error, "source"), *name = json_get_text(error, "name");
    if (source && strcmp(source, "broker") == 0)
        return name && strcmp(name, "OutOfMemory") == 0 ? "out_of_memory" : "killed";
    const json_t *signal = json_object_get(reply, "signal");
    if (json_is_string(signal) || json_integer_value(signal) != 0)
        return "killed";
    return exited_well(reply) && !failed_compile(reply) && !json_is_object(error) ? "ok" : "error";
}

static void set_name(json_t *facts, const char *member, const char *name)
{
    if (!name)
        return;
    size_t size = strlen(name);
    json_object_set_new(facts, member,
                        json_bytes(name, size > MAX_NAME_BYTES ? utf8_floor(name, size, MAX_NAME_BYTES) : size));
}

static void count_verdicts(json_t *facts, const json_t *cases)
{
    json_auto_t *counts = json_object();
    for (size_t i = 0; i < json_array_size(cases); i++) {
        const char *verdict = json_get_text(json_array_get(cases, i), "verdict");
        if (verdict)
            json_object_set_new(counts, verdict, json_integer(json_get_integer(counts, verdict, 0) + 1));
    }
    if (json_object_size(counts) > 0)
        json_object_set(facts, "verdicts", counts);
}

void ending_describe(json_t *facts, const json_t *reply)
{
    const json_t *stage = failed_compile(reply) ? failed_compile(reply) : reply;
    json_object_set_new(facts, "outcome", json_string(ending_outcome(reply)));
    set_name(facts, "stage", stage == reply ? NULL : "compile");
    set_name(facts, "error_name", json_get_text(json_object_get(reply, "error"), "name"));
    if (json_is_integer(json_object_get(stage, "exit_code")))
        json_object_set(facts, "exit_code", json_object_get(stage, "exit_code"));
    set_name(facts, "signal", json_get_text(stage, "signal"));
    set_name(facts, "limit", json_get_text(stage, "limit"));
    count_verdicts(facts, json_object_get(reply, "cases"));
}
