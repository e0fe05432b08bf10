#include "sandbox/files/ignore.h"

#include "base/memory.h"
#include "base/string_list.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "sandbox/files/resolve.h"
#include "sandbox/files/walk.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>

#define MAX_FILE_BYTES (64 << 10)
/* In pairs of bytes that a match might compare: about a second's work at the worst. */
#define BUDGET 1000000000
#define COST_OF_A_TRY 32
#define COST_OF_A_BYTE_READ 256
#define MAX_LEVELS (2 * FILES_MAX_DEPTH)

struct rule {
    struct strings parts; /* The pattern, cut at its slashes. */
    bool is_anchored, is_negated, needs_folder;
};

/* A folder on the way to the last path that was asked about. The first is the root. */
struct level {
    char *name, *path;
    bool is_hidden, starts_repository, is_in_repository;
    struct rule *rules;
    size_t rule_count;
};

struct ignorer {
    const struct file_root *root;
    struct level levels[MAX_LEVELS];
    size_t level_count;
    int64_t budget;
};

static void split(const char *path, struct strings *parts)
{
    auto_free char *copy = xstrdup(path);
    char *rest = NULL;
    for (char *part = strtok_r(copy, "/", &rest); part; part = strtok_r(NULL, "/", &rest))
        strings_add(parts, part);
}

static void add_rule(struct level *level, char *line)
{
    size_t size = strlen(line);
    size -= size > 0 && line[size - 1] == '\r';
    while (size > 0 && line[size - 1] == ' ' && (size == 1 || line[size - 2] != '\\'))
        size--;
    if (size == 0 || *line == '#')
        return;
    struct rule rule = { .is_negated = *line == '!', .needs_folder = line[size - 1] == '/' };
    line[size - rule.needs_folder] = '\0';
    rule.is_anchored = strchr(line, '/');
    split(line + rule.is_negated, &rule.parts);
    if (rule.parts.count == 0)
        return;
    level->rules = xrealloc(level->rules, (level->rule_count + 1) * sizeof *level->rules);
    level->rules[level->rule_count++] = rule;
}

static int open_in(const struct ignorer *self, const struct level *level, const char *name)
{
    struct error ignored;
    auto_free char *path = path_below(level->path, name);
    return resolve_path(self->root, path, REACH_READABLE, O_PATH | O_NOFOLLOW, &ignored);
}

static void read_rules(struct ignorer *self, struct level *level, const char *name)
{
    auto_fd int path_fd = open_in(self, level, name);
    struct stat status;
    if (path_fd < 0 || fstat(path_fd, &status) < 0 || !S_ISREG(status.st_mode))
        return;
    auto_fd int fd = reopen_for_reading(path_fd);
    auto_buffer struct buffer text = { 0 };
    struct error ignored;
    int result = fd < 0 ? -1 : fd_read_all(fd, MAX_FILE_BYTES, &text, &ignored);
    self->budget -= (int64_t)text.size * COST_OF_A_BYTE_READ;
    char *rest = result < 0 || !text.data ? NULL : text.data + utf8_bom_size(text.data, text.size);
    for (char *line; (line = strsep(&rest, "\n"));)
        add_rule(level, line);
}

static bool part_matches(struct ignorer *self, const char *part, const char *name)
{
    self->budget -= COST_OF_A_TRY + (int64_t)(strlen(part) * strlen(name));
    return self->budget > 0 && fnmatch(part, name, 0) == 0;
}

/* "**" takes any number of names, and at least one if it comes last. Only the latest ever needs to take more. */
static bool parts_match(struct ignorer *self, const struct strings *parts, char *const *names, size_t count)
{
    size_t part = 0, name = 0, resume_part = 0, resume_name = 0;
    while (name < count) {
        if (part < parts->count && strcmp(parts->items[part], "**") == 0) {
            self->budget -= COST_OF_A_TRY;
            if (++part == parts->count)
                return true;
            resume_part = part;
            resume_name = name;
        } else if (part < parts->count && part_matches(self, parts->items[part], names[name])) {
            part++, name++;
        } else if (resume_part > 0) {
            part = resume_part;
            name = ++resume_name;
        } else {
            return false;
        }
    }
    return part == parts->count;
}

/* Of the entry that the first `count` names lead to, whose folders have their levels. The last rule that fits wins. */
static bool judge(struct ignorer *self, char *const *names, size_t count, bool is_folder)
{
    if (self->levels[count - 1].is_hidden || strcmp(names[count - 1], ".git") == 0)
        return true;
    for (size_t at = count; at-- > 0 && self->levels[at].is_in_repository;) {
        const struct level *level = &self->levels[at];
        for (size_t i = level->rule_count; i-- > 0 && self->budget > 0;) {
            const struct rule *rule = &level->rules[i];
            size_t first = rule->is_anchored ? at : count - 1;
            self->budget--;
            if ((is_folder || !rule->needs_folder) && parts_match(self, &rule->parts, names + first, count - first))
                return !rule->is_negated;
        }
        if (level->starts_repository)
            break;
    }
    return false;
}

static void enter_level(struct ignorer *self, char *const *names)
{
    size_t count = self->level_count++;
    const struct level *parent = &self->levels[count - 1];
    struct level *level = &self->levels[count];
    *level = (struct level){ .name = xstrdup(names[count - 1]),
                             .path = path_below(parent->path, names[count - 1]),
                             .is_hidden = judge(self, names, count, true) };
    if (level->is_hidden || self->budget <= 0)
        return;
    auto_fd int git_fd = open_in(self, level, ".git");
    level->starts_repository = git_fd >= 0;
    level->is_in_repository = level->starts_repository || parent->is_in_repository;
    if (level->starts_repository)
        read_rules(self, level, ".git/info/exclude");
    if (level->is_in_repository)
        read_rules(self, level, ".gitignore");
}

static void keep_levels(struct ignorer *self, size_t count)
{
    while (self->level_count > count) {
        struct level *level = &self->levels[--self->level_count];
        for (size_t i = 0; i < level->rule_count; i++)
            strings_free(&level->rules[i].parts);
        free(level->rules);
        free(level->name);
        free(level->path);
    }
}

bool ignorer_hides(struct ignorer *self, const char *path, bool is_folder)
{
    auto_free char *absolute = path_below(*path == '/' ? "" : FILES_WORKSPACE, path);
    auto_strings struct strings parts = { 0 }, names = { 0 };
    split(absolute, &parts);
    for (size_t i = 0; i < parts.count; i++)
        if (strcmp(parts.items[i], ".") != 0)
            strings_add(&names, parts.items[i]);
    if (names.count == 0 || names.count > MAX_LEVELS || strings_contain(&names, ".."))
        return false;
    size_t shared = 1;
    while (shared < self->level_count && shared < names.count &&
           strcmp(self->levels[shared].name, names.items[shared - 1]) == 0)
        shared++;
    keep_levels(self, shared);
    while (self->level_count < names.count)
        enter_level(self, names.items);
    return judge(self, names.items, names.count, is_folder);
}

struct ignorer *ignorer_new(const struct file_root *root)
{
    struct ignorer *self = xnew(struct ignorer);
    *self =
        (struct ignorer){ .root = root, .levels = { { .path = xstrdup("/") } }, .level_count = 1, .budget = BUDGET };
    return self;
}

void ignorer_destroy(struct ignorer **address)
{
    auto_free struct ignorer *self = take_ptr(address);
    if (self)
        keep_levels(self, 0);
}
