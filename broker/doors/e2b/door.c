/* E2B's wire protocols, at /e2b, so that its SDKs work unchanged. Signed URLs arrive at /files. */
#include "broker/doors/e2b/credentials.h"
#include "broker/doors/e2b/files/watchers.h"
#include "broker/doors/e2b/planes.h"

static void refuse_route(struct visit *visit)
{
    struct error err;
    error_set(&err, ERR_UNSUPPORTED,
              "cellblock does not offer %s %.200s of E2B's API. It has no custom templates or volumes",
              http_method(visit->request), http_path(visit->request));
    http_refuse(visit->request, &err);
}

static void refuse_signed_route(struct visit *visit)
{
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "/files takes GET and POST, from a signed URL");
    http_refuse(visit->request, &err);
}

#define E2B_DOOR                                                                                                       \
    .name = "e2b", .admit = e2b_admit, .parse_body = plane_parse_body, .answer = plane_answer, .refuse = plane_refuse, \
    .describe_error = plane_describe_error

const struct door e2b_door = {
    E2B_DOOR,
    /* SDK versions differ in which routes they put /v2 before. */
    .prefixes = { "/e2b", "/e2b/v2" },
    .routes = { e2b_interpreter_routes, e2b_sandbox_routes, e2b_filesystem_routes, e2b_process_routes },
    .open = watchers_open,
    .close = watchers_close,
    .unrouted = refuse_route,
};

const struct door e2b_signed_url_door = {
    E2B_DOOR,
    .prefixes = { "/files" },
    .routes = { e2b_signed_url_routes },
    .unrouted = refuse_signed_route,
};
