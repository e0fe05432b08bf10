#include "sandbox/egress/secrets.h"

#include "base/crypto.h"
#include "base/encoding.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/egress/rules.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#define PREFIX "cellblock-secret-"
#define PLACEHOLDER_BYTES (sizeof(PREFIX) - 1 + 24)
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define DIGITS "0123456789"
#define BASIC "Basic "

struct secret {
    char placeholder[PLACEHOLDER_BYTES + 1];
    json_t *entry;
};

struct secrets {
    size_t count;
    struct secret items[];
};

static int check_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    if (name[strspn(name, LETTERS DIGITS "_")] || strchr(DIGITS, *name))
        return error_set(err, ERR_INVALID, "must be a variable's name: letters, digits and _, and no digit first");
    return 0;
}

static int check_value(const json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    for (const char *each = text; *each; each++) {
        if ((unsigned char)*each < ' ' || *each == 0x7f)
            return error_set(err, ERR_INVALID,
                             "holds a line break or another control character, which a header cannot carry");
    }
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        return error_set(err, ERR_INVALID, "starts with a byte order mark, as if read from a file that has one");
    if (*text == ' ' || text[strlen(text) - 1] == ' ')
        return error_set(err, ERR_INVALID, "starts or ends with a space, which a header would lose");
    return 0;
}

/* These say where a request goes and where it ends. */
static bool steers_request(const char *header)
{
    static const char *const names[] = { "connection", "content-length", "host", "transfer-encoding", "upgrade" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (strcasecmp(header, names[i]) == 0)
            return true;
    }
    return false;
}

static int check_header_name(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    if (name[strspn(name, LETTERS DIGITS "-_.")])
        return error_set(err, ERR_INVALID, "must be a header's name");
    return steers_request(name) ? error_set(err, ERR_INVALID, "%s cannot carry a secret", name) : 0;
}

static int check_secret(const json_t *secret, struct error *err)
{
    if (json_get_bool(secret, "always") && json_array_size(json_object_get(secret, "headers")) != 1)
        return error_set(err, ERR_INVALID, "`always` needs exactly one entry in `headers`");
    return 0;
}

static const struct field host_field = {
    .type = FIELD_STRING, .min = 1, .max = 300, .check = rules_check_private_entry
};
static const struct field header_field = { .type = FIELD_STRING, .min = 1, .max = 100, .check = check_header_name };
static const struct field secret_fields[] = {
    /* First, so that shown_secret_field can leave it out. */
    { "value", FIELD_STRING, .required = true, .min = 1, .max = 8192, .check = check_value,
      .help = "What the hosts receive in place of the placeholder." },
    { "name", FIELD_STRING, .required = true, .min = 1, .max = 100, .check = check_name,
      .help = "The variable that holds the placeholder." },
    { "hosts", FIELD_ARRAY, .required = true, .min = 1, .max = 16, .item = &host_field,
      .help = "HOST or HOST:PORT, as in network.allow, which must allow them too." },
    { "headers", FIELD_ARRAY, .min = 1, .max = 16, .item = &header_field,
      .help = "The only headers that it may go into. Without this, any." },
    { "always", FIELD_BOOLEAN,
      .help = "Every request to the hosts gets the one header in `headers`, with this value. There is no variable." },
    { 0 },
};
const struct field secret_field = { .type = FIELD_OBJECT, .fields = secret_fields, .check = check_secret };
const struct field shown_secret_field = { .type = FIELD_OBJECT, .fields = secret_fields + 1 };

static const char *name_at(const json_t *list, size_t index)
{
    return json_get_text(json_array_get(list, index), "name");
}

static bool is_among_first(const json_t *list, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(name_at(list, i), name) == 0)
            return true;
    }
    return false;
}

int secrets_check_names(const json_t *list, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (is_among_first(list, i, name_at(list, i)))
            return error_set(err, ERR_INVALID, "two are named %s", name_at(list, i));
    }
    return 0;
}

int secrets_check_hosts(const json_t *list, const json_t *network, struct error *err)
{
    __attribute__((cleanup(rules_destroy))) struct rules *rules = rules_new(network);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *hosts = json_object_get(json_array_get(list, i), "hosts");
        for (size_t j = 0; j < json_array_size(hosts); j++) {
            const char *host = json_string_value(json_array_get(hosts, j));
            if (!rules_overlap_entry(rules, host))
                return error_set(err, ERR_FORBIDDEN,
                                 "secrets: %s is for %s, which the sandbox's network does not allow. A secret opens no "
                                 "host: the profile's network.allow does",
                                 name_at(list, i), host);
        }
    }
    return 0;
}

json_t *secrets_merge(const json_t *base, const json_t *own)
{
    json_t *merged = json_array();
    json_array_extend(merged, (json_t *)own);
    for (size_t i = 0; i < json_array_size(base); i++) {
        if (!is_among_first(own, json_array_size(own), name_at(base, i)))
            json_array_append(merged, json_array_get(base, i));
    }
    return merged;
}

