/* Each line is a message's type, a space and its content. Whatever a kernel sends, the reply and the notebook are JSON
 * of a bounded size. */
#include "base/json.h"
#include "base/memory.h"
#include "jmsg/repair.h"
#include "kernel_mgr/output/history.h"

#include <assert.h>
#include <string.h>

#define LIMIT 2048

static void check_bounded(json_t *value)
{
    json_auto_t *owned = value;
    auto_free char *text = json_dumps(owned, 0);
    assert(text && strlen(text) < 32 * LIMIT);
}

static void add_line(struct collector *collector, struct history *history, char *line)
{
    char *content = strchr(line, ' ');
    if (!content) {
        history_begin(history, "code", strlen("code"), "api");
        return;
    }
    *content++ = '\0';
    struct error err;
    auto_buffer struct buffer text = { 0 };
    json_auto_t *header = json_pack("{so}", "msg_type", json_text(line));
    json_auto_t *object = jmsg_parse_object(&text, content, strlen(content), JMSG_MAX_VALUES, &err);
    auto_jmsg struct jmsg *message = jmsg_from_parts(header, NULL, object, object);
    collector_add(collector, message);
    history_add(history, message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct collector *collector = collector_new(&(struct collector_limits){ LIMIT / 16, LIMIT }, NULL);
    struct history *history = history_new(LIMIT);
    auto_free char *lines = xmemdup(data, size);
    for (char *rest = lines; rest;)
        add_line(collector, history, strsep(&rest, "\n"));
    struct run_outcome outcome = collector_outcome(collector);
    check_bounded(notices_put(&outcome.notices, run_outcome_json(&outcome)));
    run_outcome_free(&outcome);
    check_bounded(history_notebook(history, NULL));
    collector_destroy(&collector);
    history_destroy(&history);
    return 0;
}
