#include "sandbox/egress/rules.h"

#include "base/memory.h"

#include <string.h>

enum rule_kind { RULE_NAME, RULE_SUBDOMAINS, RULE_ANY_HOST, RULE_RANGE };
enum { WEB_PORTS = 0, ANY_PORT = -2 };

struct rule {
    enum rule_kind kind;
    char name[HOST_SIZE];
    struct address network;
    int bits;
    int port;
    bool reaches_private;
};

struct rules {
    struct rules *denied, *excepted; /* NULL unless it was narrowed. */
    size_t count;
    struct rule items[];
};

static int parse_range_size(struct rule *rule, const char *text, size_t size, struct error *err)
{
    int most = strchr(rule->name, ':') ? 128 : 32;
    int bits = port_parse(text, size);
    if (rule->kind != RULE_RANGE || bits < 1 || bits > most)
        return error_set(err, ERR_INVALID, "takes no path; a range is written like 10.0.0.0/8 or [fd00::]/8");
    rule->bits = 128 - most + bits;
    return 0;
}

static int parse_host_part(struct rule *rule, const char *text, size_t size, struct error *err)
{
    if (size == 1 && text[0] == '*') {
        rule->kind = RULE_ANY_HOST;
        return 0;
    }
    if (size > 2 && strncmp(text, "*.", 2) == 0) {
        rule->kind = RULE_SUBDOMAINS;
        return host_parse(rule->name, text + 2, size - 2, err);
    }
    const char *slash = memchr(text, '/', size);
    size_t host_size = slash ? (size_t)(slash - text) : size;
    if (host_parse(rule->name, text, host_size, err) < 0)
        return -1;
    rule->kind = address_parse(&rule->network, rule->name) ? RULE_RANGE : RULE_NAME;
    rule->bits = 128;
    /* Whoever writes an address, or localhost, knows where it leads. */
    rule->reaches_private = rule->kind == RULE_RANGE || strcmp(rule->name, "localhost") == 0;
    return slash ? parse_range_size(rule, slash + 1, size - host_size - 1, err) : 0;
}

static int parse_rule(struct rule *rule, const char *text, struct error *err)
{
    *rule = (struct rule){ .port = WEB_PORTS };
    if (strstr(text, "://"))
        return error_set(err, ERR_INVALID, "takes a host such as pypi.org or pypi.org:443, not a URL");
    const char *bracket = strchr(text, ']');
    const char *colon = strrchr(bracket ? bracket : text, ':');
    if (parse_host_part(rule, text, colon ? (size_t)(colon - text) : strlen(text), err) < 0)
        return -1;
    if (colon)
        rule->port = strcmp(colon, ":*") == 0 ? ANY_PORT : port_parse(colon + 1, strlen(colon + 1));
    return rule->port == -1 ? error_set(err, ERR_INVALID, "the port must be from 1 to 65535, or *") : 0;
}

int rules_check_entry(const json_t *value, struct error *err)
{
    struct rule rule;
    return parse_rule(&rule, json_string_value(value), err);
}

int rules_check_private_entry(const json_t *value, struct error *err)
{
    struct rule rule;
    if (parse_rule(&rule, json_string_value(value), err) < 0)
        return -1;
    return rule.kind == RULE_ANY_HOST ? error_set(err, ERR_INVALID, "must name hosts or ranges; * is not allowed") : 0;
}

static void add_rules(struct rules *self, const json_t *entries, bool reach_private)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        struct rule *rule = &self->items[self->count];
        struct error err;
        if (parse_rule(rule, json_string_value(json_array_get(entries, i)), &err) < 0)
            continue;
        rule->reaches_private |= reach_private;
        self->count++;
    }
}

static struct rules *rules_of(const json_t *entries, const json_t *private_entries)
{
    size_t count = json_array_size(entries) + json_array_size(private_entries);
    struct rules *self = xcalloc(1, sizeof(*self) + count * sizeof(self->items[0]));
    add_rules(self, entries, false);
    add_rules(self, private_entries, true);
    return self;
}

struct rules *rules_new(const json_t *network)
{
    return rules_of(json_object_get(network, "allow"), json_object_get(network, "allow_private"));
}

struct rules *rules_new_narrowed(const json_t *network, const json_t *narrowing)
{
    struct rules *self = rules_new(network);
    self->denied = rules_of(json_object_get(narrowing, "deny"), NULL);
    self->excepted = rules_of(json_object_get(narrowing, "except"), NULL);
    return self;
}

