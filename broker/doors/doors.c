#include "broker/doors/doors.h"

#include "base/memory.h"
#include "broker/broker.h"
#include "broker/doors/e2b/door.h"
#include "broker/doors/jupyter/door.h"
#include "broker/doors/mcp/door.h"
#include "broker/doors/piston/door.h"
#include "broker/doors/rest/door.h"
#include "broker/http/server.h"
#include "broker/metrics/metrics.h"

struct doors {
    struct rest_door *rest;
    struct mcp_door *mcp;
    struct jupyter_door *jupyter;
    struct e2b_door *e2b;
    struct piston_door *piston;
};

static void count_refusal(void *broker, const struct error *err)
{
    metrics_count(((struct broker *)broker)->metrics, COUNTER_REFUSALS, err->code);
}

struct doors *doors_new(struct broker *broker, struct http_server *server)
{
    struct doors *self = xnew(struct doors);
    self->rest = rest_door_new(broker, server);
    self->mcp = mcp_door_new(broker, server);
    self->jupyter = jupyter_door_new(broker, server);
    self->e2b = e2b_door_new(broker, server);
    self->piston = piston_door_new(broker, server);
    http_server_on_refusal(server, count_refusal, broker);
    return self;
}

void doors_destroy(struct doors **self)
{
    auto_free struct doors *doors = take_ptr(self);
    if (!doors)
        return;
    rest_door_destroy(&doors->rest);
    mcp_door_destroy(&doors->mcp);
    jupyter_door_destroy(&doors->jupyter);
    e2b_door_destroy(&doors->e2b);
    piston_door_destroy(&doors->piston);
}
