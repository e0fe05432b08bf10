/* transcript.h: kernel messages and expected values written as JSON, with ' in place of ". */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "jmsg/message.h"
#include "tests/unit/jmsg/seeded.h"

#include <string.h>

static inline json_t *quoted_json(const char *text)
{
    auto_free char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    json_t *value = json_loads(copy, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    assert_non_null(value);
    return value;
}

/* `line` is a type, a space and the content. */
static inline struct jmsg *message_from_line(const char *line)
{
    auto_free char *type = xmemdup(line, strcspn(line, " "));
    return jmsg_new(type, "test", NULL, quoted_json(line + strlen(type)));
}

static inline void expect_json(const json_t *actual, const char *expected_text)
{
    json_auto_t *expected = quoted_json(expected_text);
    if (!json_equal(actual, expected))
        fail_msg("got %s, not %s", json_dumps(actual, JSON_ENCODE_ANY), expected_text);
}
