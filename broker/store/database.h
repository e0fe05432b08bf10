/* database.h: the SQLite connection: its format, its statements and what a full disk does to it.
 * Only one thread may use it at a time. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <sqlite3.h>
#include <stdbool.h>
#include <stdint.h>

struct database;

/* Opens, checks and upgrades the database in `folder`; with NULL, makes one in memory. */
struct database *database_open(const char *folder, struct error *err);
void database_close(struct database **self);

/* Returns the statement for `sql`, ready to step, or NULL. Each letter of `types` binds one argument: `t` is a
 * string (NULL allowed) that outlives the statement's use, and `i` an int64_t. Hold the result in `auto_statement`. */
sqlite3_stmt *database_query(struct database *self, struct error *err, const char *sql, const char *types, ...);
/* 1 for a row, 0 at the end, or -1. A NULL statement gives -1 and leaves `err` as database_query filled it. */
MUST_USE int database_step(struct database *self, sqlite3_stmt *statement, struct error *err);
/* Both of the above, for a statement with no result. */
MUST_USE int database_run(struct database *self, struct error *err, const char *sql, const char *types, ...);

void statement_reset(sqlite3_stmt **statement);
#define auto_statement __attribute__((cleanup(statement_reset)))

/* Never NULL. */
const char *column_text(sqlite3_stmt *statement, int column);
/* A new object, or NULL if the stored text is not one, which counts as damage. */
json_t *column_object(struct database *self, sqlite3_stmt *statement, int column, struct error *err);

/* A commit always survives the end of this process. A `synced` one also survives a power cut. */
MUST_USE int database_begin(struct database *self, bool synced, struct error *err);
MUST_USE int database_commit(struct database *self, struct error *err);
void database_rollback(struct database *self);
/* Moves the write-ahead log into the main file and syncs both. */
void database_checkpoint(struct database *self);

/* Some disk space is held in reserve, so that what was begun can be recorded after the disk has filled.
 * Holding it fails with ERR_NO_SPACE until there is room again. */
MUST_USE int database_hold_reserve(struct database *self, struct error *err);
void database_spend_reserve(struct database *self);
