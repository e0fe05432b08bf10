/* doors.h: every door, on one server. */
#pragma once

struct broker;
struct doors;
struct http_server;

struct doors *doors_new(struct broker *broker, struct http_server *server);
/* Only exposed ports, for a broker that offers no API over HTTP. */
struct doors *doors_new_for_ports(struct broker *broker, struct http_server *server);
/* After the server, and before the broker. */
void doors_destroy(struct doors **self);
