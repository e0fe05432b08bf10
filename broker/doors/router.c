#include "broker/doors/router.h"

#include "base/buffer.h"
#include "base/memory.h"
#include "broker/http/origin.h"
#include "broker/http/target.h"

#include <string.h>

struct open_door {
    const struct door *door;
    void *shared;
    struct route *routes;
    size_t route_count;
};

struct router {
    struct broker *broker;
    struct open_door *doors;
    size_t count;
};

static void add_route(struct open_door *self, struct route route)
{
    self->routes = xrealloc(self->routes, (self->route_count + 1) * sizeof route);
    self->routes[self->route_count++] = route;
}

static struct open_door open_door(struct broker *broker, const struct door *door)
{
    struct open_door self = { .door = door, .shared = door->open ? door->open(broker) : NULL };
    const struct operation *row = NULL;
    for (size_t i = 0; door->serve_operation && (row = operation_at(i)); i++)
        if (row->method)
            add_route(&self, (struct route){ row->method, row->route, door->serve_operation, .operation = row });
    for (size_t i = 0; i < COUNT_OF(door->routes); i++)
        for (const struct route *route = door->routes[i]; route && route->pattern; route++)
            add_route(&self, *route);
    return self;
}

struct router *router_new(struct broker *broker, const struct door *const *doors)
{
    struct router *self = xnew(struct router);
    self->broker = broker;
    for (; *doors; doors++) {
        self->doors = xrealloc(self->doors, (self->count + 1) * sizeof *self->doors);
        self->doors[self->count++] = open_door(broker, *doors);
    }
    return self;
}

void router_destroy(struct router **self)
{
    auto_free struct router *router = take_ptr(self);
    for (struct open_door *at = router->doors; at < router->doors + router->count; at++) {
        if (at->door->close)
            at->door->close(at->shared);
        free(at->routes);
    }
    free(router->doors);
}

static bool is_under(const char *path, const char *prefix)
{
    size_t size = strlen(prefix);
    return size == 0 || (strncmp(path, prefix, size) == 0 && (!path[size] || path[size] == '/'));
}

static const struct open_door *mount_door(const struct router *self, struct http_request *request)
{
    const struct open_door *best = self->doors;
    const char *longest = "";
    for (const struct open_door *at = self->doors; at < self->doors + self->count; at++) {
        if (at->door->unmounted && is_under(http_raw_path(request), at->door->unmounted)) {
            http_mount(request, "", at->door->describe_error);
            return at;
        }
        for (size_t i = 0; i < COUNT_OF(at->door->prefixes); i++) {
            const char *prefix = at->door->prefixes[i];
            if (prefix && strlen(prefix) >= strlen(longest) && is_under(http_raw_path(request), prefix)) {
                best = at;
                longest = prefix;
            }
        }
    }
    http_mount(request, longest, best->door->describe_error);
    return best;
}

static const struct route *find_route(const struct open_door *self, const char *method, const char *path)
{
    for (const struct route *route = self->routes; route < self->routes + self->route_count; route++)
        if ((!route->method || strcmp(route->method, method) == 0) && http_path_match(route->pattern, path, NULL))
            return route;
    return NULL;
}

static void refuse_route(const struct open_door *self, struct http_request *request, const char *whole_path)
{
    static const char *const methods[] = { "GET", "POST", "PUT", "PATCH", "DELETE" };
    auto_buffer struct buffer allowed = { 0 };
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (find_route(self, methods[i], http_raw_path(request)))
            buffer_printf(&allowed, "%s%s", allowed.size ? ", " : "", methods[i]);

    struct error err;
    if (allowed.size == 0) {
        error_set(&err, ERR_NOT_FOUND, "there is no route %.200s; /openapi.json lists them", whole_path);
        http_refuse(request, &err);
        return;
    }
    error_set_code(&err, ERR_INVALID, "method_not_allowed", "this route takes %s, not %.20s", allowed.data,
                   http_method(request));
    http_add_header(request, "Allow", allowed.data);
    http_refuse_as(request, 405, &err);
}

static bool hand_to_claimant(struct router *self, struct http_request *request)
{
    for (const struct open_door *at = self->doors; at < self->doors + self->count; at++) {
        if (at->door->claims && at->door->claims(self->broker, request)) {
            at->door->unrouted(visit_new(self->broker, request, at->door, at->shared));
            return true;
        }
    }
    return false;
}

void router_handle(struct router *self, struct http_request *request, const struct error *fault)
{
    if (http_can_be_relayed(request) && hand_to_claimant(self, request))
        return;
    const char *whole_path = http_raw_path(request);
    const struct open_door *chosen = mount_door(self, request);
    if (fault)
        http_refuse(request, fault);
    if (fault || (!chosen->door->takes_any_origin && !http_admit_origin(request)))
        return;

    const struct door *door = chosen->door;
    const char *method = door->answers_head && http_method_is(request, "HEAD") ? "GET" : http_method(request);
    const struct route *route = find_route(chosen, method, http_raw_path(request));
    struct visit *visit = visit_new(self->broker, request, door, chosen->shared);
    if (route && http_path_match(route->pattern, http_raw_path(request), visit->params))
        visit_follow(visit, route);
    else if (door->unrouted)
        door->unrouted(visit);
    else
        refuse_route(chosen, request, whole_path);
}
