/* operation.h: the operation table. One row gives an operation its route, MCP tool, argument checks, policy name and
 * OpenAPI entry. Each file in broker/ops holds the rows of one resource, in an array ended by `{ 0 }`. */
#pragma once

#include "base/schema.h"

struct call;

/* Who may call it. A zeroed row lets only the admin in. */
enum audience { AUDIENCE_ADMIN, AUDIENCE_ANY_KEY };

/* What the table resolves from the arguments, checking the owner, before the handler runs. */
enum target {
    TARGET_NONE,
    TARGET_SANDBOX,          /* `sandbox_id` is live and ready: call->sandbox. `default` is made on first use. */
    TARGET_CONTEXT,          /* The same, and `context_id` exists: call->context. */
    TARGET_SANDBOX_OR_ENDED, /* call->sandbox if it is live, else call->ended_sandbox. */
};

enum tool_group { TOOL_NONE, TOOL_DEFAULT, TOOL_SANDBOXES, TOOL_STATE, TOOL_JOBS, TOOL_CODING, TOOL_LINKS };

enum operation_flag {
    OP_READ_ONLY = 1 << 0,
    OP_DESTRUCTIVE = 1 << 1,
    OP_IDEMPOTENT = 1 << 2,
    OP_STREAMS = 1 << 3,       /* Sends events before its reply: REST offers NDJSON. */
    OP_UPLOADS = 1 << 4,       /* Can take raw bytes through call_upload: the REST body is the content. */
    OP_DOWNLOADS = 1 << 5,     /* Can answer with raw bytes, if the sink takes them. */
    OP_RUNS_CODE = 1 << 6,     /* Audited: gets call->run_id and a receipt. */
    OP_WHILE_PAUSED = 1 << 7,  /* Allowed on a paused sandbox. */
    OP_INTERNAL = 1 << 8,      /* Only doors call it, to finish a call that the policy has already allowed. */
    OP_FEEDS_CODE = 1 << 9,    /* Not audited, but the policy treats it as running code. */
    OP_OBSERVES = 1 << 10,     /* Watching a sandbox is no use of it: the idle clock runs on. */
    OP_WHILE_ASLEEP = 1 << 11, /* It needs no jail, and leaves a sleeping sandbox asleep. Others wake it. */
    OP_KEEPS_FILES = 1 << 12,  /* Like OP_READ_ONLY and OP_WHILE_PAUSED, it cannot change the sandbox's files. */
    OP_ABOUT_CALLER = 1 << 13, /* A policy's `default` does not deny it; only a rule that names it does. */
};

struct operation {
    const char *name; /* In policies, in the audit log and as an MCP tool. */
    /* Optional: another operation that does the same thing. Its rule holds where a policy does not name this one. */
    const char *governed_by;
    const char *method; /* NULL if it has no REST route. */
    /* "/v1/sandboxes/{sandbox_id}/files/{path}". Each {name} is a field; a final {path} takes the rest, or nothing. */
    const char *route;
    int status; /* On success; 0 means 200. */
    enum audience audience;
    enum target target;
    unsigned flags;
    const char *summary; /* One line, for OpenAPI. */
    enum tool_group tool_group;
    const char *tool_help; /* For a model; NULL means the summary. */
    /* Route parameters, query and body together. `agent_id` is accepted by every operation. */
    const struct field *fields;
    size_t body_bytes; /* Optional: the largest JSON body, in place of the setting http.max_json_bytes. */
    /* What it answers. The tests hold every real reply to these. Only a 204 has neither `reply` nor `raw_type`. */
    const struct shape *reply;
    const char *raw_type;              /* The media type of a reply that is not JSON. */
    const struct shape *accepted;      /* The 202 of a call that goes on in the background. */
    const struct shape *const *events; /* With OP_STREAMS: those that REST passes on, as SHAPES(...). */
    /* For one that takes `background`: hands the call over now, since it must wait for approval. Its sandbox is found,
     * but may be asleep. `run` follows if it is approved. */
    int (*open_task)(struct call *call, struct error *err);
    /* Ends the call, now or later, with exactly one call_reply or call_fail. */
    void (*run)(struct call *call);
};

/* The rows in a fixed order; NULL past the end. */
const struct operation *operation_at(size_t index);
/* NULL if there is none. */
const struct operation *operation_named(const char *name);
