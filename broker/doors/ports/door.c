/* Servers inside sandboxes, each at a host name of its own. Every path is the server's. */
#include "base/json.h"
#include "base/memory.h"
#include "broker/calls/port_address.h"
#include "broker/doors/ports/cookies.h"
#include "broker/doors/ports/exchange.h"
#include "broker/doors/ports/heads.h"
#include "broker/http/origin.h"

#include <string.h>

#define NEEDS_TOKEN                                                                                                    \
    "this port is private, or not exposed. Open the link that expose_port gave, or send its token "                    \
    "as " PORT_TOKEN_HEADER                                                                                            \
    ". With E2B's SDK, send the traffic access token, or create the sandbox with allowPublicTraffic set to true"

static bool header_is(const struct http_request *request, const char *name, const char *value)
{
    const char *sent = http_header(request, name);
    return sent && strcasecmp(sent, value) == 0;
}

static bool is_navigation(const struct http_request *request)
{
    if (!http_method_is(request, "GET"))
        return false;
    /* Browsers name the destination only over HTTPS and to localhost. */
    return http_header(request, "Sec-Fetch-Dest") ? header_is(request, "Sec-Fetch-Dest", "document")
                                                  : http_header_has(request, "Accept", "text/html");
}

/* Ports under one domain are one site, so a browser adds the cookie to what another sandbox's page asks for too. */
static bool is_asked_by_own_page(const struct http_request *request)
{
    const char *origin = http_header(request, "Origin"), *authority = origin ? strstr(origin, "://") : NULL;
    if (header_is(request, "Sec-Fetch-Site", "same-origin"))
        return true;
    if (origin)
        return authority && header_is(request, "Host", authority + strlen("://"));
    return !http_header(request, "Sec-Fetch-Site") || header_is(request, "Sec-Fetch-Site", "none") ||
           is_navigation(request);
}

static bool is_token(const char *sent, const char *token)
{
    return sent && secret_equal(sent, token);
}

static bool shows_token(const void *request, const char *token)
{
    auto_free char *in_query = heads_token_in_query(request);
    return is_token(http_header(request, PORT_TOKEN_HEADER), token) ||
           is_token(http_header(request, E2B_TOKEN_HEADER), token) || is_token(in_query, token) ||
           (is_asked_by_own_page(request) && cookies_hold_token(http_header(request, "Cookie"), token));
}

static void reply_with_page(struct http_request *request, int status, const struct error *err)
{
    auto_buffer struct buffer page = { 0 };
    buffer_append_text(&page, "<!doctype html><meta charset=utf-8><meta name=color-scheme content='light dark'>"
                              "<meta name=viewport content='width=device-width'><title>cellblock</title>");
    if (strcmp(err->code, "port_not_listening") == 0)
        buffer_append_text(&page, "<meta http-equiv=refresh content=3>");
    buffer_printf(&page,
                  "<body style='font: 1.1rem/1.5 system-ui; max-width: 36rem; margin: 20vh auto; padding: 0 1rem'>"
                  "<h1>This page is not available</h1><p>%d: ",
                  status);
    for (const char *at = err->message; *at; at++)
        if (strchr("<>&", *at))
            buffer_printf(&page, "&#%d;", *at);
        else
            buffer_append(&page, at, 1);
    buffer_append_text(&page, ".</p>\n");
    http_add_header(request, "Cache-Control", "no-store");
    http_reply(request, status, "text/html; charset=utf-8", page.data, page.size);
}

static void refuse(struct visit *visit, const struct error *err)
{
    int status = error_http_status(err);
    if (strcmp(err->code, "port_not_listening") == 0 || strcmp(err->code, "port_bad_reply") == 0)
        status = 502;
    else if (strcmp(err->code, "port_timed_out") == 0)
        status = 504;
    if (http_header_has(visit->request, "Accept", "text/html") && !http_has_replied(visit->request))
        reply_with_page(visit->request, status, err);
    else
        http_refuse_as(visit->request, status, err);
}

/* Trades a token in the query for a cookie. Returns whether that has answered the request. */
static bool grant_cookie(struct visit *visit)
{
    struct http_request *request = visit->request;
    auto_free char *token = heads_token_in_query(request);
    if (!*visit->pass.shown_token || !is_token(token, visit->pass.shown_token))
        return false;
    const char *scheme = json_get_text(json_object_get(visit->chain.broker->config, "ports"), "scheme");
    bool is_secure = scheme ? strcmp(scheme, "https") == 0 : http_header_has(request, "X-Forwarded-Proto", "https");
    auto_free char *cookie = cookies_grant(token, is_secure);
    http_add_header(request, "Set-Cookie", cookie);
    if (!is_navigation(request))
        return false;
    /* So that the page cannot read the token in its address. With a host, since a path may begin with two slashes. */
    auto_buffer struct buffer location = { 0 };
    buffer_printf(&location, "%s://%s", is_secure ? "https" : "http", http_header(request, "Host"));
    heads_write_target(&location, request);
    http_add_header(request, "Location", location.data);
    http_add_header(request, "Cache-Control", "no-store");
    http_reply(request, 303, NULL, NULL, 0);
    return true;
}

static void on_event(struct visit *visit, const char *type, const json_t *event)
{
    if (strcmp(type, "connected") == 0)
        exchange_begin(visit, (int)json_get_integer(event, "fd", -1));
}

static void on_given_up(struct visit *visit, const json_t *reply)
{
    (void)reply;
    visit_refuse_with(visit, ERR_UNAVAILABLE, "the broker is shutting down, or the sandbox's key was revoked");
}

static void serve(struct visit *visit)
{
    struct broker *broker = visit->chain.broker;
    struct port_address address;
    struct error err;
    if (!port_address_parse(&address, broker->config, http_header(visit->request, "Host"))) {
        visit_refuse_with(visit, ERR_NOT_FOUND, "this address serves only the URLs that expose_port gives");
        return;
    }
    const struct sandbox_claim claim = { address.sandbox_id, shows_token, visit->request, NEEDS_TOKEN };
    visit->chain.principal =
        credentials_check_port(broker, visit->door->name, &claim, address.port, &visit->pass, &err);
    if (!visit->chain.principal)
        visit_refuse(visit, &err);
    else if (!grant_cookie(visit))
        visit_call(visit, visit->pass.port_is_exposed ? "connect_port" : "connect_any_port",
                   json_pack("{ss si}", "sandbox_id", address.sandbox_id, "port", address.port),
                   (struct step){ .done = on_given_up, .event = on_event });
}

static bool claims(const struct broker *broker, const struct http_request *request)
{
    struct port_address address;
    return port_address_parse(&address, broker->config, http_header(request, "Host"));
}

const struct door ports_door = { "ports", .claims = claims, .unrouted = serve, .refuse = refuse };
