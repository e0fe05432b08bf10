#include "sandbox/egress/network.h"

#include "base/buffer.h"
#include "base/json.h"
#include "base/memory.h"
#include "sandbox/egress/rules.h"

#include <string.h>

#define SEARCHED_TAIL_BYTES 4096

static const struct field entry_field = { .type = FIELD_STRING, .min = 1, .max = 300, .check = rules_check_entry };
static const struct field private_entry_field = {
    .type = FIELD_STRING, .min = 1, .max = 300, .check = rules_check_private_entry
};

const struct field egress_fields[] = {
    { .name = "allow",
      .type = FIELD_ARRAY,
      .max = 256,
      .item = &entry_field,
      .help = "HOST or HOST:PORT. Names and * reach public addresses only" },
    { .name = "allow_private",
      .type = FIELD_ARRAY,
      .max = 256,
      .item = &private_entry_field,
      .help = "The same, for names that may lead to private addresses" },
    { .name = "max_connections",
      .type = FIELD_INTEGER,
      .min = 1,
      .max = 1024,
      .fallback = "64",
      .help = "Open at once, for each sandbox; each takes two of the broker's descriptors" },
    { .name = "max_transfer_mb",
      .type = FIELD_INTEGER,
      .max = 1 << 30,
      .fallback = "16384",
      .help = "Sent and received in a sandbox's life; 0 sets no limit" },
    { 0 },
};

const struct field narrowing_fields[] = {
    { "deny", FIELD_ARRAY, .required = true, .max = 256, .item = &entry_field,
      .help = "HOST or HOST:PORT, as in network.allow. A range also denies the names that lead into it." },
    { "except", FIELD_ARRAY, .max = 256, .item = &entry_field, .help = "What `deny` does not apply to." },
    { 0 },
};

bool egress_wanted(const json_t *network)
{
    return json_array_size(json_object_get(network, "allow")) > 0 ||
           json_array_size(json_object_get(network, "allow_private")) > 0;
}

json_t *egress_environment(const json_t *network)
{
    /* Loopback means the sandbox's own, unless a rule opens the host's. */
    static const char *const loopback[] = { "localhost", "127.0.0.1", "::1" };
    struct rules *rules = rules_new(network);
    auto_buffer struct buffer direct = { 0 };
    for (size_t i = 0; i < COUNT_OF(loopback); i++) {
        if (!rules_name_host(rules, loopback[i]))
            buffer_printf(&direct, "%s%s", direct.size ? "," : "", loopback[i]);
    }
    rules_destroy(&rules);
    auto_free char *url = xasprintf("http://127.0.0.1:%d", EGRESS_PORT);
    return json_pack("{ss ss ss ss ss ss ss}", "HTTP_PROXY", url, "http_proxy", url, "HTTPS_PROXY", url, "https_proxy",
                     url, "NO_PROXY", buffer_text(&direct), "no_proxy", buffer_text(&direct), "NODE_USE_ENV_PROXY",
                     "1");
}

json_t *egress_trust_environment(void)
{
    static const char *const names[] = { "SSL_CERT_FILE",  "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                         "GIT_SSL_CAINFO", "PIP_CERT",           "NODE_EXTRA_CA_CERTS",
                                         "DENO_CERT",      "AWS_CA_BUNDLE",      "CARGO_HTTP_CAINFO" };
    json_t *env = json_object();
    for (size_t i = 0; i < COUNT_OF(names); i++)
        json_object_set_new(env, names[i], json_string(EGRESS_BUNDLE));
    return env;
}

/* What the C library, curl and Node say when there is no resolver or no route. */
static bool mentions_no_route(const json_t *text)
{
    static const char *const symptoms[] = { "Temporary failure in name resolution",
                                            "Name or service not known",
                                            "Network is unreachable",
                                            "Could not resolve host",
                                            "EAI_AGAIN",
                                            "ENETUNREACH" };
    size_t size = json_string_length(text);
    size_t skipped = size > SEARCHED_TAIL_BYTES ? size - SEARCHED_TAIL_BYTES : 0;
    for (size_t i = 0; size > 0 && i < COUNT_OF(symptoms); i++) {
        if (memmem(json_string_value(text) + skipped, size - skipped, symptoms[i], strlen(symptoms[i])))
            return true;
    }
    return false;
}

void egress_explain_failure(const json_t *network, const json_t *reply, struct notices *notices)
{
    if (!mentions_no_route(json_object_get(json_object_get(reply, "error"), "value")) &&
        !mentions_no_route(json_object_get(reply, "stderr")))
        return;
    if (egress_wanted(network))
        notices_add(notices, NOTICE_PROXY_REQUIRED,
                    "This sandbox has no DNS and no direct connections: it reaches its allowed hosts only through the "
                    "proxy that HTTPS_PROXY names.");
    else
        notices_add(
            notices, NOTICE_NO_NETWORK,
            "This sandbox has no network, so retrying will not help. Its operator can allow hosts with --allow-host, "
            "or in a profile.");
}
