/* credentials.h: which sandbox a request outside the control plane is for. It carries the sandbox's own token or a
 * signature made with it, never the API key. */
#pragma once

#include "broker/http/request.h"
#include "broker/sandboxes/sandbox.h"

/* NULL with `err` filled: ERR_GONE if no such sandbox is running, else ERR_UNAUTHENTICATED. */
struct sandbox *credentials_check_token(struct broker *broker, const struct http_request *request, struct error *err);
struct sandbox *credentials_check_signature(struct broker *broker, const struct http_request *request,
                                            struct error *err);
/* Refuses any user but the sandbox's only one. */
MUST_USE int credentials_check_user(const struct http_request *request, struct error *err);
