#include "broker/cli/client/server_request.h"

#include "base/memory.h"

#include <stdint.h>
#include <string.h>

#define CONNECT_TIMEOUT_S 10L

static bool is_on_this_machine(const char *url)
{
    static const char *const hosts[] = { "127.0.0.1:", "localhost:", "[::1]:", "0.0.0.0:", "[::]:" };
    const char *separator = strstr(url, "://");
    for (size_t i = 0; separator && i < COUNT_OF(hosts); i++)
        if (strncmp(separator + 3, hosts[i], strlen(hosts[i])) == 0)
            return true;
    return false;
}

void server_request_init(struct server_request *self, const char *url, const char *key, curl_write_callback write,
                         void *owner)
{
    *self = (struct server_request){ .handle = curl_easy_init(), .lines = { .limit = SIZE_MAX } };
    curl_easy_setopt(self->handle, CURLOPT_URL, url);
    curl_easy_setopt(self->handle, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(self->handle, CURLOPT_USERAGENT, "cellblock/" CELLBLOCK_VERSION);
    curl_easy_setopt(self->handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(self->handle, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(self->handle, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(self->handle, CURLOPT_ERRORBUFFER, self->failure);
    curl_easy_setopt(self->handle, CURLOPT_WRITEFUNCTION, write);
    curl_easy_setopt(self->handle, CURLOPT_WRITEDATA, owner);
    curl_easy_setopt(self->handle, CURLOPT_PRIVATE, owner);
    /* An http_proxy would be handed the key, and could not reach our loopback anyway. */
    if (is_on_this_machine(url))
        curl_easy_setopt(self->handle, CURLOPT_NOPROXY, "*");
    auto_free char *credentials = xasprintf("Bearer %s", key);
    server_request_add_header(self, "Authorization", credentials);
}

void server_request_add_header(struct server_request *self, const char *name, const char *value)
{
    if (!value)
        return;
    auto_free char *line = xasprintf("%s: %.*s", name, (int)strcspn(value, "\r\n"), value);
    self->headers = curl_slist_append(self->headers, line);
}

void server_request_set_json(struct server_request *self, const char *text, size_t size)
{
    server_request_add_header(self, "Content-Type", "application/json");
    curl_easy_setopt(self->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
    curl_easy_setopt(self->handle, CURLOPT_COPYPOSTFIELDS, text);
}

void server_request_start(struct server_request *self, CURLM *group)
{
    self->group = group;
    curl_easy_setopt(self->handle, CURLOPT_HTTPHEADER, self->headers);
    curl_multi_add_handle(group, self->handle);
}

void server_request_free(struct server_request *self)
{
    if (self->group)
        curl_multi_remove_handle(self->group, self->handle);
    curl_easy_cleanup(self->handle);
    curl_slist_free_all(self->headers);
    buffer_free(&self->received);
    lines_free(&self->lines);
}

int server_request_status(const struct server_request *self)
{
    long status = 0;
    curl_easy_getinfo(self->handle, CURLINFO_RESPONSE_CODE, &status);
    return (int)status;
}

bool server_request_type_is(const struct server_request *self, const char *content_type)
{
    char *actual = NULL;
    curl_easy_getinfo(self->handle, CURLINFO_CONTENT_TYPE, &actual);
    size_t size = strlen(content_type);
    return actual && strcspn(actual, "; \t") == size && strncasecmp(actual, content_type, size) == 0;
}

int server_request_failure(const struct server_request *self, const char *url, CURLcode code, struct error *err)
{
    bool reached = code != CURLE_COULDNT_CONNECT && code != CURLE_COULDNT_RESOLVE_HOST && code != CURLE_URL_MALFORMAT;
    return error_set_code(err, ERR_UNAVAILABLE, "no_server", "%s the server at %s: %s",
                          reached ? "lost the connection to" : "cannot reach", url,
                          *self->failure ? self->failure : curl_easy_strerror(code));
}

int server_requests_advance(CURLM *group, void (*ended)(void *owner, CURLcode code))
{
    int count = 0, left = 0;
    curl_multi_perform(group, &left);
    for (CURLMsg *message; (message = curl_multi_info_read(group, &left)); count++) {
        char *owner = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
        ended(owner, message->data.result);
    }
    return count;
}

void server_requests_wait(CURLM *group, int fd, int timeout_ms)
{
    struct curl_waitfd extra = { .fd = fd, .events = CURL_WAIT_POLLIN };
    curl_multi_poll(group, &extra, fd >= 0, timeout_ms, NULL);
}
