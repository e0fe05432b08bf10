/* mount_rules.h: where a host path may be shown inside a jail. */
#pragma once

#include "base/error.h"
#include "base/string_list.h"
#include "sandbox/wire/spec.h"

/* Checks the mounts, and appends each one's host path and tidied inside path, parents first and none twice. */
MUST_USE int mount_rules_list(const struct jail_mount *mounts, size_t count, struct strings *out, struct error *err);
