/* config.h: the config file, checked against each module's settings and completed with their defaults. */
#pragma once

#include "base/log.h"
#include "base/schema.h"

extern const struct field config_fields[];

/* A NULL `path` gives the defaults. A fault is ERR_INVALID, and reads "PATH, line N: key: what is wrong". */
json_t *config_load(const char *path, struct error *err);
/* After flags have been laid over it. */
MUST_USE int config_recheck(json_t *config, struct error *err);
void config_set_log_level(const json_t *config, enum log_level fallback);
/* For a server: refuses a mount that would show `state_folder`, which must exist, to a sandbox. */
MUST_USE int config_check_state_is_hidden(const json_t *config, const char *state_folder, struct error *err);
