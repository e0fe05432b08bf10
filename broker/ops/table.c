#include "broker/ops/resources.h"

#include <string.h>

static const struct operation *const resources[] = {
    run_operations,         exec_operations,     task_operations,    file_operations,      context_operations,
    state_operations,       sandbox_operations,  process_operations, job_operations,       background_job_operations,
    language_operations,    frontend_operations, door_operations,    workspace_operations, snapshot_operations,
    key_operations,         approval_operations, audit_operations,   image_operations,     tool_operations,
    environment_operations, profile_operations,  lasting_operations, session_operations,   verification_operations,
    event_operations,       cell_operations,     reload_operations,  port_operations,
};

const struct operation *operation_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(resources); i++) {
        for (const struct operation *row = resources[i]; row->name; row++) {
            if (index-- == 0)
                return row;
        }
    }
    return NULL;
}

const struct operation *operation_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(resources); i++) {
        for (const struct operation *row = resources[i]; row->name; row++) {
            if (strcmp(row->name, name) == 0)
                return row;
        }
    }
    return NULL;
}
