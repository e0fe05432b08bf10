/* request.h: what every call about a file has in common: its path, its reach and how it fails. */
#pragma once

#include "broker/calls/handler.h"
#include "broker/sandboxes/sandbox.h"
#include "sandbox/files/files.h"

/* The call's `path`. */
const char *files_path_of(const struct call *call);
/* A new string: the bytes that the named argument spells (see file_name.h). */
char *files_bytes_of(const struct call *call, const char *argument);
/* A new string: the last name in `path`, to save it under. */
char *files_name_of(const struct call *call);
/* For reading. The folders that the operator mounted need no `read_only_folders`. */
enum file_reach files_reach_of(const struct call *call);
/* Steals `reply`, and sends it once no later run can take what this call wrote for its own work. */
void files_reply_after_change(struct call *call, json_t *reply);
/* Ends the call with a fault of the file layer, or with the sandbox's end if that is the true cause. */
void files_fail(struct call *call, const struct error *err);
