#include "broker/cli/run/case_files.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/whole_file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

#define INPUT ".in"

enum { MAX_FILE_BYTES = 256 << 20 };

/* A program that reads lines would otherwise fail on cases that were saved on Windows. */
static json_t *read_lines(const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (file_read_text(path, MAX_FILE_BYTES, &text, err) < 0)
        return NULL;
    if (utf8_valid_prefix(buffer_text(&text), text.size) < text.size) {
        error_set(err, ERR_INVALID, "%s is not UTF-8 text", path);
        return NULL;
    }
    size_t kept = 0;
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '\r' || text.data[i + 1] != '\n')
            text.data[kept++] = text.data[i];
    return json_bytes(buffer_text(&text), kept);
}

static int add_case(json_t *cases, const char *folder, const char *name, struct error *err)
{
    auto_free char *input_path = xasprintf("%s/%s" INPUT, folder, name);
    auto_free char *out_path = xasprintf("%s/%s.out", folder, name);
    auto_free char *ans_path = xasprintf("%s/%s.ans", folder, name);
    const char *answer_path = access(out_path, F_OK) == 0 ? out_path : ans_path;
    if (access(answer_path, F_OK) < 0)
        return error_set(err, ERR_INVALID, "%s has no answer: add %s.out or %s.ans", input_path, name, name);
    json_auto_t *input = read_lines(input_path, err);
    json_auto_t *answer = input ? read_lines(answer_path, err) : NULL;
    return answer ? json_array_append_new(cases, json_pack("{sO sO}", "stdin", input, "expected_stdout", answer)) : -1;
}

static int is_input(const struct dirent *entry)
{
    return fnmatch("*" INPUT, entry->d_name, FNM_PERIOD) == 0;
}

static int is_part_of_case(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && ending && strcmp(entry->d_name, "a.out") != 0 &&
           (strcasecmp(ending, INPUT) == 0 || strcasecmp(ending, ".out") == 0 || strcasecmp(ending, ".ans") == 0);
}

/* A case that was passed over would make a wrong solution look accepted. */
static int refuse_strays(const char *folder, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_part_of_case, versionsort), result = 0;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        auto_free char *input = xasprintf("%s/%.*s" INPUT, folder, (int)(strrchr(name, '.') - name), name);
        if (result == 0 && access(input, F_OK) < 0)
            result = error_set(err, ERR_INVALID, "%s/%s is in no case, because there is no %s", folder, name, input);
        free(entries[i]);
    }
    free(entries);
    return result;
}

json_t *case_files_read(const char *folder, struct strings *names, struct error *err)
{
    if (refuse_strays(folder, err) < 0)
        return NULL;
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_input, versionsort);
    if (count <= 0)
        error_set(err, ERR_INVALID, "%s: %s", folder, count < 0 ? strerror(errno) : "it has no file named NAME" INPUT);
    for (int i = 0; i < count; i++) {
        strings_addf(names, "%.*s", (int)(strlen(entries[i]->d_name) - strlen(INPUT)), entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    json_auto_t *cases = count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < names->count; i++) {
        if (add_case(cases, folder, names->items[i], err) < 0) {
            err->kind = ERR_INVALID;
            return NULL;
        }
    }
    return take_ptr(&cases);
}
