#include "broker/environments/environments.h"

#include "base/events.h"
#include "base/json.h"
#include "base/list.h"
#include "base/memory.h"
#include "broker/languages/interpreter.h"

#include <string.h>

struct environments {
    struct languages *languages;
    char *root;
    struct list known; /* The newest first. */
    struct timer *unlock;
};

struct known {
    struct environment environment;
    struct list link;
    struct environments *owner;
    json_t *manifest;
    char *name, *host_path;
    int lock;
    unsigned holds;
};

static void unlock_unheld(void *arg)
{
    struct environments *self = arg;
    list_each (known, &self->known, struct known, link)
        if (known->holds == 0)
            fd_close(&known->lock);
}

struct environments *environments_new(uv_loop_t *loop, struct languages *languages, const char *state_folder)
{
    struct environments *self = xnew(struct environments);
    auto_free char *here = *state_folder == '/' ? NULL : getcwd(NULL, 0);
    self->languages = languages;
    self->root = xasprintf("%s%s%s/environments", here ? here : "", here ? "/" : "", state_folder);
    self->unlock = timer_new(loop, unlock_unheld, self);
    list_init(&self->known);
    return self;
}

void environments_destroy(struct environments **pointer)
{
    auto_free struct environments *self = take_ptr(pointer);
    if (!self)
        return;
    list_each (known, &self->known, struct known, link) {
        fd_close(&known->lock);
        json_decref(known->manifest);
        free(known->name);
        free(known->host_path);
        free(known);
    }
    timer_destroy(&self->unlock);
    free(self->root);
}

const char *environments_root(const struct environments *self)
{
    return self->root;
}

/* The interpreter is taken at the manifest's word: what a build made never runs outside a jail. */
static const struct runtime *make_runtime(const struct known *self, const json_t *contents)
{
    const json_t *python = json_object_get(contents, "python"), *packages = json_object_get(contents, "packages");
    struct interpreter interpreter = {
        .path = xstrdup(python ? json_get_text(python, "path") : "/usr/bin/python3"),
        .prefix = xstrdup(python ? json_get_text(python, "prefix") : "/usr"),
        .version = xstrdup(python ? json_get_text(python, "version") : ""),
        .env = json_incref(json_object_get(contents, "env")),
        .host_folder = self->host_path,
        .inside_folder = self->environment.is_image ? "" : SANDBOX_ENVIRONMENT,
    };
    for (size_t i = 0; i < json_array_size(packages); i++)
        strings_add(&interpreter.packages, json_get_text(json_array_get(packages, i), "name"));
    const struct runtime *runtime = languages_add_runtime(self->owner->languages, &interpreter);
    interpreter_free(&interpreter);
    return runtime;
}

static struct known *learn(struct environments *self, const char *name, json_t *manifest)
{
    const json_t *contents = json_object_get(manifest, "contents");
    bool is_image = strcmp(json_get_text(manifest, "kind"), "image") == 0;
    struct known *known = xnew(struct known);
    *known = (struct known){ .owner = self, .manifest = json_incref(manifest), .name = xstrdup(name), .lock = -1 };
    known->host_path =
        xasprintf("%s/%s/%s%s", self->root, name, json_get_text(manifest, "id"), is_image ? "/root" : "");
    known->environment = (struct environment){
        .name = known->name,
        .mount = { known->host_path, is_image ? SANDBOX_IMAGE : SANDBOX_ENVIRONMENT },
        .preload = json_object_get(contents, "preload"),
        .requested = json_object_get(contents, "requested"),
        .is_image = is_image,
        .has_kernel = json_get_bool(json_object_get(contents, "python"), "has_kernel"),
    };
    known->environment.runtime = make_runtime(known, contents);
    list_append(self->known.next, &known->link);
    return known;
}

static struct known *newest_named(struct environments *self, const char *name)
{
    list_each (known, &self->known, struct known, link)
        if (strcmp(known->name, name) == 0)
            return known;
    return NULL;
}

const struct environment *environments_find(struct environments *self, const char *name, struct error *err)
{
    struct known *known = newest_named(self, name);
    if (known && known->lock >= 0)
        return &known->environment;
    json_auto_t *manifest = NULL;
    int lock = environment_folder_open(self->root, name, &manifest, err);
    if (lock < 0)
        return NULL;
    if (!known || !json_equal(json_object_get(known->manifest, "id"), json_object_get(manifest, "id")))
        known = learn(self, name, manifest);
    known->lock = lock;
    timer_start(self->unlock, 0);
    return &known->environment;
}

const struct environment *environment_hold(const struct environment *self)
{
    if (self)
        container_of((struct environment *)self, struct known, environment)->holds++;
    return self;
}

void environment_release(const struct environment **pointer)
{
    const struct environment *self = *pointer;
    *pointer = NULL;
    if (!self)
        return;
    struct known *known = container_of((struct environment *)self, struct known, environment);
    if (--known->holds == 0)
        timer_start(known->owner->unlock, 0);
}

int environments_vacate(struct environments *self, const char *name, const char **shown, struct error *err)
{
    struct known *known = newest_named(self, name);
    *shown = known ? known->host_path : NULL;
    if (known && known->holds > 0)
        return error_set_code(err, ERR_CONFLICT, "environment_in_use",
                              "the environment %s is in use by a sandbox, awake or asleep, or a profile names it",
                              name);
    if (known)
        fd_close(&known->lock);
    return 0;
}
