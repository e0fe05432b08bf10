#include "broker/store/database.h"

#include "base/map.h"
#include "base/memory.h"
#include "broker/store/migrations.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define APPLICATION_ID 0x43454c4c /* "CELL" */
#define RESERVE_BYTES (2 << 20)
/* Checking takes time in proportion to size. In a larger file, damage is found when a statement meets it. */
#define MAX_CHECKED_BYTES (256 << 20)

struct database {
    sqlite3 *connection;
    char *path;         /* NULL in memory. */
    char *reserve_path; /* NULL in memory. */
    struct map statements;
    bool reserve_held;
    bool synced;
    bool damaged;
};

static int report_damage(struct database *self, const char *detail, struct error *err)
{
    self->damaged = true;
    /* Closing would otherwise write the log into the damaged file. */
    sqlite3_db_config(self->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    return error_set_code(err, ERR_UNAVAILABLE, "database_damaged",
                          "the database %s is damaged (%s), so nothing more is written to it. Restore it from a "
                          "backup, or move it aside to start again without its keys and audit log",
                          self->path ? self->path : "in memory", detail);
}

static int report_full_disk(struct error *err)
{
    return error_set(err, ERR_NO_SPACE, "the disk that holds the state folder is full");
}

static int report_failure(struct database *self, struct error *err)
{
    int code = sqlite3_errcode(self->connection) & 0xff;
    int cause = code == SQLITE_IOERR || code == SQLITE_CANTOPEN ? sqlite3_system_errno(self->connection) : 0;
    if (code == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT)
        return report_full_disk(err);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return report_damage(self, sqlite3_errmsg(self->connection), err);
    return error_set(err, code == SQLITE_BUSY ? ERR_UNAVAILABLE : ERR_INTERNAL, "database: %s%s%s",
                     sqlite3_errmsg(self->connection), cause ? ": " : "", cause ? strerror(cause) : "");
}

static int run_script(struct database *self, const char *sql, struct error *err)
{
    return sqlite3_exec(self->connection, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : report_failure(self, err);
}

static sqlite3_stmt *bound_statement(struct database *self, struct error *err, const char *sql, const char *types,
                                     va_list values)
{
    sqlite3_stmt *statement = map_get(&self->statements, sql);
    if (!statement) {
        if (sqlite3_prepare_v3(self->connection, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL) != SQLITE_OK) {
            report_failure(self, err);
            return NULL;
        }
        map_put(&self->statements, sql, statement);
    }
    for (int i = 0; types[i]; i++) {
        if (types[i] == 't')
            sqlite3_bind_text(statement, i + 1, va_arg(values, const char *), -1, SQLITE_STATIC);
        else
            sqlite3_bind_int64(statement, i + 1, va_arg(values, int64_t));
    }
    return statement;
}

sqlite3_stmt *database_query(struct database *self, struct error *err, const char *sql, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    sqlite3_stmt *statement = bound_statement(self, err, sql, types, values);
    va_end(values);
    return statement;
}

int database_step(struct database *self, sqlite3_stmt *statement, struct error *err)
{
    if (!statement)
        return -1;
    if (self->damaged && !sqlite3_stmt_readonly(statement))
        return report_damage(self, "an earlier statement found that", err);
    int code = sqlite3_step(statement);
    if (code == SQLITE_ROW)
        return 1;
    return code == SQLITE_DONE ? 0 : report_failure(self, err);
}

int database_run(struct database *self, struct error *err, const char *sql, const char *types, ...)
{
    va_list values;
    va_start(values, types);
    auto_statement sqlite3_stmt *statement = bound_statement(self, err, sql, types, values);
    va_end(values);
    return database_step(self, statement, err) < 0 ? -1 : 0;
}

void statement_reset(sqlite3_stmt **statement)
{
    sqlite3_reset(*statement);
}

const char *column_text(sqlite3_stmt *statement, int column)
{
    const char *text = (const char *)sqlite3_column_text(statement, column);
    return text ? text : "";
}

json_t *column_object(struct database *self, sqlite3_stmt *statement, int column, struct error *err)
{
    json_auto_t *value = json_loads(column_text(statement, column), JSON_ALLOW_NUL, NULL);
    if (json_is_object(value))
        return take_ptr(&value);
    auto_free char *detail = xasprintf("a stored %s is not JSON", sqlite3_column_name(statement, column));
    report_damage(self, detail, err);
    return NULL;
}

int database_begin(struct database *self, bool synced, struct error *err)
{
    if (synced != self->synced &&
        run_script(self, synced ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL", err) < 0)
        return -1;
    self->synced = synced;
    return database_run(self, err, "BEGIN", "");
}

int database_commit(struct database *self, struct error *err)
{
    return database_run(self, err, "COMMIT", "");
}

void database_rollback(struct database *self)
{
    if (!sqlite3_get_autocommit(self->connection))
        sqlite3_exec(self->connection, "ROLLBACK", NULL, NULL, NULL);
}

void database_checkpoint(struct database *self)
{
    if (!self->damaged)
        sqlite3_wal_checkpoint_v2(self->connection, NULL, SQLITE_CHECKPOINT_PASSIVE, NULL, NULL);
}

/* Returns an errno value. It asks first, because a failing allocation takes the last free blocks for a moment. */
static int allocate_reserve(int fd)
{
    struct stat file;
    struct statvfs disk;
    if (fstat(fd, &file) < 0 || fstatvfs(fd, &disk) < 0)
        return errno;
    /* Some file systems report no size at all. */
    if (disk.f_blocks > 0 && disk.f_bfree * disk.f_frsize + (uint64_t)file.st_blocks * 512 < RESERVE_BYTES)
        return ENOSPC;
    return posix_fallocate(fd, 0, RESERVE_BYTES);
}

int database_hold_reserve(struct database *self, struct error *err)
{
    if (self->reserve_held || !self->reserve_path)
        return 0;
    auto_fd int fd = open(self->reserve_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0)
        errno = allocate_reserve(fd);
    if (fd < 0 || errno) {
        error_errno(err, "write %s", self->reserve_path);
        unlink(self->reserve_path);
        return err->kind == ERR_NO_SPACE ? report_full_disk(err) : -1;
    }
    self->reserve_held = true;
    return 0;
}

void database_spend_reserve(struct database *self)
{
    if (!self->reserve_path)
        return;
    unlink(self->reserve_path);
    self->reserve_held = false;
}

static int read_integer(struct database *self, const char *sql, int64_t *value, struct error *err)
{
    auto_statement sqlite3_stmt *row = database_query(self, err, sql, "");
    if (database_step(self, row, err) < 0)
        return -1;
    *value = sqlite3_column_int64(row, 0);
    return 0;
}

static int check_pages(struct database *self, struct error *err)
{
    struct stat status;
    if (!self->path || (stat(self->path, &status) == 0 && status.st_size > MAX_CHECKED_BYTES))
        return 0;
    auto_statement sqlite3_stmt *row = database_query(self, err, "PRAGMA quick_check(1)", "");
    if (database_step(self, row, err) < 0)
        return -1;
    const char *verdict = column_text(row, 0);
    const char *last_line = strrchr(verdict, '\n');
    return strcmp(verdict, "ok") == 0 ? 0 : report_damage(self, last_line ? last_line + 1 : verdict, err);
}

/* Only reads, so that a file that is refused stays as it was. */
static int read_format(struct database *self, int64_t *format, struct error *err)
{
    int64_t application = 0, tables = 0, newest = 0;
    if (read_integer(self, "PRAGMA application_id", &application, err) < 0 ||
        read_integer(self, "PRAGMA user_version", format, err) < 0)
        return -1;
    while (migrations[newest])
        newest++;
    if (application == APPLICATION_ID && *format > newest)
        return error_set(err, ERR_UNSUPPORTED,
                         "%s has format %lld, written by a newer cellblock; this one reads up to format %lld",
                         self->path, (long long)*format, (long long)newest);
    if (read_integer(self, "SELECT count(*) FROM sqlite_schema", &tables, err) < 0)
        return -1;
    bool blank = application == 0 && *format == 0 && tables == 0;
    if (!blank && (application != APPLICATION_ID || *format < 1))
        return error_set(err, ERR_INVALID, "%s is not a cellblock database", self->path);
    return check_pages(self, err);
}

static int upgrade(struct database *self, int64_t format, struct error *err)
{
    for (; migrations[format]; format++) {
        auto_free char *script = xasprintf("BEGIN; %s PRAGMA application_id = %d; PRAGMA user_version = %lld; COMMIT",
                                           migrations[format], APPLICATION_ID, (long long)format + 1);
        if (run_script(self, script, err) < 0)
            return error_wrap(err, "bring the database to format %lld", (long long)format + 1);
    }
    return 0;
}

static int create_file(struct database *self, struct error *err)
{
    auto_free char *log_path = xasprintf("%s-wal", self->path);
    struct stat main_file, log;
    /* SQLite would delete a log whose database is gone, and with it the only copy of what it holds. */
    if ((stat(self->path, &main_file) < 0 || main_file.st_size == 0) && stat(log_path, &log) == 0 && log.st_size > 0)
        return error_set(err, ERR_UNAVAILABLE,
                         "the database %s is damaged: it is empty or missing, but %s is not. "
                         "Restore it, or move both aside",
                         self->path, log_path);
    /* SQLite's own default would make it readable by everyone. */
    auto_fd int fd = open(self->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "open %s", self->path) : 0;
}

static int connect_and_upgrade(struct database *self, struct error *err)
{
    if (self->path && create_file(self, err) < 0)
        return -1;
    if (sqlite3_open_v2(self->path ? self->path : ":memory:", &self->connection,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) != SQLITE_OK)
        return report_failure(self, err);
    sqlite3_busy_timeout(self->connection, 2000);
    sqlite3_db_config(self->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    int64_t format = 0;
    if (read_format(self, &format, err) < 0)
        return -1;
    sqlite3_db_config(self->connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    /* A checkpoint syncs the disk while calls wait, so under load it is rare; the store makes one when it is idle. */
    if (run_script(self,
                   "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;"
                   "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON; PRAGMA secure_delete = ON",
                   err) < 0)
        return -1;
    return upgrade(self, format, err);
}

struct database *database_open(const char *folder, struct error *err)
{
    struct database *self = xnew(struct database);
    if (folder) {
        self->path = xasprintf("%s/state.db", folder);
        self->reserve_path = xasprintf("%s/reserve", folder);
    }
    int result = connect_and_upgrade(self, err);
    if (result < 0 && err->kind == ERR_NO_SPACE && self->reserve_path && unlink(self->reserve_path) == 0) {
        database_close(&self);
        return database_open(folder, err);
    }
    if (result < 0)
        database_close(&self);
    return self;
}

static void finalize_statement(void *statement)
{
    sqlite3_finalize(statement);
}

void database_close(struct database **self)
{
    struct database *database = take_ptr(self);
    if (!database)
        return;
    map_free(&database->statements, finalize_statement);
    sqlite3_close(database->connection);
    free(database->path);
    free(database->reserve_path);
    free(database);
}
