#include "broker/cli/run/local_files.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/utf8.h"
#include "base/whole_file.h"

#include <string.h>

enum { MAX_INPUT_BYTES = 6 << 20 };

int local_input_read(const char *path, struct buffer *out, struct error *err)
{
    bool is_stdin = strcmp(path, "-") == 0;
    if ((is_stdin ? fd_read_all(STDIN_FILENO, MAX_INPUT_BYTES, out, err)
                  : file_read(path, MAX_INPUT_BYTES, out, err)) == 0)
        return 0;
    err->kind = ERR_INVALID;
    return -1;
}

/* A path beneath the program's folder, or else beneath the current one, keeps its shape; any other only its name. */
static const char *name_inside(const char *path, const char *program)
{
    const char *slash = strrchr(program, '/');
    size_t folder_size = slash ? (size_t)(slash - program) + 1 : 0;
    const char *name = strncmp(path, program, folder_size) == 0 ? path + folder_size : path;
    return name[0] == '/' || strstr(name, "../") ? strrchr(name, '/') + 1 : name;
}

static int add_file(json_t *files, const char *path, const char *program, struct error *err)
{
    auto_buffer struct buffer saved = { 0 };
    auto_buffer struct buffer converted = { 0 };
    auto_buffer struct buffer encoded = { 0 };
    if (local_input_read(path, &saved, err) < 0)
        return -1;
    const struct buffer *content = &saved;
    if (path == program) {
        utf8_from_saved_file(&converted, buffer_text(&saved), saved.size);
        content = &converted;
    }
    bool is_text = utf8_valid_prefix(buffer_text(content), content->size) == content->size;
    if (!is_text) {
        base64_encode(&encoded, content->data, content->size);
        content = &encoded;
    }
    json_t *name = strcmp(path, "-") == 0 ? NULL : json_text(name_inside(path, program));
    json_array_append_new(files, json_pack("{s:o*,s:o,s:s}", "name", name, "content",
                                           json_bytes(buffer_text(content), content->size), "encoding",
                                           is_text ? "utf8" : "base64"));
    return 0;
}

json_t *local_files_read(const char *program, const struct strings *others, struct error *err)
{
    json_auto_t *files = json_array();
    if (program && add_file(files, program, program, err) < 0)
        return NULL;
    for (size_t i = 0; i < others->count; i++)
        if (add_file(files, others->items[i], program ? program : "", err) < 0)
            return NULL;
    return take_ptr(&files);
}
