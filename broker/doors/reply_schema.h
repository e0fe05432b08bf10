/* reply_schema.h: JSON Schemas for what operations answer, for OpenAPI and for MCP's structured results. */
#pragma once

#include "broker/calls/operation.h"

/* A new schema. It requires no property, since a call in the background answers {task_id} instead. */
json_t *reply_schema(const struct operation *operation);
json_t *refusal_schema(void);
