/* resources.h: the rows of the operation table, one array a resource. */
#pragma once

#include "broker/calls/operation.h"

extern const struct operation run_operations[];
extern const struct operation exec_operations[];
extern const struct operation task_operations[];
extern const struct operation file_operations[];
extern const struct operation context_operations[];
extern const struct operation state_operations[];
extern const struct operation sandbox_operations[];
extern const struct operation lasting_operations[];
extern const struct operation process_operations[];
extern const struct operation port_operations[];
extern const struct operation job_operations[], background_job_operations[];
extern const struct operation language_operations[];
extern const struct operation frontend_operations[];
extern const struct operation door_operations[];
extern const struct operation snapshot_operations[];
extern const struct operation workspace_operations[];
extern const struct operation environment_operations[];
extern const struct operation profile_operations[];
extern const struct operation key_operations[];
extern const struct operation session_operations[];
extern const struct operation verification_operations[];
extern const struct operation event_operations[];
extern const struct operation cell_operations[];
extern const struct operation approval_operations[];
extern const struct operation audit_operations[];
extern const struct operation reload_operations[];
extern const struct operation image_operations[];
extern const struct operation tool_operations[];