void rules_destroy(struct rules **pointer)
{
    auto_free struct rules *self = take_ptr(pointer);
    if (!self)
        return;
    free(self->denied);
    free(self->excepted);
}

static bool matches_port(const struct rule *rule, int port)
{
    return rule->port == ANY_PORT || rule->port == port || (rule->port == WEB_PORTS && (port == 80 || port == 443));
}

static bool is_subdomain(const char *host, const char *domain)
{
    size_t host_size = strlen(host), domain_size = strlen(domain);
    return host_size > domain_size && host[host_size - domain_size - 1] == '.' &&
           strcmp(host + host_size - domain_size, domain) == 0;
}

static bool matches_host(const struct rule *rule, const char *host)
{
    struct address address;
    bool is_address = address_parse(&address, host);
    switch (rule->kind) {
    case RULE_NAME:
        return strcmp(host, rule->name) == 0;
    case RULE_SUBDOMAINS:
        return !is_address && is_subdomain(host, rule->name);
    case RULE_RANGE:
        return is_address && address_within(&address, &rule->network, rule->bits);
    case RULE_ANY_HOST:
        return true;
    }
    return false;
}

/* `address` may be NULL. */
static bool lists(const struct rules *self, const struct destination *destination, const struct address *address)
{
    for (size_t i = 0; self && i < self->count; i++) {
        const struct rule *rule = &self->items[i];
        if (matches_port(rule, destination->port) &&
            (matches_host(rule, destination->host) ||
             (address && rule->kind == RULE_RANGE && address_within(address, &rule->network, rule->bits))))
            return true;
    }
    return false;
}

static bool denies(const struct rules *self, const struct destination *destination, const struct address *address)
{
    return lists(self->denied, destination, address) && !lists(self->excepted, destination, address);
}

bool rules_allow_destination(const struct rules *self, const struct destination *destination)
{
    return lists(self, destination, NULL) && !denies(self, destination, NULL);
}

bool rules_deny_addresses(const struct rules *self)
{
    for (size_t i = 0; self->denied && i < self->denied->count; i++) {
        if (self->denied->items[i].kind == RULE_RANGE)
            return true;
    }
    return false;
}

bool rules_vouch_for_name(const struct rules *self, const struct destination *destination)
{
    if (rules_deny_addresses(self) && !lists(self->excepted, destination, NULL))
        return false;
    for (size_t i = 0; i < self->count; i++) {
        const struct rule *rule = &self->items[i];
        if ((rule->kind == RULE_NAME || rule->kind == RULE_SUBDOMAINS) && matches_port(rule, destination->port) &&
            matches_host(rule, destination->host))
            return true;
    }
    return false;
}

bool rules_allow_address(const struct rules *self, const struct destination *destination, const struct address *address,
                         bool is_local)
{
    if (!rules_allow_destination(self, destination) || denies(self, destination, address))
        return false;
    if (!is_local && address_is_public(address))
        return true;
    for (size_t i = 0; i < self->count; i++) {
        const struct rule *rule = &self->items[i];
        if (!rule->reaches_private || !matches_port(rule, destination->port))
            continue;
        if (rule->kind == RULE_RANGE ? address_within(address, &rule->network, rule->bits)
                                     : matches_host(rule, destination->host))
            return true;
    }
    return false;
}

bool rules_name_host(const struct rules *self, const char *host)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->items[i].kind != RULE_ANY_HOST && matches_host(&self->items[i], host))
            return true;
    }
    return false;
}

static bool share_a_port(const struct rule *a, const struct rule *b)
{
    return a->port == b->port || matches_port(a, b->port) || matches_port(b, a->port);
}

bool rules_overlap_entry(const struct rules *self, const char *entry)
{
    struct rule wanted;
    struct error ignored;
    if (parse_rule(&wanted, entry, &ignored) < 0)
        return false;
    auto_free char *host = xasprintf("%s%s", wanted.kind == RULE_SUBDOMAINS ? "*." : "", wanted.name);
    for (size_t i = 0; i < self->count; i++) {
        if (share_a_port(&self->items[i], &wanted) &&
            (matches_host(&self->items[i], host) || matches_host(&wanted, self->items[i].name)))
            return true;
    }
    return false;
}
