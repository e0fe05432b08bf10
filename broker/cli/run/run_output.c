#include "broker/cli/run/run_output.h"

#include "base/json.h"
#include "broker/cli/commands/flags.h"
#include "broker/cli/print.h"
#include "broker/cli/signals.h"

#include <inttypes.h>
#include <poll.h>
#include <string.h>

/* The size of a colour, line-erasing or line-up sequence at `text`, or 0. Progress bars need these. */
static size_t harmless_sequence_size(const char *text)
{
    if (text[0] != '\x1b' || text[1] != '[')
        return 0;
    size_t size = 2 + strspn(text + 2, "0123456789;");
    return text[size] && strchr("mKA", text[size]) ? size + 1 : 0;
}

/* `text` is valid UTF-8, with a NUL after it. */
static void append_tamed(struct buffer *out, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        unsigned char byte = (unsigned char)text[at];
        size_t sequence = harmless_sequence_size(text + at);
        bool is_c1 = byte == 0xC2 && (unsigned char)text[at + 1] < 0xA0;
        bool is_plain = byte >= ' ' ? !is_c1 : byte && strchr("\n\r\t\b", byte);
        size_t step = sequence ? sequence : is_c1 ? 2 : 1;
        if (sequence || is_plain)
            buffer_append(out, text + at, step);
        at += step;
    }
}

/* A reader that has stalled must not keep a signal from ending the command: what is left is then dropped. */
static bool write_all(int fd, const char *data, size_t size)
{
    struct pollfd waits[] = { { .fd = fd, .events = POLLOUT }, { .fd = signals_catch(), .events = POLLIN } };
    while (size > 0) {
        if (poll(waits, COUNT_OF(waits), -1) <= 0)
            continue;
        if (!waits[0].revents)
            break;
        ssize_t written = write(fd, data, size);
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            return false;
        data += written > 0 ? written : 0;
        size -= written > 0 ? (size_t)written : 0;
    }
    return true;
}

static bool show(int fd, const json_t *text)
{
    if (!isatty(fd))
        return write_all(fd, json_string_value(text), json_string_length(text));
    auto_buffer struct buffer tamed = { 0 };
    append_tamed(&tamed, json_string_value(text), json_string_length(text));
    return write_all(fd, tamed.data, tamed.size);
}

static bool show_line(int fd, const json_t *text)
{
    size_t size = json_string_length(text);
    return size == 0 || (show(fd, text) && (json_string_value(text)[size - 1] == '\n' || write_all(fd, "\n", 1)));
}

bool output_show_event(const json_t *event)
{
    const char *type = json_get_text(event, "type");
    const json_t *result = json_object_get(event, "result");
    if (strcmp(type, "stdout") == 0)
        return show(STDOUT_FILENO, json_object_get(event, "text"));
    if (strcmp(type, "result") == 0 && !json_get_text(result, "png") && !json_get_text(result, "jpeg"))
        return show_line(STDOUT_FILENO,
                         json_object_get(result, json_get_text(result, "markdown") ? "markdown" : "text"));
    if (strcmp(type, "stderr") == 0)
        show(STDERR_FILENO, json_object_get(event, "text"));
    if (strcmp(type, "skipped") == 0)
        print_note("the output came faster than it was read: %" PRId64 " bytes and %" PRId64 " results are missing",
                   json_get_integer(event, "stdout_bytes", 0) + json_get_integer(event, "stderr_bytes", 0),
                   json_get_integer(event, "results", 0));
    return true;
}

static void show_error(const json_t *error)
{
    const char *name = json_get_text(error, "name"), *value = json_get_text(error, "value");
    const char *source = json_get_text(error, "source");
    const json_t *traceback = json_object_get(error, "traceback");
    if (!name || !value)
        return;
    /* As under python itself: an exit status is not announced, and an exit message has no traceback. */
    if (strcmp(name, "SystemExit") == 0) {
        if (value[strspn(value, "-0123456789")])
            show_line(STDERR_FILENO, json_object_get(error, "value"));
        return;
    }
    show_line(STDERR_FILENO, traceback);
    if (json_string_length(traceback) == 0 || (source && strcmp(source, "broker") == 0))
        print_note("%s: %s", name, value);
}

void output_show_ending(const json_t *reply)
{
    show_error(json_object_get(reply, "error"));
    size_t index;
    json_t *notice;
    json_array_foreach (json_object_get(reply, "notices"), index, notice)
        if (json_is_string(notice))
            print_note("%s", json_string_value(notice));
    if (json_get_bool(reply, "timed_out"))
        print_note("timed out; --timeout SECONDS allows longer");
    else if (json_get_text(reply, "signal"))
        print_note("killed by %s", json_get_text(reply, "signal"));
}

int output_exit_code(const json_t *reply)
{
    if (json_get_bool(reply, "timed_out"))
        return EXIT_TIMED_OUT;
    const json_t *exit_code = json_object_get(reply, "exit_code");
    bool failed = exit_code ? !json_is_integer(exit_code) || json_integer_value(exit_code) != 0
                            : json_is_object(json_object_get(reply, "error"));
    return failed ? EXIT_CODE_FAILED : EXIT_SUCCESS;
}
