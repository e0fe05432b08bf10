#include "broker/calls/port_address.h"

#include "base/json.h"
#include "base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define ID_DIGITS 32

static int check_domain(const json_t *value, struct error *err)
{
    const char *name = json_string_value(value);
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.");
    if (name[size] || name[0] == '.' || !isalpha((unsigned char)name[size - 1]) || strstr(name, ".."))
        return error_set(err, ERR_INVALID, "must be a lowercase host name with no port, such as apps.example.com");
    return 0;
}

// clang-format off
const struct field port_settings[] = {
    { "domain", FIELD_STRING, .min = 1, .max = 180, .fallback = "\"localhost\"", .check = check_domain,
      .help = "An exposed port's host is PORT-SANDBOX_ID under this domain, whose every name must lead to the broker." },
    { "scheme", FIELD_STRING, CHOICES("http", "https"),
      .help = "The scheme of exposed ports' URLs. Without it, they have the scheme and port that the API was called on." },
    { "port", FIELD_INTEGER, .min = 1, .max = 65535,
      .help = "The port number in those URLs. With `scheme` set, the default is that scheme's own." },
    { "allow_public", FIELD_BOOLEAN, .fallback = "true",
      .help = "False makes every port need a token, even one that was exposed as public." },
    { "e2b_default", FIELD_STRING, .fallback = "\"private\"", CHOICES("private", "public"),
      .help = "What the ports of an E2B sandbox are when its creator leaves `allowPublicTraffic` out." },
    { "max_connections", FIELD_INTEGER, .min = 1, .max = 10000, .fallback = "128",
      .help = "Requests and WebSockets open to one sandbox's ports at once; past it a request gets 429." },
    { "answer_timeout_s", FIELD_NUMBER, .min = 0.1, .max = 86400, .fallback = "300",
      .help = "How long a server in a sandbox may keep a request waiting before its reply begins." },
    { 0 },
};
// clang-format on

static const json_t *settings_of(const json_t *config)
{
    return json_object_get(config, "ports");
}

static bool is_sandbox_id(const char *text)
{
    const char *hyphen = strrchr(text, '-');
    return hyphen && hyphen > text && strlen(hyphen + 1) == ID_DIGITS &&
           strspn(hyphen + 1, "0123456789abcdef") == ID_DIGITS;
}

bool port_address_parse(struct port_address *out, const json_t *config, const char *authority)
{
    if (!authority || *authority < '1' || *authority > '9')
        return false;
    size_t size = strcspn(authority, ":");
    auto_free char *host = xmemdup(authority, size - (authority[size - 1] == '.'));
    for (char *at = host; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    char *dot = strchr(host, '.'), *hyphen = NULL;
    if (!dot || dot - host > MAX_DNS_LABEL || strcmp(dot + 1, json_get_text(settings_of(config), "domain")) != 0)
        return false;
    *dot = '\0';
    unsigned long port = strtoul(host, &hyphen, 10);
    if (port > UINT16_MAX || *hyphen != '-' || !is_sandbox_id(hyphen + 1))
        return false;
    out->port = (uint16_t)port;
    snprintf(out->sandbox_id, sizeof out->sandbox_id, "%s", hyphen + 1);
    return true;
}

/* 0 if it names none. */
static long port_in(const char *url)
{
    const char *colon = strrchr(url, ':');
    return colon && !strchr(colon, ']') ? strtol(colon + 1, NULL, 10) : 0;
}

char *port_address_domain(const json_t *config, const char *base_url)
{
    const json_t *settings = settings_of(config);
    const char *domain = json_get_text(settings, "domain");
    long port = (long)json_get_integer(settings, "port", json_object_get(settings, "scheme") ? 0 : port_in(base_url));
    return port > 0 ? xasprintf("%s:%ld", domain, port) : xstrdup(domain);
}

char *port_address_url(const json_t *config, const char *base_url, const char *sandbox_id, uint16_t port,
                       struct error *err)
{
    auto_free char *label = xasprintf("%u-%s", port, sandbox_id);
    if (strlen(label) > MAX_DNS_LABEL) {
        error_set(err, ERR_UNSUPPORTED, "%s is longer than the %d bytes that DNS allows: shorten the setting `node`",
                  label, MAX_DNS_LABEL);
        return NULL;
    }
    const char *scheme = json_get_text(settings_of(config), "scheme");
    if (!scheme)
        scheme = strncmp(base_url, "https:", strlen("https:")) == 0 ? "https" : "http";
    auto_free char *domain = port_address_domain(config, base_url);
    return xasprintf("%s://%s.%s", scheme, label, domain);
}
