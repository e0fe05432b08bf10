#include "broker/environments/order.h"

#include "base/install_paths.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/whole_file.h"
#include "broker/languages/interpreter.h"
#include "broker/languages/shown_paths.h"
#include "sandbox/client/env.h"
#include "sandbox/egress/network.h"
#include "sandbox/egress/rules.h"

#include <string.h>

#define BUILDER_INSIDE "/opt/cellblock/builder"
#define IMAGE_INSIDE "/opt/cellblock/source"
#define MAX_SETTINGS_BYTES (256 << 10)

static const struct field text_field = { .type = FIELD_STRING, .max = 32768 };

// clang-format off
const struct field environments_settings[] = {
    { "network", FIELD_OBJECT, .fields = egress_fields,
      .fallback = "{\"allow\": [\"*\"], \"allow_private\": [\"pypi.org\", \"files.pythonhosted.org\", \"conda.anaconda.org\"]}",
      .help = "What a build may reach, beside the hosts that its request and the index settings name." },
    { "env", FIELD_MAP, .item = &text_field, .max = 64, .help = "Variables for uv, micromamba and skopeo." },
    { "memory_mb", FIELD_INTEGER, .min = 64, .max = 1 << 24, .fallback = "8192", .help = "For one build." },
    { "disk_mb", FIELD_INTEGER, .min = 1, .max = 1 << 26, .fallback = "65536",
      .help = "For one build, with its downloads." },
    { "timeout_s", FIELD_NUMBER, .min = 0.1, .max = 86400, .fallback = "3600", .help = "For one build." },
    { 0 },
};
// clang-format on

static const struct {
    const char *kind, *name, *remedy;
} tools[] = {
    { "venv", "uv", "install it (https://docs.astral.sh/uv/), or build with --conda" },
    { "conda", "micromamba", "install it (https://mamba.readthedocs.io/)" },
    { "image", "skopeo", "install the package skopeo" },
    { "image", "umoci", "install the package umoci" },
};

/* The beginnings of the names of those variables of ours that say where packages come from. */
static const char *const index_variables[] = {
    "UV_INDEX",      "UV_DEFAULT_INDEX",    "UV_EXTRA_INDEX_URL", "UV_INSECURE_HOST", "UV_PYTHON_INSTALL_MIRROR",
    "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST",   "CONDA_CHANNEL",    "MAMBA_CHANNEL",
};

/* The files that say the same. A later one wins; a relative path starts at the home folder. */
static const struct {
    const char *kind, *path;
} index_files[] = {
    { "pip", "/etc/pip.conf" },  { "pip", ".pip/pip.conf" },     { "pip", ".config/pip/pip.conf" },
    { "uv", "/etc/uv/uv.toml" }, { "uv", ".config/uv/uv.toml" }, { "conda", "/etc/conda/.condarc" },
    { "conda", ".condarc" },     { "conda", ".mambarc" },
};

static const char *const local_transports[] = { "oci:", "oci-archive:", "docker-archive:", "dir:" };

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_extension(const char *name, const char *extension)
{
    const char *dot = name ? strrchr(name, '.') : NULL;
    return dot && strcasecmp(dot, extension) == 0;
}

static int choose_kind(struct order *self, const json_t *args, struct error *err)
{
    const char *file = json_get_text(json_array_get(json_object_get(args, "files"), 0), "name");
    bool names_packages = file || json_array_size(json_object_get(args, "packages")) > 0;
    bool conda = json_get_bool(args, "conda");
    if (json_object_get(args, "image")) {
        self->kind = "image";
        return names_packages || conda || json_object_get(args, "python")
                   ? error_set(err, ERR_INVALID, "an image is taken as it is: give no packages, file, conda or python")
                   : 0;
    }
    if (conda && has_extension(file, ".toml"))
        return error_set(err, ERR_INVALID, "%s names PyPI's packages, so it cannot be built with conda", file);
    bool is_data = !names_packages && strcmp(json_get_text(args, "name"), "data") == 0;
    json_object_set_new(self->input, "data_set", json_boolean(is_data));
    self->kind = conda || is_data || has_extension(file, ".yml") || has_extension(file, ".yaml") ? "conda" : "venv";
    return 0;
}

