#include "broker/access/webhook.h"

#include "base/events.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "broker/outbound/http_client.h"

#include <string.h>

#define POST_TIMEOUT_MS 10000

static const uint64_t retry_after_ms[] = { 1000, 5000, 30000 };

struct webhook {
    uv_loop_t *loop;
    struct http_client *client; /* Made on first use. */
    json_t *settings;
};

struct announcement {
    struct webhook *webhook;
    struct buffer body;
    char *approval_id;
    size_t failures;
    struct timer *timer;
    struct http_post *post;
};

static int check_url(const json_t *value, struct error *err)
{
    const char *url = json_string_value(value);
    if (strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0)
        return 0;
    return error_set(err, ERR_INVALID, "must begin with http:// or https://");
}

static int check_headers(const json_t *headers, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)headers, name, value) {
        if (!*name || strpbrk(name, "\r\n: ") || strpbrk(json_string_value(value), "\r\n"))
            return error_set(err, ERR_INVALID, "a name must be one word, and a value one line");
    }
    return 0;
}

static const struct field header_field = { .type = FIELD_STRING, .max = 16 << 10 };

const struct field webhook_fields[] = {
    { "url", FIELD_STRING, .required = true, .max = 4096, .check = check_url,
      .help = "Gets a POST of JSON for each call that begins to wait" },
    { "headers", FIELD_MAP, .max = 64, .item = &header_field, .check = check_headers,
      .help = "Sent with it, such as Authorization" },
    { 0 },
};

static void on_posted(void *arg, const struct error *err)
{
    struct announcement *self = arg;
    long status = err ? 0 : http_post_status(self->post);
    /* Neither the URL nor a message that may quote it is logged: a chat service's URL is its secret. */
    auto_free char *cause = err ? xstrdup("no reply") : xasprintf("status %ld", status);
    http_post_destroy(&self->post);
    if (status >= 200 && status < 300)
        return;
    bool tries_again = self->failures < COUNT_OF(retry_after_ms) && (status == 0 || status == 429 || status >= 500);
    log_warning("webhook_failed", "approval_id", self->approval_id, "cause", cause, "next",
                tries_again ? "trying again" : "giving up");
    if (tries_again)
        timer_start(self->timer, retry_after_ms[self->failures++]);
}

static void post(void *arg)
{
    static const struct http_post_events events = { .done = on_posted };
    struct announcement *self = arg;
    struct webhook *webhook = self->webhook;
    if (!webhook->settings)
        return;
    if (!webhook->client)
        webhook->client = http_client_new(webhook->loop);
    auto_strings struct strings headers = { 0 };
    strings_add(&headers, "Content-Type: application/json");
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(webhook->settings, "headers"), name, value)
        strings_addf(&headers, "%s: %s", name, json_string_value(value));
    self->post = http_post_new(webhook->client, json_get_text(webhook->settings, "url"), &headers, self->body.data,
                               self->body.size, POST_TIMEOUT_MS, &events, self);
}

struct announcement *webhook_announce(struct webhook *self, const json_t *event)
{
    if (!self->settings)
        return NULL;
    struct announcement *announcement = xnew(struct announcement);
    *announcement = (struct announcement){ .webhook = self,
                                           .approval_id = xstrdup(json_get_text(event, "approval_id")),
                                           .timer = timer_new(self->loop, post, announcement) };
    json_append(&announcement->body, event, 0);
    timer_start(announcement->timer, 0);
    return announcement;
}

void announcement_cancel(struct announcement **pointer)
{
    auto_free struct announcement *self = take_ptr(pointer);
    if (!self)
        return;
    http_post_destroy(&self->post);
    timer_destroy(&self->timer);
    buffer_free(&self->body);
    free(self->approval_id);
}

void webhook_configure(struct webhook *self, const json_t *settings)
{
    json_decref(self->settings);
    self->settings = json_deep_copy(settings);
}

struct webhook *webhook_new(uv_loop_t *loop)
{
    struct webhook *self = xnew(struct webhook);
    self->loop = loop;
    return self;
}

void webhook_destroy(struct webhook **pointer)
{
    auto_free struct webhook *self = take_ptr(pointer);
    if (!self)
        return;
    http_client_destroy(&self->client);
    json_decref(self->settings);
}
