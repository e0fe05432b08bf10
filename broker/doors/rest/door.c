/* The REST API. Its routes are the operation table's, plus a few pages. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/doors/rest/openapi.h"
#include "broker/doors/rest/rest_call.h"
#include "broker/doors/visit.h"

static void serve_index(struct visit *visit)
{
    json_auto_t *index =
        json_pack("{ss ss ss}", "name", "cellblock", "version", CELLBLOCK_VERSION, "openapi", "/openapi.json");
    http_reply_json(visit->request, 200, index);
}

static void serve_health(struct visit *visit)
{
    json_auto_t *health = json_pack("{ss}", "status", "ok");
    http_reply_json(visit->request, 200, health);
}

static void serve_readiness(struct visit *visit)
{
    if (!visit->chain.broker->draining) {
        serve_health(visit);
        return;
    }
    struct error err;
    http_leave_refusal_uncounted(visit->request);
    error_set_code(&err, ERR_UNAVAILABLE, "draining", "the broker is shutting down");
    http_refuse(visit->request, &err);
}

static void serve_openapi(struct visit *visit)
{
    struct buffer *openapi = visit->shared; /* Made on first use. */
    if (openapi->size == 0) {
        json_auto_t *document = openapi_describe();
        json_append(openapi, document, 0);
    }
    http_reply(visit->request, 200, "application/json", openapi->data, openapi->size);
}

static void *open_door(struct broker *broker)
{
    (void)broker;
    return xnew(struct buffer);
}

static void close_door(void *openapi)
{
    buffer_free(openapi);
    free(openapi);
}

static const struct route pages[] = {
    { "GET", "", serve_index, .is_public = true },
    { "GET", "/healthz", serve_health, .is_public = true },
    { "GET", "/readyz", serve_readiness, .is_public = true },
    { "GET", "/openapi.json", serve_openapi, .is_public = true },
    { 0 },
};

const struct door rest_door = {
    .name = "rest",
    .prefixes = { "" },
    .routes = { pages },
    .serve_operation = rest_call_begin,
    .answers_head = true,
    .open = open_door,
    .close = close_door,
};
