/* sessions.c: signing in and out. A session can do no more than its key, so no policy is asked. */
#include "broker/access/sessions.h"

#include "base/json.h"
#include "broker/access/principal.h"
#include "broker/broker.h"
#include "broker/calls/handler.h"
#include "broker/ops/resources.h"

static void create_session(struct call *call)
{
    const struct principal *holder = call->principal;
    bool once = json_get_bool(call->args, "once");
    json_t *session = sessions_open(call->broker->sessions, holder, once);
    call_record_action(call, json_pack("{sO sb}", "expires_at", json_object_get(session, "expires_at"), "once", once));
    json_object_update_new(
        session, json_pack("{ss ss sb}", "key_id", holder->key_id, "key_name", holder->name, "admin", holder->admin));
    call_reply(call, session);
}

static void delete_session(struct call *call)
{
    struct error err;
    if (sessions_close(call->broker->sessions, call->principal, json_get_text(call->args, "session_id"), &err) < 0)
        call_fail(call, &err);
    else
        call_reply(call, NULL);
}

// clang-format off
static const struct field create_fields[] = {
    { "once", FIELD_BOOLEAN, .help = "For a sign-in link: the token serves one request, within two minutes." },
    { 0 },
};
static const struct field delete_fields[] = { { "session_id", FIELD_STRING, .required = true, .max = 64 }, { 0 } };

static const struct shape session_shape = { "Session", MEMBERS(
    { "session_id", .type = FIELD_STRING },
    { "token", FIELD_STRING, .help = "Send it in place of the key. It is never shown again." },
    { "expires_at", .type = FIELD_STRING },
    { "key_id", .type = FIELD_STRING },
    { "key_name", .type = FIELD_STRING },
    { "admin", .type = FIELD_BOOLEAN }) };
// clang-format on

const struct operation session_operations[] = {
    { .name = "create_session",
      .method = "POST",
      .route = "/v1/sessions",
      .status = 201,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL,
      .summary = "Get a token that stands in for this key for 12 hours, or until the key is rotated or revoked",
      .fields = create_fields,
      .reply = &session_shape,
      .run = create_session },
    { .name = "delete_session",
      .method = "DELETE",
      .route = "/v1/sessions/{session_id}",
      .status = 204,
      .audience = AUDIENCE_ANY_KEY,
      .flags = OP_INTERNAL | OP_DESTRUCTIVE,
      .summary = "End one of this key's sessions",
      .fields = delete_fields,
      .run = delete_session },
    { 0 },
};
