#include "broker/languages/interpreter.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "broker/languages/shown_paths.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define DISTRIBUTION_PYTHON "/usr/bin/python3"
#define ANSWER_MARK "cellblock-interpreter"

enum { ANSWER_TIMEOUT_MS = 20000, MAX_ANSWER_BYTES = 256 << 10 };
enum fact {
    FACT_EXECUTABLE,
    FACT_PREFIX,
    FACT_BASE_PREFIX,
    FACT_IPYKERNEL,
    FACT_VERSION,
    FACT_PACKAGES,
    FACT_SOURCES,
    FACT_COUNT
};

/* Only the interpreter knows where a shim or a venv leads. The mark sets the answer apart from a wrapper's chatter.
 * An editable install leaves its sources on sys.path or, with setuptools, in a finder's MAPPING. */
static const char question[] =
    "import os, sys\n"
    "found = [p for p in sys.path if os.path.isdir(os.path.join(p, 'ipykernel'))]\n"
    "facts = ['" ANSWER_MARK "', sys.executable, sys.prefix, sys.base_prefix, found[0] if found else '']\n"
    "folders = [p for p in sys.path if os.path.isdir(p) and os.access(p, os.R_OK)]\n"
    "records = [n for p in folders for n in os.listdir(p) if n.endswith(('.dist-info', '.egg-info'))]\n"
    "names = {n.rsplit('.', 1)[0].split('-')[0].lower().replace('_', '-') for n in records}\n"
    "finders = [m for name, m in list(sys.modules.items()) if name.startswith('__editable__')]\n"
    "mapped = [p + end for m in finders for p in getattr(m, 'MAPPING', {}).values() for end in ('', '.py')]\n"
    "facts += ['%d.%d.%d' % sys.version_info[:3], '\\n'.join(names), '\\n'.join(folders + mapped), '']\n"
    "os.write(1, b'\\0'.join(map(os.fsencode, facts)))\n";

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* Takes the next absolute folder from `*folders`, and gives the path of `name` in it. NULL at the end. */
static char *next_candidate(const char **folders, const char *name)
{
    while (*folders && **folders) {
        const char *folder = *folders;
        size_t size = strcspn(folder, ":");
        *folders += size + (folder[size] == ':');
        if (folder[0] == '/')
            return xasprintf("%.*s/%s", (int)size, folder, name);
    }
    return NULL;
}

char *find_program(const char *name, const char *folders)
{
    if (name[0] == '/')
        return is_program(name) ? xstrdup(name) : NULL;
    char *path;
    while ((path = next_candidate(&folders, name)) && !is_program(path))
        free(path);
    return path;
}

/* Returns false if the writer was too slow or too talkative. */
static bool read_to_end(int fd, struct buffer *out)
{
    uint64_t deadline_ms = clock_monotonic_ms() + ANSWER_TIMEOUT_MS;
    for (uint64_t now_ms; out->size < MAX_ANSWER_BYTES && (now_ms = clock_monotonic_ms()) < deadline_ms;) {
        if (poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, (int)(deadline_ms - now_ms)) <= 0)
            continue;
        char chunk[4096];
        ssize_t size = read(fd, chunk, sizeof chunk);
        if (size <= 0)
            return size == 0;
        buffer_append(out, chunk, (size_t)size);
    }
    return false;
}

