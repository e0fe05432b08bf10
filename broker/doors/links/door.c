/* Download links: a signature stands in for the key, for one path of one sandbox and until a time. */
#include "base/clock.h"
#include "base/json.h"
#include "broker/doors/download.h"

#include <string.h>

static const char *query_or_empty(const struct http_request *request, const char *name)
{
    const char *value = http_query(request, name);
    return value ? value : "";
}

static struct link_terms terms_of(const struct visit *visit)
{
    const struct http_request *request = visit->request;
    const char *name = json_get_text(visit->params, "name");
    return (struct link_terms){ .path = query_or_empty(request, "path"),
                                .name = name ? name : "",
                                .format = query_or_empty(request, "format"),
                                .expires = query_or_empty(request, "expires") };
}

static bool is_signed_with(const void *arg, const char *token)
{
    const struct visit *visit = arg;
    char signature[SHA256_HEX_SIZE];
    struct link_terms terms = terms_of(visit);
    credentials_sign_link(signature, token, &terms);
    return secret_equal(signature, query_or_empty(visit->request, "signature"));
}

static bool admit(struct visit *visit)
{
    struct error err;
    const char *sandbox_id = json_get_text(visit->params, "sandbox_id");
    struct sandbox_claim claim = { sandbox_id ? sandbox_id : "", is_signed_with, visit,
                                   "this is not a link that the server made: is all of it there?" };
    visit->chain.principal =
        credentials_check_claim(visit->chain.broker, visit->door->name, &claim, &visit->pass, &err);
    if (!visit->chain.principal)
        visit_refuse(visit, &err);
    else if (clock_unix_us() / 1000000 >= strtoll(terms_of(visit).expires, NULL, 10))
        visit_refuse_with(visit, ERR_GONE, "the link has expired");
    return !visit->refused;
}

static void end_download(struct visit *visit, const json_t *reply)
{
    if (reply)
        visit_refuse_with(visit, ERR_CONFLICT, "the link was made for a file, which is now a folder");
    else
        http_stream_end(visit->request);
}

static void download(struct visit *visit)
{
    struct link_terms terms = terms_of(visit);
    json_t *args = json_pack("{ss ss ss*}", "sandbox_id", visit->pass.sandbox_id, "path", terms.path, "format",
                             *terms.format ? terms.format : NULL);
    if (!*terms.format)
        download_add_range(visit->request, args);
    /* A cache would go on serving it after its time. */
    http_add_header(visit->request, "Cache-Control", "no-store");
    visit_call(visit, *terms.format ? "read_archive" : "read_file", args,
               (struct step){ .done = end_download, .event = download_begin, .downloads = true });
}

static const struct route routes[] = { { "GET", "/{sandbox_id}/{name}", .handle = download }, { 0 } };

const struct door links_door = {
    .name = "link", .prefixes = { LINKS_PREFIX }, .routes = { routes }, .answers_head = true, .admit = admit
};
