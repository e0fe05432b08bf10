#include "broker/cli/run/run_input.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/cli/copy/upload.h"
#include "broker/cli/print.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define MAX_STDIN_BYTES ((size_t)6 << 20)
#define SILENT_PIPE_MS 100
#define LONG_SILENCE_MS 5000

static int refuse_path(const char *path, struct error *err)
{
    return error_set(err, ERR_INVALID, "%s: %s", path, strerror(errno));
}

int input_read_file(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    auto_fd int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return refuse_path(path, err);
    if (fd_read_all(fd, limit, out, err) == 0)
        return 0;
    if (err->kind == ERR_TOO_LARGE)
        return error_set(err, ERR_TOO_LARGE, "%s is larger than the limit of %zu bytes", is_stdin ? "stdin" : path,
                         limit);
    errno = err->system_errno;
    return refuse_path(path, err);
}

static bool stdin_is_ready(int wait_ms)
{
    return poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, wait_ms) > 0;
}

/* As in `producer | cellblock run`. */
static bool stdin_is_output_of_a_process(void)
{
    struct stat ours, theirs;
    glob_t outputs = { 0 };
    bool found = false;
    if (fstat(STDIN_FILENO, &ours) == 0 && S_ISFIFO(ours.st_mode) &&
        glob("/proc/[0-9]*/fd/1", GLOB_NOSORT, NULL, &outputs) == 0)
        for (size_t i = 0; i < outputs.gl_pathc && !found; i++)
            found =
                stat(outputs.gl_pathv[i], &theirs) == 0 && theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
    globfree(&outputs);
    return found;
}

/* Standard input has to be read before the run. But a parent often hands down a pipe that it never writes or closes,
 * so a silent one is waited for only in a pipeline, or if the code looks as if it wants it. */
bool input_stdin_is_meant(const char *code)
{
    static const char *const words[] = { "stdin", "input(", "fileinput", "open(0", "read(0", "Sync(0" };
    if (isatty(STDIN_FILENO))
        return false;
    if (stdin_is_ready(SILENT_PIPE_MS))
        return true;
    bool expected = stdin_is_output_of_a_process();
    for (size_t i = 0; i < COUNT_OF(words); i++)
        expected |= strstr(code, words[i]) != NULL;
    if (expected && !stdin_is_ready(LONG_SILENCE_MS))
        print_note("waiting for stdin to end before the run; add </dev/null if there is no input");
    /* A producer may have ended while it was being looked for. */
    return expected || stdin_is_ready(0);
}

bool input_stdin_has_bytes(void)
{
    int count = 0;
    return !isatty(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &count) == 0 && count > 0;
}

int input_read_stdin(json_t **text, struct error *err)
{
    *text = NULL;
    auto_buffer struct buffer piped = { 0 };
    if (input_read_file("-", MAX_STDIN_BYTES, &piped, err) < 0)
        return error_wrap(err, "pass large data as a file, with --input");
    auto_buffer struct buffer plain = { 0 };
    utf8_from_saved_file(&plain, buffer_text(&piped), piped.size);
    if (utf8_valid_prefix(buffer_text(&plain), plain.size) < plain.size)
        return error_set(err, ERR_INVALID, "stdin is not UTF-8 text; pass it as a file, with --input");
    if (plain.size > 0)
        *text = json_bytes(plain.data, plain.size);
    return 0;
}

static char *name_inside(const char *path)
{
    auto_free char *copy = xstrdup(path);
    auto_buffer struct buffer name = { 0 };
    bool outside = *path == '/';
    char *rest = NULL;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (strcmp(part, ".") == 0)
            continue;
        outside |= strcmp(part, "..") == 0;
        if (outside)
            buffer_free(&name);
        if (strcmp(part, "..") != 0)
            buffer_printf(&name, "%s%s", name.size ? "/" : "", part);
    }
    return buffer_take(&name);
}

int input_upload(struct client *client, const char *sandbox_id, const char *path, struct error *err)
{
    auto_free char *name = name_inside(path);
    return upload_path(client, sandbox_id, path, name, err);
}