static int ask(const char *program, struct buffer *answer, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    auto_fd int reader = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    /* -I leaves out PYTHONPATH and the user's site folder, which a sandbox does not see either. */
    char *const argv[] = { (char *)program, "-I", "-c", (char *)question, NULL };
    pid_t pid;
    int failure = posix_spawn(&pid, program, &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (failure)
        return error_set(err, ERR_INVALID, "cannot run %s: %s", program, strerror(failure));
    bool whole = read_to_end(reader, answer);
    kill(pid, SIGKILL);
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {
    }
    return whole ? 0 : error_set(err, ERR_INVALID, "%s did not answer as Python does", program);
}

/* The facts point into `answer`. */
static bool split_answer(const struct buffer *answer, const char *facts[FACT_COUNT])
{
    const char *text = buffer_text(answer);
    const char *at = memmem(text, answer->size, ANSWER_MARK, sizeof ANSWER_MARK);
    for (size_t i = 0; at && i < FACT_COUNT; i++) {
        at += strlen(at) + 1;
        if (at >= text + answer->size || (i < FACT_IPYKERNEL && *at != '/'))
            return false;
        facts[i] = at;
    }
    return at != NULL;
}

/* Under root a sandbox is some other user, so it reads a prefix as "others" do. */
static int check_readable(const struct strings *shown, struct error *err)
{
    for (size_t i = 0; geteuid() == 0 && i < shown->count; i++) {
        struct stat status;
        if (stat(shown->items[i], &status) == 0 && !(status.st_mode & S_IROTH))
            return error_set(err, ERR_INVALID,
                             "sandboxes run as other users, who cannot read %s: run chmod -R o+rX on it",
                             shown->items[i]);
    }
    return 0;
}

static void split_lines(const char *text, struct strings *out)
{
    auto_free char *copy = xstrdup(text);
    char *rest = NULL;
    for (char *line = strtok_r(copy, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        strings_add(out, line);
}

static json_t *activation(const char *prefix, const char *base_prefix)
{
    auto_free char *conda_mark = xasprintf("%s/conda-meta", prefix);
    if (strcmp(prefix, base_prefix) != 0)
        return json_pack("{so}", "VIRTUAL_ENV", json_text(prefix));
    return access(conda_mark, F_OK) == 0 ? json_pack("{so}", "CONDA_PREFIX", json_text(prefix)) : json_object();
}

static int describe(const char *const facts[FACT_COUNT], struct interpreter *out, struct error *err)
{
    *out = (struct interpreter){ .prefix = xstrdup(facts[FACT_PREFIX]),
                                 .version = xstrdup(facts[FACT_VERSION]),
                                 .env = activation(facts[FACT_PREFIX], facts[FACT_BASE_PREFIX]) };
    split_lines(facts[FACT_PACKAGES], &out->packages);
    /* A venv is recognised by the name that it is started under; any other link is of no use inside. */
    if (!path_is_within(facts[FACT_EXECUTABLE], out->prefix))
        out->path = realpath(facts[FACT_EXECUTABLE], NULL);
    if (!out->path)
        out->path = xstrdup(facts[FACT_EXECUTABLE]);
    show_prefix(&out->shown, facts[FACT_BASE_PREFIX]);
    show_prefix(&out->shown, out->prefix);
    show_program(&out->shown, out->path);
    int result = check_readable(&out->shown, err);
    if (result == 0 && !path_is_shown(&out->shown, facts[FACT_IPYKERNEL]))
        result = error_set(err, ERR_INVALID, "the ipykernel of %s is in %s, outside its prefix, where no sandbox looks",
                           out->path, facts[FACT_IPYKERNEL]);
    auto_strings struct strings sources = { 0 };
    split_lines(facts[FACT_SOURCES], &sources);
    for (size_t i = 0; i < sources.count; i++)
        show_modules(&out->shown, sources.items[i]);
    if (result < 0)
        interpreter_free(out);
    return result;
}

static int inspect(const char *program, struct interpreter *out, struct error *err)
{
    auto_buffer struct buffer answer = { 0 };
    if (ask(program, &answer, err) < 0)
        return -1;
    const char *facts[FACT_COUNT];
    if (!split_answer(&answer, facts)) {
        const char *said = buffer_text(&answer);
        return error_set(err, ERR_INVALID, "%s is not a working Python 3%s%.*s", program, *said ? ": " : "",
                         (int)strcspn(said, "\n"), said);
    }
    if (!*facts[FACT_IPYKERNEL])
        return error_set(err, ERR_INVALID, "%s has no ipykernel: run %s -m pip install ipykernel", program, program);
    return describe(facts, out, err);
}

static int find_default(struct interpreter *out, struct error *err)
{
    if (is_program(DISTRIBUTION_PYTHON) && inspect(DISTRIBUTION_PYTHON, out, err) == 0)
        return 0;
    for (const char *folders = getenv("PATH");;) {
        auto_free char *candidate = next_candidate(&folders, "python3");
        if (!candidate)
            return error_set(err, ERR_INVALID,
                             "no Python here has ipykernel: install python3-ipykernel, or name one with --python");
        if (is_program(candidate) && inspect(candidate, out, err) == 0)
            return 0;
    }
}

/* Made absolute without following links, since a venv's python is one. */
static char *locate(const char *request)
{
    char *command = strchr(request, '/') ? NULL : find_program(request, getenv("PATH"));
    if (command)
        return command;
    auto_free char *prefix = realpath(request, NULL);
    if (!prefix)
        return NULL;
    auto_free char *inside = xasprintf("%s/bin/python3", prefix);
    if (is_program(inside))
        return take_ptr(&inside);
    auto_free char *given = xasprintf("%s%s", request[0] == '/' ? "" : "./", request);
    auto_free char *named_folder = path_parent(given);
    auto_free char *folder = realpath(named_folder, NULL);
    return folder && is_program(given) ? xasprintf("%s%s", folder, strrchr(given, '/')) : NULL;
}

int interpreter_find(const char *request, struct interpreter *out, struct error *err)
{
    if (!request)
        return find_default(out, err);
    auto_free char *program = locate(request);
    if (!program)
        return error_set(err, ERR_INVALID, "there is no Python interpreter at %s", request);
    return inspect(program, out, err);
}

void interpreter_free(struct interpreter *self)
{
    free(self->path);
    free(self->prefix);
    free(self->version);
    json_decref(self->env);
    strings_free(&self->packages);
    strings_free(&self->shown);
    *self = (struct interpreter){ 0 };
}
