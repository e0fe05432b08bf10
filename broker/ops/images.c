/* images.c: scaling images for a model. It is done inside the sandbox, since the broker decodes no image. */
#include "base/json.h"
#include "broker/calls/handler.h"
#include "broker/ops/fields.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"
#include "broker/sandboxes/sandbox.h"
#include "kernel_mgr/context/context.h"

#define DEADLINE_MS 20000

static void on_fitted(void *arg, json_t *reply, const struct error *err)
{
    struct call *call = arg;
    json_t *images = json_object_get(reply, "images");
    const char *cause = json_get_text(reply, "error");
    if (err)
        call_fail(call, err);
    else if (json_is_array(images))
        call_reply(call, json_pack("{sO}", "images", images));
    else
        call_refuse(call, ERR_CONFLICT, "the images could not be scaled: %s", cause ? cause : "no answer");
    sandbox_return_helper(call->sandbox);
}

static void fit_images(struct call *call)
{
    struct error err;
    struct context *helper = sandbox_borrow_helper(call->sandbox, &err);
    if (!helper) {
        call_fail(call, &err);
        return;
    }
    json_t *path = json_object_get(call->args, "path");
    if (path)
        json_object_set_new(call->args, "images", json_pack("[{sO}]", "path", path));
    json_auto_t *args = json_pack("{sO? sO sO}", "images", json_object_get(call->args, "images"), "max_side",
                                  json_object_get(call->args, "max_side"), "max_total_bytes",
                                  json_object_get(call->args, "max_total_bytes"));
    context_call(helper, "fit_images", args, call->arrived_ms + DEADLINE_MS, on_fitted, call);
}

static const struct field fit_fields[] = {
    SANDBOX_ID_FIELD,
    { "images", FIELD_ARRAY, .max = 256, .help = "Each is {format, data} or {path}." },
    { "path", FIELD_STRING, .max = 4096 },
    { "max_side", FIELD_INTEGER, .min = 16, .fallback = "1568" },
    { "max_total_bytes", FIELD_INTEGER, .min = 1024, .fallback = "700000" },
    { 0 },
};

// clang-format off
static const struct shape fitted_shape = { MEMBERS(
    { "images", ARRAY_OF(.type = FIELD_ANY) }) };
// clang-format on

const struct operation image_operations[] = {
    { .name = "fit_images",
      .audience = AUDIENCE_ANY_KEY,
      .target = TARGET_SANDBOX,
      .flags = OP_INTERNAL | OP_READ_ONLY,
      .summary = "Scale and recompress images. What comes back is from the sandbox, and untrusted",
      .fields = fit_fields,
      .reply = &fitted_shape,
      .run = fit_images },
    { 0 },
};
