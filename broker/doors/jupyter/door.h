/* door.h: the Jupyter kernel gateway API, at /jupyter and, narrowed to one sandbox, at /jupyter/SANDBOX_ID. */
#pragma once

struct broker;
struct http_server;
struct jupyter_door;

struct jupyter_door *jupyter_door_new(struct broker *broker, struct http_server *server);
/* After the server's end. Clears the pointer. */
void jupyter_door_destroy(struct jupyter_door **self);
