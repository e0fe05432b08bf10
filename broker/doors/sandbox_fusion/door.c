/* SandboxFusion's /run_code, at /sandbox-fusion. Each run is a job. */
#include "base/memory.h"
#include "broker/doors/sandbox_fusion/translate.h"
#include "broker/doors/visit.h"
#include "broker/http/basic_auth.h"

#include <string.h>
#include <strings.h>

enum { GATEWAY_TIMEOUT = 504 };

static void on_run(struct visit *visit, const json_t *job)
{
    visit_reply(visit, 200, fusion_reply(job));
}

static void start_run(struct visit *visit)
{
    struct error err;
    json_t *args = fusion_job_args(visit->body, &err);
    if (args)
        visit_call(visit, "run_job", args, (struct step){ .done = on_run });
    else
        visit_refuse(visit, &err);
}

static void run(struct visit *visit)
{
    visit_read_json(visit, start_run);
}

static void ping(struct visit *visit)
{
    http_reply(visit->request, 200, "application/json", "\"pong\"", strlen("\"pong\""));
}

/* Its clients take a URL and nothing else, so the key may be that URL's password. */
static bool admit(struct visit *visit)
{
    auto_buffer struct buffer user = { 0 };
    const char *key = http_api_key(visit->request);
    if (!key)
        key = basic_auth_read(http_header(visit->request, "Authorization"), &user);
    return visit_authenticate(visit, key);
}

/* verl asks again after a 504, and scores any other status as a failed solution. These jobs never ran. */
static void refuse(struct visit *visit, const struct error *err)
{
    static const char *const passing[] = { "queue_full", "queue_timeout", "rate_limited", "draining" };
    bool is_busy = false;
    for (size_t i = 0; i < COUNT_OF(passing); i++)
        is_busy |= strcmp(err->code, passing[i]) == 0;
    http_refuse_as(visit->request, is_busy ? GATEWAY_TIMEOUT : error_http_status(err), err);
}

static json_t *describe_error(const struct http_request *request, const struct error *err)
{
    (void)request;
    return fusion_refusal(err);
}

static const struct route routes[] = {
    { "POST", "/run_code", .handle = run },
    { "POST", "/run_jupyter", .is_public = true,
      .unsupported = "only /run_code is served; for cells, use /v1/sandboxes" },
    { "GET", "/v1/ping", ping, .is_public = true },
    { 0 },
};

const struct door sandbox_fusion_door = {
    .name = "sandbox-fusion",
    .prefixes = { "/sandbox-fusion" },
    .routes = { routes },
    .admit = admit,
    .refuse = refuse,
    .describe_error = describe_error,
};
