#include "broker/doors/e2b/door.h"

#include "base/memory.h"
#include "broker/doors/e2b/visit.h"
#include "broker/doors/e2b/watchers.h"
#include "broker/http/server.h"

#include <string.h>

/* Sets `*parameter` only on a match. */
static bool path_matches(const char *pattern, const char *path, char **parameter)
{
    const char *star = strchr(pattern, '*');
    if (!star)
        return strcmp(pattern, path) == 0;
    size_t lead = (size_t)(star - pattern);
    if (strncmp(pattern, path, lead) != 0)
        return false;
    size_t size = strcspn(path + lead, "/");
    if (size == 0 || strcmp(star + 1, path + lead + size) != 0)
        return false;
    *parameter = xmemdup(path + lead, size);
    return true;
}

static bool dispatch(struct e2b_door *self, struct http_request *request, const char *path)
{
    static const struct route *const tables[] = { e2b_sandbox_routes, e2b_interpreter_routes, e2b_filesystem_routes,
                                                  e2b_process_routes };
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const struct route *route = tables[i]; route->path; route++) {
            char *parameter = NULL;
            if (http_method_is(request, route->method) && path_matches(route->path, path, &parameter)) {
                visit_begin(self, request, route, parameter);
                return true;
            }
        }
    }
    return false;
}

static void handle(void *arg, struct http_request *request)
{
    const char *path = http_path(request);
    /* SDK versions differ in which routes they put /v2 before. */
    if (dispatch(arg, request, strncmp(path, "/v2/", 4) == 0 ? path + 3 : path))
        return;
    struct error err;
    error_set(&err, ERR_UNSUPPORTED,
              "cellblock does not offer %s %.200s of E2B's API. It has no custom templates, snapshots, volumes or "
              "exposed ports",
              http_method(request), path);
    http_refuse(request, &err);
}

static void handle_signed_url(void *arg, struct http_request *request)
{
    if (!*http_path(request) && dispatch(arg, request, "/files"))
        return;
    struct error err;
    error_set(&err, ERR_NOT_FOUND, "/files takes GET and POST, from a signed URL");
    http_refuse(request, &err);
}

struct e2b_door *e2b_door_new(struct broker *broker, struct http_server *server)
{
    struct e2b_door *self = xnew(struct e2b_door);
    self->broker = broker;
    http_server_mount(server, &(struct http_mount){ "/e2b", handle, self, e2b_describe_error });
    http_server_mount(server, &(struct http_mount){ "/files", handle_signed_url, self, e2b_describe_error });
    return self;
}

void e2b_door_destroy(struct e2b_door **address)
{
    auto_free struct e2b_door *self = take_ptr(address);
    if (self)
        watchers_free_all(self);
}
