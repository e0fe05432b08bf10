#include "broker/doors/terminal/entries.h"

#include "base/clock.h"
#include "base/json.h"

#include <string.h>

const char *entry_type(const json_t *entry)
{
    return strcmp(json_get_text(entry, "type"), "folder") == 0 || json_get_bool(entry, "leads_to_folder") ? "directory"
                                                                                                          : "file";
}

json_t *entry_describe(const json_t *entry, const char *name_key, const char *name)
{
    int64_t modified_us = 0;
    clock_parse(json_get_text(entry, "modified_at"), &modified_us);
    return json_pack("{ss ss sO sI}", name_key, name, "type", entry_type(entry), "size", json_object_get(entry, "size"),
                     "modified", (json_int_t)(modified_us / 1000000));
}
