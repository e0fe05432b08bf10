/* door.h: Piston's API v2 at /piston, on top of jobs. */
#pragma once

struct broker;
struct http_server;
struct piston_door;

struct piston_door *piston_door_new(struct broker *broker, struct http_server *server);
void piston_door_destroy(struct piston_door **self);