static int find_tools(struct order *self, struct error *err)
{
    auto_free char *python = find_program("python3", "/usr/bin:/usr/local/bin");
    if (!python)
        return error_set_code(err, ERR_INVALID, "tool_missing",
                              "building needs the distribution's python3: install it");
    strings_add(&self->argv, python);
    strings_add(&self->argv, "-I");
    strings_add(&self->argv, BUILDER_INSIDE "/build.py");
    json_t *found = json_object();
    json_object_set_new(self->input, "tools", found);
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        if (strcmp(tools[i].kind, self->kind) != 0)
            continue;
        auto_free char *path = find_program(tools[i].name, getenv("PATH"));
        if (!path)
            return error_set_code(err, ERR_INVALID, "tool_missing",
                                  "this build needs %s, which is not on the broker's PATH: %s", tools[i].name,
                                  tools[i].remedy);
        show_program(&self->shown, path);
        json_object_set_new(found, tools[i].name, json_text(path));
    }
    return (self->builder_folder = install_share_path("builder", err)) ? 0 : -1;
}

/* The operator named these hosts, so they may be private. Comments name none. */
static void allow_hosts_in(struct order *self, const char *text)
{
    auto_free char *copy = xstrdup(text ? text : "");
    char *rest = copy;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *comment = strchrnul(line, '#');
        for (const char *host = line; (host = strstr(host, "://")) && host < comment;) {
            host += strlen("://");
            const char *end = host + strcspn(host, "/?#\"', \t\r");
            const char *user_end = memrchr(host, '@', (size_t)(end - host));
            host = user_end ? user_end + 1 : host;
            json_auto_t *entry = json_bytes(host, (size_t)(end - host));
            struct error ignored;
            if (rules_check_private_entry(entry, &ignored) == 0)
                json_array_append(json_object_get(self->network, "allow_private"), entry);
        }
    }
}

/* `path` may be NULL, or missing. */
static int pass_file(struct order *self, const char *kind, const char *path, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    if (!path || access(path, R_OK) < 0)
        return 0;
    if (file_read_text(path, MAX_SETTINGS_BYTES, &text, err) < 0)
        return -1;
    allow_hosts_in(self, text.data);
    return json_array_append_new(json_object_get(self->input, "settings"),
                                 json_pack("{ss so}", "kind", kind, "text", json_text(buffer_text(&text))));
}

static int pass_index_files(struct order *self, struct error *err)
{
    const char *home = getenv("HOME");
    for (size_t i = 0; i < COUNT_OF(index_files); i++) {
        const char *path = index_files[i].path;
        auto_free char *whole = *path == '/' ? xstrdup(path) : home ? xasprintf("%s/%s", home, path) : NULL;
        if (pass_file(self, index_files[i].kind, whole, err) < 0)
            return -1;
    }
    return pass_file(self, "pip", getenv("PIP_CONFIG_FILE"), err) < 0 ||
                   pass_file(self, "uv", getenv("UV_CONFIG_FILE"), err) < 0
               ? -1
               : pass_file(self, "conda", getenv("CONDARC"), err);
}

/* Read-only, so that one build cannot poison the next. */
static void lend_conda_cache(struct order *self)
{
    const char *given = getenv("CONDA_PKGS_DIRS"), *root = getenv("MAMBA_ROOT_PREFIX"), *home = getenv("HOME");
    auto_free char *named = given  ? xmemdup(given, strcspn(given, ","))
                            : root ? xasprintf("%s/pkgs", root)
                                   : xasprintf("%s/.local/share/mamba/pkgs", home ? home : "");
    auto_free char *cache = realpath(named, NULL);
    if (!cache)
        return;
    show_path(&self->shown, cache);
    json_object_set_new(self->input, "conda_cache", json_text(cache));
}

