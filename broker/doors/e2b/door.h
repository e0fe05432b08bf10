/* door.h: E2B's wire protocols, at /e2b, so that its SDKs work unchanged. Signed URLs arrive at /files. */
#pragma once

struct broker;
struct e2b_door;
struct http_server;

struct e2b_door *e2b_door_new(struct broker *broker, struct http_server *server);
void e2b_door_destroy(struct e2b_door **address);
