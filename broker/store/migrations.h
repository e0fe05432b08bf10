/* migrations.h: the history of the database's format. */
#pragma once

/* Entry N takes format N to N + 1, and the list ends with NULL. Released entries never change: add one instead. */
extern const char *const migrations[];
