/* request.h: the head of a request to the proxy. Pure. */
#pragma once

#include "base/buffer.h"
#include "sandbox/egress/address.h"
#include "sandbox/egress/http_head.h"

struct proxy_request {
    bool is_tunnel;
    bool is_secure; /* Its target is an https:// URL, so the proxy is to speak TLS for it. */
    struct destination destination;
    size_t head_size; /* What follows is the body, or the tunnel's first bytes. */
};

/* Returns 1 once `data` starts with a whole, valid head, 0 if more is needed, or -1. For plain HTTP it appends to
 * `forwarded` the head to send on: for that one host, and for one request only. */
MUST_USE int proxy_request_parse(const char *data, size_t size, struct proxy_request *request, struct buffer *forwarded,
                                 struct error *err);
/* HOST:PORT, or HOST if there is a `default_port` other than 0. */
MUST_USE int proxy_authority_parse(const char *text, size_t size, int default_port, struct destination *out,
                                   struct error *err);
