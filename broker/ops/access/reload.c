#include "base/json.h"
#include "broker/broker.h"
#include "broker/ops/access/key_scope.h"
#include "broker/ops/resources.h"
#include "broker/ops/shapes.h"

static void on_reloaded(void *call, json_t *reply, const struct error *err)
{
    /* Only the names of the settings: their values may be secrets. */
    if (!err)
        call_record_action(call, json_pack("{so}", "changed", json_deep_copy(json_object_get(reply, "changed"))));
    call_answer(call, reply, err);
}

static void reload_config(struct call *call)
{
    if (call->broker->reload)
        call->broker->reload(call->broker, on_reloaded, call);
    else
        call_refuse(call, ERR_UNSUPPORTED, "only `cellblock serve` can read its configuration again");
}

// clang-format off
static const struct shape reloaded_shape = { "Reloaded", MEMBERS(
    { "changed", ARRAY_OF(.type = FIELD_STRING), .help = "The settings that now differ, such as profiles.NAME." },
    NOTICE_MEMBERS) };
// clang-format on

const struct operation reload_operations[] = {
    { .name = "reload_config",
      .method = "POST",
      .route = "/v1/reload",
      .flags = OP_IDEMPOTENT,
      .summary = "Read the configuration file again, and apply all of it or none.",
      .fields = (const struct field[]){ { 0 } },
      .reply = &reloaded_shape,
      .run = reload_config },
    { 0 },
};
