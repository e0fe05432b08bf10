#include "broker/doors/doors.h"

#include "base/memory.h"
#include "broker/doors/router.h"
#include "broker/http/server.h"
#include "broker/metrics/metrics.h"

extern const struct door dify_door, sandbox_fusion_door;
extern const struct door rest_door, mcp_door, jupyter_door, e2b_door, e2b_signed_url_door, piston_door;
extern const struct door terminal_door, links_door, console_door, ports_door;

struct doors {
    struct broker *broker;
    struct router *router;
};

/* No operation, so that a scrape neither counts itself nor fills the log. It tells nothing of any key's work. */
static void serve_metrics(struct visit *visit)
{
    auto_buffer struct buffer text = { 0 };
    metrics_render(visit->chain.broker, &text);
    http_reply(visit->request, 200, "text/plain; version=0.0.4; charset=utf-8", text.data, text.size);
}

static const struct route metrics_routes[] = { { "GET", "", serve_metrics, .is_public = true }, { 0 } };
static const struct door metrics_door = { "metrics", { "/metrics" }, { metrics_routes }, .answers_head = true };

static const struct door *const all_doors[] = {
    &rest_door,           &mcp_door,      &jupyter_door, &e2b_door,     &e2b_signed_url_door, &piston_door, &dify_door,
    &sandbox_fusion_door, &terminal_door, &links_door,   &console_door, &metrics_door,        &ports_door,  NULL,
};

static void handle(void *arg, struct http_request *request, const struct error *fault)
{
    router_handle(((struct doors *)arg)->router, request, fault);
}

static void count_refusal(void *arg, const struct error *err)
{
    metrics_count(((struct doors *)arg)->broker->metrics, COUNTER_REFUSALS, err->code);
}

static struct doors *open_doors(struct broker *broker, struct http_server *server, const struct door *const *doors)
{
    struct doors *self = xnew(struct doors);
    *self = (struct doors){ broker, router_new(broker, doors) };
    http_server_set_handler(server, (struct http_handler){ handle, count_refusal, self });
    return self;
}

struct doors *doors_new(struct broker *broker, struct http_server *server)
{
    return open_doors(broker, server, all_doors);
}

struct doors *doors_new_for_ports(struct broker *broker, struct http_server *server)
{
    return open_doors(broker, server, (const struct door *const[]){ &ports_door, NULL });
}

void doors_destroy(struct doors **self)
{
    auto_free struct doors *doors = take_ptr(self);
    if (doors)
        router_destroy(&doors->router);
}
