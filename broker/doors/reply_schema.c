#include "broker/doors/reply_schema.h"

#include "base/memory.h"

#include <string.h>

/* Each shape lists "name:type" pairs. A type that ends in "?" may be null. */
#define COMMAND_SHAPE                                                                                                  \
    "exit_code:integer? stdout:string stderr:string timed_out:boolean truncated:boolean duration_ms:number "           \
    "run_id:string "
#define SANDBOX_SHAPE "sandbox_id:string state:string limits:object enforced:object metadata:object"
#define TASK_SHAPE                                                                                                     \
    "task_id:string state:string stdout:string stderr:string stdout_offset:integer stderr_offset:integer "             \
    "truncated:boolean result:object?"

static const struct {
    const char *operation, *shape;
} shapes[] = {
    { "run_code", "results:array stdout:string stderr:string error:object? execution_count:integer? sandbox_id:string "
                  "context_id:string run_id:string generation:integer duration_ms:number timed_out:boolean "
                  "truncated:boolean state_lost:boolean files:array notices:array task_id:string" },
    { "exec_command", COMMAND_SHAPE "task_id:string" },
    { "run_job", COMMAND_SHAPE "compile:object? cpu_ms:number? memory_mb:number?" },
    { "get_task", TASK_SHAPE },
    { "create_sandbox", SANDBOX_SHAPE },
    { "get_sandbox", SANDBOX_SHAPE },
    { "update_sandbox", SANDBOX_SHAPE },
    { "list_sandboxes", "sandboxes:array next_cursor:string?" },
    { "list_languages", "languages:array" },
    { "list_variables", "variables:array" },
    { "fork_context", "context_id:string notices:array" },
    { "checkpoint", "checkpoint_id:string notices:array" },
    { "create_key", "key_id:string key:string" },
    { "get_receipt", "record:string signature:string" },
};

static json_t *describe_shape(const char *shape)
{
    json_t *properties = json_object();
    auto_free char *copy = xstrdup(shape);
    char *rest = NULL;
    for (char *name = strtok_r(copy, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *type = name + strcspn(name, ":");
        *type++ = '\0';
        size_t size = strcspn(type, "?");
        json_t *types = type[size] ? json_pack("[s%s]", type, size, "null") : json_string(type);
        json_object_set_new(properties, name, json_pack("{so}", "type", types));
    }
    return json_pack("{ss so}", "type", "object", "properties", properties);
}

json_t *reply_schema(const struct operation *operation)
{
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (strcmp(shapes[i].operation, operation->name) == 0)
            return describe_shape(shapes[i].shape);
    return json_pack("{ss}", "type", "object");
}

json_t *refusal_schema(void)
{
    return json_pack("{ss s[s] s{so}}", "type", "object", "required", "error", "properties", "error",
                     describe_shape("code:string message:string"));
}
