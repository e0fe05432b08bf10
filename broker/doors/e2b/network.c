#include "broker/doors/e2b/network.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"

#include <string.h>
#include <strings.h>

#define EVERYTHING "0.0.0.0/0"

static const struct field text_field = { .type = FIELD_STRING };
static const struct field transform_fields[] = { { "headers", FIELD_MAP, .item = &text_field }, { 0 } };
static const struct field rule_fields[] = { { "transform", FIELD_OBJECT, .fields = transform_fields }, { 0 } };
static const struct field rules_field = { ARRAY_OF(.type = FIELD_OBJECT, .fields = rule_fields) };
static const struct field network_fields[] = {
    { "allowOut", FIELD_ARRAY, .item = &text_field },
    { "denyOut", FIELD_ARRAY, .item = &text_field },
    { "rules", FIELD_MAP, .max = 32, .item = &rules_field },
    { "allowPublicTraffic", .type = FIELD_BOOLEAN },
    { "dnsServers", FIELD_ARRAY, .item = &text_field },
    { "httpsPorts", ARRAY_OF(.type = FIELD_INTEGER) },
    { "maskRequestHost", .type = FIELD_STRING },
    { "egressProxy", .type = FIELD_ANY },
    { 0 },
};

static const char *unsupported(const json_t *network)
{
    if (json_object_get(network, "egressProxy"))
        return "egressProxy: a sandbox cannot choose a proxy. An operator can set one for all, in egress.proxy";
    if (json_array_size(json_object_get(network, "dnsServers")) > 0)
        return "dnsServers: sandboxes have no DNS. The broker resolves names for them";
    if (json_array_size(json_object_get(network, "httpsPorts")) > 0)
        return "httpsPorts: an exposed port must speak plain HTTP inside the sandbox";
    if (json_string_length(json_object_get(network, "maskRequestHost")) > 0)
        return "maskRequestHost: the Host header of requests to a port cannot be chosen";
    return NULL;
}

/* E2B's entries hold for every port. */
static json_t *entries_from(const json_t *list)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *entry = json_string_value(json_array_get(list, i));
        int address_size = (int)strcspn(entry, "/");
        if (strcmp(entry, EVERYTHING) == 0) {
            json_array_append_new(entries, json_string("*:*"));
        } else if (strcmp(entry, "::/0") == 0) {
            /* Not all of it, since the rules hold IPv4 addresses near its start. */
            json_array_append_new(entries, json_string("[2000::]/3:*"));
            json_array_append_new(entries, json_string("[8000::]/1:*"));
        } else if (strchr(entry, ':')) {
            json_array_append_new(entries, json_textf("[%.*s]%s:*", address_size, entry, entry + address_size));
        } else {
            json_array_append_new(entries, json_textf("%s:*", entry));
        }
    }
    return entries;
}

static void narrow(const json_t *body, const json_t *network, json_t *args)
{
    json_auto_t *denied = entries_from(json_object_get(network, "denyOut"));
    json_auto_t *excepted = entries_from(json_object_get(network, "allowOut"));
    if (json_is_false(json_object_get(body, "allow_internet_access")))
        json_array_append_new(denied, json_string("*:*"));
    bool denies_all = false;
    for (size_t i = 0; i < json_array_size(denied); i++)
        denies_all |= strcmp(json_string_value(json_array_get(denied, i)), "*:*") == 0;
    if (denies_all && json_array_size(excepted) == 0)
        json_object_set_new(args, "network", json_false());
    else if (json_array_size(denied) > 0)
        json_object_set_new(args, "narrow_network", json_pack("{sO sO}", "deny", denied, "except", excepted));
}

/* E2B would apply only the narrower of the two, where secrets apply side by side. */
static int check_apart(json_t *rules, const char *wildcard, struct error *err)
{
    const char *other = NULL, *domain = wildcard + strlen("*");
    json_t *unused = NULL;
    json_object_foreach (rules, other, unused) {
        if (strcmp(other, wildcard) != 0 && strlen(other) > strlen(domain) &&
            strcasecmp(other + strlen(other) - strlen(domain), domain) == 0)
            return error_set(err, ERR_UNSUPPORTED, "rules: %.100s and %.100s overlap; give each host one rule", other,
                             wildcard);
    }
    return 0;
}

/* Of two values for one header, E2B sends the later, and the proxy the earlier. */
static void add_secrets(json_t *secrets, const char *host, const json_t *rules)
{
    json_auto_t *entry = json_textf(strchr(host, ':') ? "%s" : "%s:443", host);
    for (size_t i = json_array_size(rules); i-- > 0;) {
        const char *name = NULL;
        json_t *value = NULL;
        json_object_foreach (json_object_get(json_object_get(json_array_get(rules, i), "transform"), "headers"), name,
                             value)
            json_array_append_new(secrets, json_pack("{so sO s[O] s[s] sb}", "name",
                                                     json_textf("E2B_RULE_%zu", json_array_size(secrets) + 1), "value",
                                                     value, "hosts", entry, "headers", name, "always", true));
    }
}

static int take_rules(json_t *rules, json_t *args, struct error *err)
{
    json_auto_t *secrets = json_array();
    const char *host = NULL;
    json_t *own = NULL;
    json_object_foreach (rules, host, own) {
        if (strncmp(host, "*.", 2) == 0 && check_apart(rules, host, err) < 0)
            return -1;
        add_secrets(secrets, host, own);
    }
    return json_array_size(secrets) > 0 ? json_object_set(args, "secrets", secrets) : 0;
}

int network_args_from(const json_t *body, json_t *args, struct error *err)
{
    const json_t *given = json_object_get(body, "network");
    if (given && !json_is_null(given) && !json_is_object(given))
        return error_set(err, ERR_INVALID, "network: must be an object");
    json_auto_t *network = json_is_object(given) ? json_deep_copy(given) : json_object();
    if (schema_check(network_fields, network, NULL, err) < 0 ||
        take_rules(json_object_get(network, "rules"), args, err) < 0)
        return error_wrap(err, "network");
    if (unsupported(network))
        return error_set(err, ERR_UNSUPPORTED, "network.%s", unsupported(network));
    narrow(body, network, args);
    return 0;
}
