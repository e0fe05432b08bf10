/* origin.h: keeping web pages out. A browser lets any page send requests to a port on its own machine. */
#pragma once

#include "broker/http/request.h"

/* Returns false if it has answered the request, with a refusal or a preflight reply. */
MUST_USE bool http_admit_origin(struct http_request *self);
/* Refuses a Host that a rebound DNS name could have sent: see the setting http.allowed_hosts. */
MUST_USE int http_check_host(const struct http_request *self, struct error *err);
/* A new string, such as https://example.com: the server as this client reaches it. Empty if it sent no Host. */
char *http_base_url(const struct http_request *self);
