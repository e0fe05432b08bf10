/* door.h: the REST API. Its routes are the operation table's, plus /openapi.json, /healthz, /readyz and /metrics. */
#pragma once

struct broker;
struct http_server;
struct rest_door;

struct rest_door *rest_door_new(struct broker *broker, struct http_server *server);
void rest_door_destroy(struct rest_door **self);
