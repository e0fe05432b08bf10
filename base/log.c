#include "base/log.h"

#include "base/clock.h"
#include "base/json.h"

#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_VALUE_BYTES 800

static enum log_level threshold = LOG_LEVEL_WARNING;
static atomic_ulong dropped_lines;

void log_set_level(enum log_level level)
{
    threshold = level;
}

static void append_pair(struct buffer *line, const char *key, const char *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
    size_t size = strnlen(value, MAX_VALUE_BYTES);
    buffer_printf(line, " %s=", key);
    if (size > 0 && strspn(value, plain) >= size) {
        buffer_append(line, value, size);
        return;
    }
    json_auto_t *text = json_bytes(value, size);
    json_append(line, text, JSON_ENSURE_ASCII);
}

/* A reader that has stopped must not stop the event loop: such lines are counted and dropped. A pipe that polls as
 * writable takes PIPE_BUF bytes whole. */
static void write_line(struct buffer *line)
{
    unsigned long dropped = atomic_exchange(&dropped_lines, 0);
    if (line->size > PIPE_BUF - 64)
        buffer_resize(line, PIPE_BUF - 64);
    if (dropped)
        buffer_printf(line, " dropped_lines=%lu", dropped);
    buffer_append_text(line, "\n");
    struct pollfd output = { .fd = STDERR_FILENO, .events = POLLOUT };
    if (poll(&output, 1, 0) != 1 || write(STDERR_FILENO, line->data, line->size) < 0)
        atomic_fetch_add(&dropped_lines, dropped + 1);
}

void log_event(enum log_level level, const char *event, ...)
{
    static const char *const level_names[] = { "debug", "info", "warning", "error" };
    if (level < threshold)
        return;
    char now[TIMESTAMP_SIZE];
    clock_format(now, clock_unix_us());
    auto_buffer struct buffer line = { 0 };
    buffer_printf(&line, "time=%s level=%s", now, level_names[level]);
    append_pair(&line, "event", event);
    va_list args;
    va_start(args, event);
    for (const char *key = NULL; (key = va_arg(args, const char *));) {
        const char *value = va_arg(args, const char *);
        if (value)
            append_pair(&line, key, value);
    }
    va_end(args);
    write_line(&line);
}
