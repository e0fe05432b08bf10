/* The web console's files. They hold no secret, and the page that they make is an ordinary client of the REST API. */
#include "base/crypto.h"
#include "base/install_paths.h"
#include "base/log.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/doors/visit.h"

#include <dirent.h>
#include <string.h>

#define MAX_FILE_BYTES ((size_t)16 << 20)
#define HTML_TYPE "text/html; charset=utf-8"
#define PAGE "index.html"
#define FRAME "frame.html"
#define NONCE_MARK "{{nonce}}"
#define NONCE_SIZE 33

/* The editor and the terminal make their own style elements, which carry the nonce. */
#define PAGE_POLICY                                                                                                    \
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-%s'; img-src 'self' data: blob:; "                 \
    "font-src 'self'; connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action "     \
    "'none'; "                                                                                                         \
    "require-trusted-types-for 'script'; trusted-types 'none'"
/* Where a sandbox's HTML and SVG are shown. It has no origin and no network, and runs no script but its own. */
#define FRAME_POLICY                                                                                                   \
    "sandbox allow-scripts; default-src 'none'; script-src 'nonce-%s'; style-src 'unsafe-inline'; img-src data:; "     \
    "frame-ancestors 'self'; base-uri 'none'; form-action 'none'"

struct file {
    struct buffer content;
    char tag[SHA256_HEX_SIZE + 2];
};

static void file_free(void *pointer)
{
    auto_free struct file *file = pointer;
    buffer_free(&file->content);
}

static void load_file(struct map *files, const char *folder, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", folder, name);
    struct file *file = xnew(struct file);
    struct error err;
    if (file_read(path, MAX_FILE_BYTES, &file->content, &err) < 0) {
        log_warning("console_file_unreadable", "cause", err.message);
        file_free(file);
        return;
    }
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(sha256, file->content.data, file->content.size);
    snprintf(file->tag, sizeof(file->tag), "\"%s\"", sha256);
    map_put(files, name, file);
}

/* All are read at the start, so that an upgrade cannot mix two versions, and no request names a path on disk. */
static void *load_files(struct broker *broker)
{
    (void)broker;
    struct map *files = xnew(struct map);
    struct error not_built;
    auto_free char *path = install_share_path("console", &not_built);
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return files;
    for (const struct dirent *entry = NULL; (entry = readdir(folder));) {
        if (entry->d_name[0] != '.')
            load_file(files, path, entry->d_name);
    }
    closedir(folder);
    return files;
}

static void free_files(void *files)
{
    map_free(files, file_free);
    free(files);
}

static const char *type_of(const char *name)
{
    static const char *const types[][2] = { { ".js", "text/javascript; charset=utf-8" },
                                            { ".css", "text/css; charset=utf-8" },
                                            { ".svg", "image/svg+xml" },
                                            { ".woff2", "font/woff2" } };
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < COUNT_OF(types); i++) {
        if (strcmp(ending, types[i][0]) == 0)
            return types[i][1];
    }
    return "text/plain; charset=utf-8";
}

static void send_asset(struct http_request *request, const char *name, const struct file *file)
{
    http_add_header(request, "Cache-Control", "no-cache");
    http_add_header(request, "ETag", file->tag);
    if (http_header_has(request, "If-None-Match", file->tag))
        http_reply(request, 304, NULL, "", 0);
    else
        http_reply(request, 200, type_of(name), file->content.data, file->content.size);
}

static void send_document(struct http_request *request, const struct file *file, bool is_frame)
{
    char nonce[NONCE_SIZE];
    random_hex(nonce, sizeof(nonce));
    auto_buffer struct buffer html = { 0 };
    const char *text = buffer_text(&file->content);
    for (const char *mark = NULL; (mark = strstr(text, NONCE_MARK)); text = mark + strlen(NONCE_MARK)) {
        buffer_append(&html, text, (size_t)(mark - text));
        buffer_append_text(&html, nonce);
    }
    buffer_append_text(&html, text);
    auto_free char *policy = is_frame ? xasprintf(FRAME_POLICY, nonce) : xasprintf(PAGE_POLICY, nonce);
    http_add_header(request, "Content-Security-Policy", policy);
    http_add_header(request, "Cache-Control", "no-store");
    http_add_header(request, "Referrer-Policy", "same-origin");
    /* A page from an exposed port that opens the console keeps no hold on its window. */
    if (!is_frame)
        http_add_header(request, "Cross-Origin-Opener-Policy", "same-origin");
    http_reply(request, 200, HTML_TYPE, html.data, html.size);
}

/* A path that is not a file's is a place in the page. */
static void serve(struct visit *visit)
{
    const struct map *files = visit->shared;
    const char *path = http_path(visit->request), *name = path + (*path == '/');
    const struct file *page = map_get(files, PAGE), *file = map_get(files, name);
    if (!page)
        visit_refuse_with(visit, ERR_NOT_FOUND,
                          "this build has no web console: run scripts/build-console, and start the server again");
    else if (file && file != page && strcmp(name, FRAME) != 0)
        send_asset(visit->request, name, file);
    else if (file || !strchr(name, '.') || strchr(name, '/'))
        send_document(visit->request, file ? file : page, file && file != page);
    else
        visit_refuse_with(visit, ERR_NOT_FOUND, "the console has no file %.100s: load the page again", name);
}

static const struct route routes[] = { { "GET", "/{path}", serve, .is_public = true }, { 0 } };

const struct door console_door = { .name = "console",
                                   .prefixes = { "/console" },
                                   .routes = { routes },
                                   .answers_head = true,
                                   .takes_any_origin = true,
                                   .open = load_files,
                                   .close = free_files };
