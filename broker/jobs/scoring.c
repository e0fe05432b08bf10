#include "broker/jobs/scoring.h"

#include "base/json.h"
#include "base/utf8.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

struct text {
    const char *data;
    size_t size;
};

static struct text trimmed(struct text text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

static struct text take_line(struct text *rest)
{
    const char *end = memchr(rest->data, '\n', rest->size);
    struct text line = { rest->data, end ? (size_t)(end - rest->data) + 1 : rest->size };
    *rest = (struct text){ rest->data + line.size, rest->size - line.size };
    return trimmed(line);
}

bool outputs_match(const char *a, size_t a_size, const char *b, size_t b_size)
{
    struct text first = trimmed((struct text){ a, a_size }), second = trimmed((struct text){ b, b_size });
    while (first.size > 0 && second.size > 0) {
        struct text line = take_line(&first), other = take_line(&second);
        if (line.size != other.size || memcmp(line.data, other.data, line.size) != 0)
            return false;
    }
    return first.size == second.size;
}

/* An answer that was saved on Windows may begin with a byte order mark, which the program need not print. */
static bool is_expected(const json_t *output, const json_t *expected)
{
    const char *got = json_string_value(output), *wanted = json_string_value(expected);
    size_t got_size = json_string_length(output), wanted_size = json_string_length(expected);
    size_t mark = utf8_bom_size(got, got_size) ? 0 : utf8_bom_size(wanted, wanted_size);
    return outputs_match(got, got_size, wanted + mark, wanted_size - mark);
}

const char *verdict_for(const json_t *run, const struct stage_limits *limits, const json_t *expected)
{
    const char *limit = json_get_text(run, "limit");
    /* A program can end by itself between two looks at its CPU time. */
    if (json_get_bool(run, "timed_out") ||
        (limits->cpu_ms && (uint64_t)json_get_integer(run, "cpu_ms", 0) > limits->cpu_ms))
        return "time_limit";
    if (limit)
        return strcmp(limit, "memory") == 0 ? "memory_limit" : "output_limit";
    if (json_get_integer(run, "exit_code", -1) != 0)
        return "runtime_error";
    return !expected || is_expected(json_object_get(run, "stdout"), expected) ? "accepted" : "wrong_answer";
}

bool case_is_accepted(const json_t *judged)
{
    return strcmp(json_get_text(judged, "verdict"), "accepted") == 0;
}

json_t *score_of(json_t *cases)
{
    json_t *deciding = NULL, *judged = NULL;
    json_int_t passed = 0, duration_ms = 0, cpu_ms = 0;
    double memory_mb = 0;
    size_t i = 0;
    json_array_foreach (cases, i, judged) {
        if (!deciding || case_is_accepted(deciding))
            deciding = judged;
        passed += case_is_accepted(judged);
        duration_ms += json_get_integer(judged, "duration_ms", 0);
        cpu_ms += json_get_integer(judged, "cpu_ms", 0);
        memory_mb = fmax(memory_mb, json_get_number(judged, "memory_mb", 0));
    }
    json_t *reply = json_copy(deciding);
    json_object_del(reply, "files");
    json_object_del(reply, "files_left_out");
    json_object_update_new(reply, json_pack("{sI sI sf sI sO}", "duration_ms", duration_ms, "cpu_ms", cpu_ms,
                                            "memory_mb", memory_mb, "passed", passed, "cases", cases));
    return reply;
}