json_t *secrets_without_values(const json_t *list)
{
    json_t *shown = json_array();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_copy(json_array_get(list, i));
        json_object_del(entry, "value");
        json_array_append_new(shown, entry);
    }
    return shown;
}

/* All have one length, so that none begins another. */
static void make_placeholder(char out[PLACEHOLDER_BYTES + 1], const char *name)
{
    char digest[SHA256_HEX_SIZE];
    sha256_hex(digest, name, strlen(name));
    snprintf(out, PLACEHOLDER_BYTES + 1, PREFIX "%.24s", digest);
}

json_t *secrets_environment(const json_t *list)
{
    json_t *env = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        char placeholder[PLACEHOLDER_BYTES + 1];
        make_placeholder(placeholder, name_at(list, i));
        if (!json_get_bool(json_array_get(list, i), "always"))
            json_object_set_new(env, name_at(list, i), json_string(placeholder));
    }
    return env;
}

static bool is_meant_for(const json_t *entry, const struct destination *destination)
{
    json_auto_t *network = json_pack("{sO}", "allow", json_object_get(entry, "hosts"));
    __attribute__((cleanup(rules_destroy))) struct rules *rules = rules_new(network);
    return json_get_text(entry, "value") && rules_allow_destination(rules, destination);
}

struct secrets *secrets_for(const json_t *list, const struct destination *destination)
{
    auto_free struct secrets *self = xcalloc(1, sizeof(*self) + json_array_size(list) * sizeof(self->items[0]));
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!is_meant_for(json_array_get(list, i), destination))
            continue;
        struct secret *secret = &self->items[self->count++];
        secret->entry = json_incref(json_array_get(list, i));
        make_placeholder(secret->placeholder, name_at(list, i));
    }
    return self->count > 0 ? take_ptr(&self) : NULL;
}

void secrets_destroy(struct secrets **pointer)
{
    auto_free struct secrets *self = take_ptr(pointer);
    for (size_t i = 0; self && i < self->count; i++)
        json_decref(self->items[i].entry);
}

static bool may_go_into(const struct secret *secret, const char *header)
{
    const json_t *headers = json_object_get(secret->entry, "headers");
    for (size_t i = 0; i < json_array_size(headers); i++) {
        if (strcasecmp(json_string_value(json_array_get(headers, i)), header) == 0)
            return true;
    }
    return !headers && !steers_request(header);
}

static const char *value_at(const struct secrets *self, const char *header, const char *text)
{
    for (size_t i = 0; self && i < self->count; i++) {
        if (strncmp(text, self->items[i].placeholder, PLACEHOLDER_BYTES) == 0 && may_go_into(&self->items[i], header))
            return json_get_text(self->items[i].entry, "value");
    }
    return NULL;
}

static bool exchange(const struct secrets *self, const char *header, const char *text, struct buffer *out, size_t most)
{
    bool exchanged = false;
    for (const char *found = NULL; out->size <= most && (found = strstr(text, PREFIX));) {
        const char *value = value_at(self, header, found);
        buffer_append(out, text, (size_t)(found - text));
        buffer_append_text(out, value ? value : PREFIX);
        text = found + (value ? PLACEHOLDER_BYTES : strlen(PREFIX));
        exchanged |= value != NULL;
    }
    buffer_append_text(out, text);
    return exchanged;
}

bool secrets_fill(const struct secrets *self, const char *header, const char *value, struct buffer *out, size_t most)
{
    auto_buffer struct buffer credentials = { 0 }, filled = { 0 };
    if (strcasecmp(header, "authorization") != 0 || strncasecmp(value, BASIC, strlen(BASIC)) != 0 ||
        base64_decode(&credentials, value + strlen(BASIC), strlen(value + strlen(BASIC))) < 0 ||
        !exchange(self, header, buffer_text(&credentials), &filled, most))
        return exchange(self, header, value, out, most);
    buffer_append_text(out, BASIC);
    base64_encode(out, filled.data, filled.size);
    return true;
}

static const char *own_header_of(const struct secret *secret)
{
    return json_get_bool(secret->entry, "always")
               ? json_string_value(json_array_get(json_object_get(secret->entry, "headers"), 0))
               : NULL;
}

static bool is_owned_by_first(const struct secrets *self, size_t count, const char *header)
{
    for (size_t i = 0; i < count; i++) {
        const char *own = own_header_of(&self->items[i]);
        if (own && strcasecmp(own, header) == 0)
            return true;
    }
    return false;
}

bool secrets_own_header(const struct secrets *self, const char *header)
{
    return self && is_owned_by_first(self, self->count, header);
}

bool secrets_add_own_headers(const struct secrets *self, struct buffer *out)
{
    size_t before = out->size;
    for (size_t i = 0; self && i < self->count; i++) {
        const char *header = own_header_of(&self->items[i]);
        if (header && !is_owned_by_first(self, i, header))
            buffer_printf(out, "%s: %s\r\n", header, json_get_text(self->items[i].entry, "value"));
    }
    return out->size > before;
}