static int take_image(struct order *self, const char *reference, struct error *err)
{
    show_path(&self->shown, "/etc/containers");
    if (starts_with(reference, "docker://")) {
        allow_hosts_in(self, reference);
        return pass_file(self, "registry_auth", getenv("REGISTRY_AUTH_FILE"), err);
    }
    for (size_t i = 0; i < COUNT_OF(local_transports); i++) {
        if (!starts_with(reference, local_transports[i]))
            continue;
        const char *path = reference + strlen(local_transports[i]), *tag = strchrnul(path, ':');
        auto_free char *named = xmemdup(path, (size_t)(tag - path));
        if (!(self->image_path = realpath(named, NULL)))
            return error_set(err, ERR_INVALID, "image: %s: %s", named, strerror(errno));
        return json_object_set_new(self->input, "image", json_textf("%s" IMAGE_INSIDE "%s", local_transports[i], tag));
    }
    return error_set(err, ERR_INVALID,
                     "image: must begin with docker://, oci:, oci-archive:, docker-archive: or dir:. A confined build "
                     "cannot reach a container engine: `docker save` writes an archive");
}

static void make_env(struct order *self, const json_t *own)
{
    json_auto_t *env = json_object();
    for (char **entry = environ; *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        for (size_t i = 0; equals && i < COUNT_OF(index_variables); i++)
            if (starts_with(*entry, index_variables[i]))
                json_object_setn_new(env, *entry, (size_t)(equals - *entry), json_text(equals + 1));
    }
    json_object_update(env, (json_t *)own);
    const char *name;
    json_t *value;
    json_object_foreach (env, name, value)
        allow_hosts_in(self, json_string_value(value));
    json_object_update_new(env, egress_environment(self->network));
    json_object_update_missing_new(env, json_pack("{ss ss}", "PATH", SANDBOX_DEFAULT_PATH, "LANG", "C.UTF-8"));
    env_to_strings(env, &self->envp);
}

int order_prepare(struct order *out, const json_t *args, const json_t *settings, struct error *err)
{
    *out = (struct order){ .input = json_deep_copy(args),
                           .network = json_deep_copy(json_object_get(settings, "network")) };
    json_object_update_missing_new(out->network, json_pack("{s[]}", "allow_private"));
    json_object_set_new(out->input, "settings", json_array());
    const char *image = json_get_text(args, "image");
    if (choose_kind(out, args, err) < 0 || (image ? take_image(out, image, err) : pass_index_files(out, err)) < 0 ||
        find_tools(out, err) < 0)
        return -1;
    json_object_set_new(out->input, "kind", json_string(out->kind));
    if (strcmp(out->kind, "conda") == 0)
        lend_conda_cache(out);
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(args, "packages"), i, item)
        allow_hosts_in(out, json_string_value(item));
    json_array_foreach (json_object_get(args, "files"), i, item)
        allow_hosts_in(out, json_get_text(item, "content"));
    make_env(out, json_object_get(settings, "env"));
    return 0;
}

struct jail_mount *order_mounts(const struct order *self, size_t *count)
{
    struct jail_mount *mounts = xcalloc(self->shown.count + 2, sizeof *mounts);
    for (*count = 0; *count < self->shown.count; ++*count)
        mounts[*count].host_path = self->shown.items[*count];
    mounts[(*count)++] = (struct jail_mount){ self->builder_folder, BUILDER_INSIDE };
    if (self->image_path)
        mounts[(*count)++] = (struct jail_mount){ self->image_path, IMAGE_INSIDE };
    return mounts;
}

void order_free(struct order *self)
{
    json_decref(self->input);
    json_decref(self->network);
    strings_free(&self->argv);
    strings_free(&self->envp);
    strings_free(&self->shown);
    free(self->builder_folder);
    free(self->image_path);
    *self = (struct order){ 0 };
}
