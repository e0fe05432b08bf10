/* shapes.h: the replies and events about sandboxes and what runs in them, which several resources share.
 * A shape that one resource alone uses stands beside its rows. */
#pragma once

#include "base/schema.h"

// clang-format off
#define NOTICE_MEMBERS \
    { "notices", ARRAY_OF(.type = FIELD_STRING), .help = "Sentences for a model or a person." }, \
    { "notice_codes", ARRAY_OF(.type = FIELD_STRING), .help = "A stable code for each notice." }
#define EVENT_TYPE(word) { "type", FIELD_STRING, CHOICES(word) }
/* The reply that page_of makes. */
#define PAGE_OF(list_name, item_shape) (&(const struct shape){ MEMBERS( \
    { list_name, ARRAY_OF(.shape = (item_shape)) }, \
    { "next_cursor", FIELD_STRING, .nullable = true, .help = "The `cursor` of the next page." }) })
// clang-format on

extern const struct shape limits_shape;
/* For the reply about work in the background, while it waits for approval. */
extern const struct shape approval_ticket_shape;
#define APPROVAL_MEMBERS                                                                                               \
    { "approval", .shape = &approval_ticket_shape, .optional = true, .help = "While it waits for one." },              \
        { "notices", ARRAY_OF(.type = FIELD_TEXT), .optional = true },                                                 \
    {                                                                                                                  \
        "notice_codes", ARRAY_OF(.type = FIELD_STRING), .optional = true                                               \
    }

extern const struct shape refusal_shape;
extern const struct shape sandbox_shape, sandbox_metrics_shape, context_shape, loss_shape;
extern const struct shape run_shape, exit_shape, command_shape;
extern const struct shape task_started_shape, task_summary_shape, task_shape;
extern const struct shape process_started_shape, process_shape, process_exit_shape;

extern const struct shape watching_event;
extern const struct shape text_event, result_event, tool_call_event, process_started_event, process_output_event;
