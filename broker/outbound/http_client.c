#include "broker/outbound/http_client.h"

#include "base/events.h"
#include "base/memory.h"

#include <curl/curl.h>

struct http_client {
    uv_loop_t *loop;
    CURLM *group;
    struct timer *timer;
};

struct http_post {
    struct http_client *client;
    CURL *handle;
    struct curl_slist *headers;
    const struct http_post_events *events;
    void *arg;
};

struct socket {
    struct http_client *client;
    struct watch *watch;
    int fd;
};

static void advance(struct http_client *self, curl_socket_t fd, int events)
{
    int left = 0;
    curl_multi_socket_action(self->group, fd, events, &left);
    for (CURLMsg *message = NULL; (message = curl_multi_info_read(self->group, &left));) {
        struct http_post *post = NULL;
        struct error err;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &post);
        /* The general text, since the detailed one can quote the address. */
        error_set(&err, ERR_UNAVAILABLE, "%s", curl_easy_strerror(message->data.result));
        post->events->done(post->arg, message->data.result == CURLE_OK ? NULL : &err);
    }
}

static void on_timer(void *arg)
{
    advance(arg, CURL_SOCKET_TIMEOUT, 0);
}

static void on_ready(void *arg, int events)
{
    const struct socket *socket = arg;
    advance(socket->client, socket->fd,
            (events & UV_READABLE ? CURL_CSELECT_IN : 0) | (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static int set_timer(CURLM *group, long delay_ms, void *arg)
{
    (void)group;
    struct http_client *self = arg;
    if (delay_ms < 0)
        timer_stop(self->timer);
    else
        timer_start(self->timer, (uint64_t)delay_ms);
    return 0;
}

static int set_socket(CURL *handle, curl_socket_t fd, int wish, void *arg, void *known)
{
    (void)handle;
    struct http_client *self = arg;
    struct socket *socket = known ? known : xnew(struct socket);
    if (wish == CURL_POLL_REMOVE) {
        watch_destroy(&socket->watch);
        free(socket);
        return 0;
    }
    if (!known) {
        *socket = (struct socket){ self, watch_new(self->loop, fd, on_ready, socket), fd };
        curl_multi_assign(self->group, fd, socket);
    }
    watch_set(socket->watch, (wish & CURL_POLL_IN ? UV_READABLE : 0) | (wish & CURL_POLL_OUT ? UV_WRITABLE : 0));
    return 0;
}

struct http_client *http_client_new(uv_loop_t *loop)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
    struct http_client *self = xnew(struct http_client);
    *self = (struct http_client){ loop, curl_multi_init(), timer_new(loop, on_timer, self) };
    curl_multi_setopt(self->group, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(self->group, CURLMOPT_TIMERDATA, self);
    curl_multi_setopt(self->group, CURLMOPT_SOCKETFUNCTION, set_socket);
    curl_multi_setopt(self->group, CURLMOPT_SOCKETDATA, self);
    curl_multi_setopt(self->group, CURLMOPT_MAX_TOTAL_CONNECTIONS, 64L);
    return self;
}

void http_client_destroy(struct http_client **pointer)
{
    auto_free struct http_client *self = take_ptr(pointer);
    if (!self)
        return;
    curl_multi_cleanup(self->group);
    timer_destroy(&self->timer);
    curl_global_cleanup();
}

static size_t on_content(char *data, size_t one, size_t size, void *arg)
{
    const struct http_post *self = arg;
    if (self->events->content)
        self->events->content(self->arg, data, one * size);
    return one * size;
}

struct http_post *http_post_new(struct http_client *client, const char *url, const struct strings *headers,
                                const char *body, size_t size, long timeout_ms, const struct http_post_events *events,
                                void *arg)
{
    struct http_post *self = xnew(struct http_post);
    *self = (struct http_post){ client, curl_easy_init(), curl_slist_append(NULL, "Expect:"), events, arg };
    for (size_t i = 0; i < headers->count; i++)
        self->headers = curl_slist_append(self->headers, headers->items[i]);
    curl_easy_setopt(self->handle, CURLOPT_PRIVATE, self);
    curl_easy_setopt(self->handle, CURLOPT_URL, url);
    curl_easy_setopt(self->handle, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(self->handle, CURLOPT_USERAGENT, "cellblock/" CELLBLOCK_VERSION);
    curl_easy_setopt(self->handle, CURLOPT_NOSIGNAL, 1L);
    /* Otherwise, dropping a request waits for its name's lookup. */
    curl_easy_setopt(self->handle, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(self->handle, CURLOPT_TIMEOUT_MS, timeout_ms);
    curl_easy_setopt(self->handle, CURLOPT_HTTPHEADER, self->headers);
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    curl_easy_setopt(self->handle, CURLOPT_COPYPOSTFIELDS, body);
    curl_easy_setopt(self->handle, CURLOPT_WRITEFUNCTION, on_content);
    curl_easy_setopt(self->handle, CURLOPT_WRITEDATA, self);
    curl_multi_add_handle(client->group, self->handle);
    return self;
}

void http_post_destroy(struct http_post **pointer)
{
    auto_free struct http_post *self = take_ptr(pointer);
    if (!self)
        return;
    curl_multi_remove_handle(self->client->group, self->handle);
    curl_easy_cleanup(self->handle);
    curl_slist_free_all(self->headers);
}

long http_post_status(const struct http_post *self)
{
    long status = 0;
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

const char *http_post_header(const struct http_post *self, const char *name)
{
    struct curl_header *header = NULL;
    return curl_easy_header(self->handle, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : NULL;
}
