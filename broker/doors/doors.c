#include "broker/doors/doors.h"

#include "base/memory.h"
#if __has_include("broker/doors/rest/door.h")
#include "broker/doors/rest/door.h"
#endif
#if __has_include("broker/doors/mcp/door.h")
#include "broker/doors/mcp/door.h"
#endif
#if __has_include("broker/doors/jupyter/door.h")
#include "broker/doors/jupyter/door.h"
#endif
#if __has_include("broker/doors/e2b/door.h")
#include "broker/doors/e2b/door.h"
#endif
#if __has_include("broker/doors/piston/door.h")
#include "broker/doors/piston/door.h"
#endif

struct doors {
    struct rest_door *rest;
    struct mcp_door *mcp;
    struct jupyter_door *jupyter;
    struct e2b_door *e2b;
    struct piston_door *piston;
};

struct doors *doors_new(struct broker *broker, struct http_server *server)
{
    struct doors *self = xnew(struct doors);
#if __has_include("broker/doors/rest/door.h")
    self->rest = rest_door_new(broker, server);
#endif
#if __has_include("broker/doors/mcp/door.h")
    self->mcp = mcp_door_new(broker, server);
#endif
#if __has_include("broker/doors/jupyter/door.h")
    self->jupyter = jupyter_door_new(broker, server);
#endif
#if __has_include("broker/doors/e2b/door.h")
    self->e2b = e2b_door_new(broker, server);
#endif
#if __has_include("broker/doors/piston/door.h")
    self->piston = piston_door_new(broker, server);
#endif
    return self;
}

void doors_destroy(struct doors **self)
{
    auto_free struct doors *doors = take_ptr(self);
    if (!doors)
        return;
#if __has_include("broker/doors/rest/door.h")
    rest_door_destroy(&doors->rest);
#endif
#if __has_include("broker/doors/mcp/door.h")
    mcp_door_destroy(&doors->mcp);
#endif
#if __has_include("broker/doors/jupyter/door.h")
    jupyter_door_destroy(&doors->jupyter);
#endif
#if __has_include("broker/doors/e2b/door.h")
    e2b_door_destroy(&doors->e2b);
#endif
#if __has_include("broker/doors/piston/door.h")
    piston_door_destroy(&doors->piston);
#endif
}
