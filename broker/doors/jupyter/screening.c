#include "broker/doors/jupyter/screening.h"

#include "base/clock.h"
#include "base/crypto.h"
#include "base/json.h"

#include <string.h>

#define MAX_HEADER_VALUE_BYTES 256

/* Completion and inspection are checked because kernels evaluate parts of their text. */
static const struct {
    const char *type;
    enum jmsg_channel channel;
    enum handling handling;
} rules[] = {
    { "execute_request", JMSG_SHELL, HANDLE_CELL },
    { "complete_request", JMSG_SHELL, HANDLE_CHECKED },
    { "inspect_request", JMSG_SHELL, HANDLE_CHECKED },
    { "comm_open", JMSG_SHELL, HANDLE_CHECKED },
    { "comm_msg", JMSG_SHELL, HANDLE_CHECKED },
    { "comm_close", JMSG_SHELL, HANDLE_CHECKED },
    { "comm_info_request", JMSG_SHELL, HANDLE_PASS },
    { "history_request", JMSG_SHELL, HANDLE_PASS },
    { "is_complete_request", JMSG_SHELL, HANDLE_PASS },
    { "kernel_info_request", JMSG_SHELL, HANDLE_KERNEL_INFO },
    { "shutdown_request", JMSG_SHELL, HANDLE_SHUTDOWN },
    { "kernel_info_request", JMSG_CONTROL, HANDLE_KERNEL_INFO },
    { "debug_request", JMSG_CONTROL, HANDLE_CHECKED },
    { "interrupt_request", JMSG_CONTROL, HANDLE_INTERRUPT },
    { "shutdown_request", JMSG_CONTROL, HANDLE_SHUTDOWN },
    { "input_reply", JMSG_STDIN, HANDLE_CHECKED },
};

/* The debugger's commands that take no expression. */
static const char *const plain_commands[] = {
    "configurationDone", "continue",  "debugInfo", "disconnect", "dumpCell",   "initialize", "inspectVariables",
    "modules",           "next",      "scopes",    "source",     "stackTrace", "stepIn",     "stepOut",
    "threads",           "variables",
};

static bool has_only_line_breakpoints(const json_t *arguments)
{
    const json_t *breakpoints = json_object_get(arguments, "breakpoints");
    for (size_t i = 0; i < json_array_size(breakpoints); i++) {
        const json_t *breakpoint = json_array_get(breakpoints, i);
        if (json_object_size(breakpoint) != 1 || !json_is_integer(json_object_get(breakpoint, "line")))
            return false;
    }
    return json_is_array(breakpoints);
}

static bool is_plain_debugging(const json_t *content)
{
    const char *command = json_get_text(content, "command");
    if (!command)
        return false;
    for (size_t i = 0; i < COUNT_OF(plain_commands); i++)
        if (strcmp(command, plain_commands[i]) == 0)
            return true;
    return strcmp(command, "setBreakpoints") == 0 && has_only_line_breakpoints(json_object_get(content, "arguments"));
}

enum handling screening_handling(enum jmsg_channel channel, const struct jmsg *message)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].channel == channel && jmsg_is(message, rules[i].type))
            return jmsg_is(message, "debug_request") && is_plain_debugging(message->content) ? HANDLE_PASS
                                                                                             : rules[i].handling;
    return HANDLE_UNSUPPORTED;
}

/* Leaves `subshell_id` behind: a subshell would run code beside the queue. */
static json_t *plain_header(const json_t *header, struct error *err)
{
    static const char *const keys[] = { "msg_id", "msg_type", "session", "username" };
    char date[TIMESTAMP_SIZE];
    clock_format(date, clock_unix_us());
    json_auto_t *plain = json_pack("{ss ss}", "date", date, "version", JMSG_PROTOCOL_VERSION);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *value = json_get_text(header, keys[i]);
        if (value && strlen(value) > MAX_HEADER_VALUE_BYTES) {
            error_set(err, ERR_INVALID, "the header's %s is longer than %d bytes", keys[i], MAX_HEADER_VALUE_BYTES);
            return NULL;
        }
        json_object_set_new(plain, keys[i], json_text(value ? value : ""));
    }
    if (*json_get_text(plain, "msg_id"))
        return take_ptr(&plain);
    error_set(err, ERR_INVALID, "the header has no msg_id");
    return NULL;
}

static bool flag_or(const json_t *content, const char *key, bool fallback)
{
    return json_is_boolean(json_object_get(content, key)) ? json_get_bool(content, key) : fallback;
}

/* The door itself aborts the cells that wait behind a failure, since the kernel would abort other callers' too. */
static json_t *whole_execute_content(const json_t *content, struct error *err)
{
    json_t *code = json_object_get(content, "code");
    json_t *expressions = json_object_get(content, "user_expressions");
    if (!json_is_string(code)) {
        error_set(err, ERR_INVALID, "an execute_request's code must be a string");
        return NULL;
    }
    bool silent = flag_or(content, "silent", false);
    return json_pack("{sO sb sb so sb sb}", "code", code, "silent", silent, "store_history",
                     flag_or(content, "store_history", !silent), "user_expressions",
                     json_is_object(expressions) ? json_incref(expressions) : json_object(), "allow_stdin",
                     flag_or(content, "allow_stdin", false), "stop_on_error", false);
}

struct jmsg *screening_clean(const struct jmsg *message, struct error *err)
{
    json_auto_t *header = plain_header(message->header, err);
    json_auto_t *content = jmsg_is(message, "execute_request") ? whole_execute_content(message->content, err)
                                                               : json_incref(message->content);
    if (!header || !content)
        return NULL;
    struct jmsg *clean = jmsg_from_parts(header, NULL, message->metadata, content);
    jmsg_set(clean, JMSG_METADATA, "cellblock", NULL);
    /* A kernel ignores a message whose signature it has seen before, and the queue would wait for its reply. */
    char nonce[UUID_TEXT_SIZE];
    random_uuid(nonce);
    jmsg_set(clean, JMSG_METADATA, "cellblock_nonce", json_string(nonce));
    for (size_t i = 0; i < message->buffer_count; i++)
        jmsg_add_buffer(clean, message->buffers[i].data, message->buffers[i].size);
    return clean;
}

json_t *screening_code(const struct jmsg *message)
{
    auto_buffer struct buffer text = { 0 };
    if (jmsg_is(message, "execute_request")) {
        const json_t *code = json_object_get(message->content, "code");
        const json_t *expressions = json_object_get(message->content, "user_expressions");
        buffer_append(&text, json_string_value(code), json_string_length(code));
        if (json_object_size(expressions) > 0) {
            buffer_append_text(&text, "\n# user_expressions ");
            json_append(&text, expressions, 0);
        }
    } else {
        buffer_printf(&text, "%s ", message->type);
        json_append(&text, message->content, 0);
    }
    return json_bytes(buffer_text(&text), text.size);
}
