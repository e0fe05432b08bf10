#include "broker/sandboxes/left_behind.h"

#include "base/json.h"
#include "broker/sandboxes/tasks.h"
#include "kernel_mgr/context/copies.h"

#include <string.h>

#define MAX_NAMED 10

static json_t *list_checkpoints(const struct sandbox *sandbox)
{
    json_t *ids = json_array();
    struct context *context = NULL;
    for (size_t i = 0; (context = sandbox_context_at(sandbox, i, NULL)); i++) {
        json_auto_t *checkpoints = context_list_checkpoints(context);
        for (size_t j = 0; j < json_array_size(checkpoints); j++)
            json_array_append(ids, json_object_get(json_array_get(checkpoints, j), "checkpoint_id"));
    }
    return ids;
}

static json_t *name_files(const json_t *lost_files)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(lost_files); i++) {
        const json_t *lost = json_array_get(lost_files, i);
        json_array_append_new(names,
                              json_textf("%.200s (%s)", json_get_text(lost, "name"), json_get_text(lost, "reason")));
    }
    return names;
}

json_t *left_behind_list(const struct sandbox *sandbox)
{
    json_t *tasks = json_array();
    list_each (task, &sandbox->tasks, struct task, link)
        json_array_append_new(tasks, json_string(task->id));
    return json_pack("{so so sb}", "tasks", tasks, "checkpoints", list_checkpoints(sandbox), "programs",
                     sandbox->has_run_programs);
}

static void tell(struct notices *out, const char *what, const json_t *names)
{
    size_t count = json_array_size(names);
    auto_buffer struct buffer text = { 0 };
    for (size_t i = 0; i < count && i < MAX_NAMED; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        buffer_printf(&text, "%s%s", i ? ", " : "", name ? name : "?");
    }
    if (count > MAX_NAMED)
        buffer_printf(&text, " and %zu more", count - MAX_NAMED);
    if (count > 0)
        notices_add(out, NOTICE_LEFT_BEHIND, "The sandbox came back from disk without these %s: %s.", what, text.data);
}

static bool has_task(const struct sandbox *sandbox, const char *id)
{
    list_each (task, &sandbox->tasks, struct task, link) {
        if (strcmp(task->id, id) == 0)
            return true;
    }
    return false;
}

void left_behind_tell(const struct sandbox *sandbox, const json_t *list, struct notices *out)
{
    const json_t *tasks = json_object_get(list, "tasks");
    json_auto_t *forgotten = json_array();
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const char *id = json_string_value(json_array_get(tasks, i));
        if (id && !has_task(sandbox, id))
            json_array_append_new(forgotten, json_string(id));
    }
    tell(out, "tasks and their output", forgotten);
    tell(out, "checkpoints", json_object_get(list, "checkpoints"));
    if (json_get_bool(list, "programs"))
        notices_add(out, NOTICE_LEFT_BEHIND,
                    "The sandbox came back from disk, so any program that a command left running has ended.");
}

void left_behind_tell_files(const json_t *lost_files, struct notices *out)
{
    json_auto_t *names = name_files(lost_files);
    tell(out, "files", names);
}
