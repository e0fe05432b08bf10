#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "base/whole_file.h"
#include "broker/audit/digest.h"
#include "broker/audit/signature.h"
#include "broker/audit/transcript.h"
#include "broker/audit/verifier.h"
#include "broker/cli/commands/commands.h"
#include "broker/cli/commands/subcommand.h"
#include "broker/cli/run/local_files.h"
#include "broker/cli/run/source_text.h"
#include "broker/store/store.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#define MAX_WHOLE_FILE_BYTES ((size_t)1 << 30)

struct check {
    const char *public_key_path, *code_path, *reply_path, *transcript_path;
    struct strings expected_paths, file_paths;
    double after_seq;
    EVP_PKEY *key;
};

/* JSON values one after another. An export may be larger than memory, so it is not read whole. */
struct input {
    FILE *file;
    struct buffer converted;
    size_t values_read;
};

static void check_free(struct check *self)
{
    strings_free(&self->expected_paths);
    strings_free(&self->file_paths);
    EVP_PKEY_free(self->key);
}

static void input_close(struct input *self)
{
    if (self->file)
        fclose(take_ptr(&self->file));
    buffer_free(&self->converted);
}

static int input_open(struct input *self, const char *path, struct error *err)
{
    self->file = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "re");
    if (!self->file)
        return error_errno(err, "open it");
    int first = ungetc(getc(self->file), self->file);
    if (ferror(self->file))
        return error_errno(err, "read it");
    if (first < 0x80)
        return 0;
    /* A byte order mark, as a Windows shell or editor writes. */
    auto_buffer struct buffer saved = { 0 };
    for (size_t size = 1; size > 0 && saved.size < MAX_WHOLE_FILE_BYTES; buffer_resize(&saved, saved.size + size))
        size = fread(buffer_reserve(&saved, BUFSIZ), 1, BUFSIZ, self->file);
    fclose(self->file);
    utf8_from_saved_file(&self->converted, saved.data, saved.size);
    buffer_append_text(&self->converted, "\n");
    self->file = fmemopen(self->converted.data, self->converted.size, "r");
    return self->file ? 0 : error_errno(err, "read it");
}

static bool input_ended(struct input *self)
{
    int next;
    while (isspace(next = getc(self->file)))
        continue;
    return ungetc(next, self->file) == EOF;
}

static json_t *input_next(struct input *self, struct error *err)
{
    json_error_t fault;
    self->values_read++;
    json_t *value = json_loadf(self->file, JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &fault);
    if (!value)
        error_set(err, ERR_INVALID, "this is not JSON, or is cut short (%s)", fault.text);
    return value;
}

static json_t *read_json_file(const char *path, struct error *err)
{
    __attribute__((cleanup(input_close))) struct input input = { 0 };
    json_t *value = input_open(&input, path, err) < 0 ? NULL : input_next(&input, err);
    if (!value)
        error_wrap(err, "%s", path);
    return value;
}

static EVP_PKEY *load_key(const char *public_key_path, const char *state_dir, struct error *err)
{
    if (public_key_path) {
        auto_buffer struct buffer pem = { 0 };
        if (file_read_text(public_key_path, 1 << 16, &pem, err) < 0)
            return NULL;
        return public_key_parse(buffer_text(&pem), err);
    }
    auto_free char *folder = state_dir ? xstrdup(state_dir) : store_default_folder();
    auto_free char *path = xasprintf("%s/" SIGNING_KEY_FILE, folder);
    EVP_PKEY *key = signing_key_read(path, err);
    if (!key)
        error_wrap(err, "give --public-key FILE, which `cellblock audit public-key` prints");
    return key;
}

static int compare_hash(const json_t *record, const char *member, const char *sha256, const char *path,
                        struct error *err)
{
    const char *recorded = json_get_text(record, member);
    if (recorded && strcmp(recorded, sha256) == 0)
        return 0;
    return error_set(err, ERR_INVALID, "%s does not match the receipt's %s", path, member);
}

static int compare_text(const char *path, const json_t *record, struct error *err)
{
    auto_buffer struct buffer saved = { 0 }, text = { 0 };
    if (file_read(path, MAX_WHOLE_FILE_BYTES, &saved, err) < 0)
        return -1;
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(sha256, buffer_text(&saved), saved.size);
    if (compare_hash(record, "code_sha256", sha256, path, err) == 0)
        return 0;
    /* A client that reads it as text drops its byte order mark, and keeps its line ends. */
    utf8_from_saved_file(&text, buffer_text(&saved), saved.size);
    sha256_hex(sha256, buffer_text(&text), text.size);
    if (compare_hash(record, "code_sha256", sha256, path, err) == 0)
        return 0;
    /* What `cellblock run` makes of it. */
    auto_buffer struct buffer script = { 0 };
    struct error unreadable;
    if (source_text_decode(&script, buffer_text(&saved), saved.size, &unreadable) < 0)
        return -1;
    sha256_hex(sha256, buffer_text(&script), script.size);
    return compare_hash(record, "code_sha256", sha256, path, err);
}

static int compare_code(const struct check *self, const json_t *record, struct error *err)
{
    if (self->file_paths.count == 0 && compare_text(self->code_path, record, err) == 0)
        return 0;
    const char *operation = json_get_text(record, "operation");
    if (!operation || strcmp(operation, "run_job") != 0)
        return self->file_paths.count ? error_set(err, ERR_INVALID, "--file goes with a job, and this is none") : -1;
    json_auto_t *files = local_files_read(self->code_path, &self->file_paths, err);
    if (!files)
        return -1;
    char sha256[SHA256_HEX_SIZE];
    digest_code(sha256, files);
    if (compare_hash(record, "code_sha256", sha256, self->code_path, err) == 0)
        return 0;
    return error_wrap(err, "a job's hash also covers its files' names, and each --file in order");
}

static int compare_transcript(const char *path, const json_t *record, struct error *err)
{
    json_auto_t *transcript = read_json_file(path, err);
    if (!transcript)
        return -1;
    return transcript_verify(transcript, record, err) < 0 ? error_wrap(err, "%s", path) : 0;
}

static int compare_files(const struct check *self, const json_t *record, struct error *err)
{
    if (self->code_path && compare_code(self, record, err) < 0)
        return -1;
    if (self->transcript_path && compare_transcript(self->transcript_path, record, err) < 0)
        return -1;
    if (!self->reply_path)
        return 0;
    json_auto_t *reply = read_json_file(self->reply_path, err);
    if (!reply)
        return -1;
    char sha256[SHA256_HEX_SIZE];
    digest_output(sha256, reply);
    return compare_hash(record, "output_sha256", sha256, self->reply_path, err);
}

static char *describe_receipt(const json_t *record)
{
    static const char *const shown[] = { "type", "operation", "outcome", "key_id", "run_id", "at" };
    struct buffer summary = { 0 };
    buffer_printf(&summary, "one receipt, record %lld:", (long long)json_get_integer(record, "seq", 0));
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        if (json_get_text(record, shown[i]))
            buffer_printf(&summary, " %s=%s", shown[i], json_get_text(record, shown[i]));
    }
    return buffer_take(&summary);
}

static char *verify_export(const struct check *self, struct input *input, json_t *first, struct error *err)
{
    auto_verifier struct verifier *verifier = verifier_new(self->key, (int64_t)self->after_seq);
    for (size_t i = 0; i < self->expected_paths.count; i++) {
        json_auto_t *receipt = read_json_file(self->expected_paths.items[i], err);
        if (!receipt)
            return NULL;
        if (verifier_expect(verifier, receipt, err) < 0) {
            error_wrap(err, "%s", self->expected_paths.items[i]);
            return NULL;
        }
    }
    int result = verifier_add(verifier, first, err);
    while (result == 0 && !input_ended(input)) {
        json_auto_t *line = input_next(input, err);
        result = line ? verifier_add(verifier, line, err) : -1;
    }
    if (result == 0)
        return verifier_finish(verifier, err);
    error_wrap(err, "line %zu", input->values_read);
    return NULL;
}

/* Returns a new sentence that says what was verified, or NULL. */
static char *verify_input(const struct check *self, struct input *input, struct error *err)
{
    json_auto_t *first = input_next(input, err);
    if (!first)
        return NULL;
    bool alone = input_ended(input) && self->expected_paths.count == 0 && self->after_seq == 0;
    json_auto_t *record = alone ? receipt_verify(self->key, first, err) : NULL;
    if (alone && !record)
        return NULL;
    if (json_object_get(record, "seq"))
        return compare_files(self, record, err) < 0 ? NULL : describe_receipt(record);
    if (!self->code_path && !self->reply_path && !self->transcript_path)
        return verify_export(self, input, first, err);
    error_set(err, ERR_INVALID, "--code, --reply and --transcript go with one receipt, and this is an export");
    return NULL;
}

int cli_verify(int argc, char **argv)
{
    auto_broker_flags struct broker_flags server = { 0 };
    __attribute__((cleanup(check_free))) struct check check = { 0 };
    const struct flag flags[] = {
        { "public-key", 0, "FILE", "the broker's public key (default: from the state folder)",
          .text = &check.public_key_path },
        { "code", 0, "FILE", "the receipt must be for this code", .text = &check.code_path },
        { "file", 0, "FILE", "and for this --file of `cellblock job` (repeatable)", .list = &check.file_paths },
        { "reply", 0, "FILE", "the receipt must be for this JSON reply", .text = &check.reply_path },
        { "transcript", 0, "FILE", "the receipt must be for this JSON transcript", .text = &check.transcript_path },
        { "expect", 0, "RECEIPT", "the export must hold this receipt (repeatable)", .list = &check.expected_paths },
        { "after", 0, "SEQ", "the export was made with this --after", .number = &check.after_seq },
        STATE_DIR_FLAG(server),
        { 0 },
    };
    const struct usage usage = { "verify",
                                 "FILE",
                                 "Checks a receipt or an audit export, with no server. FILE may be - for stdin.\n"
                                 "Exits with 1 if a record was altered, removed or reordered.",
                                 flags,
                                 .min_operands = 1,
                                 .max_operands = 1 };
    auto_strings struct strings operands = { 0 };
    int code = flags_parse(&usage, argc, argv, &operands);
    if (code != FLAGS_PARSED)
        return code;
    if (check.after_seq > 1e18)
        return usage_error(&usage, "--after takes the number of a record");
    if (check.file_paths.count > 0 && !check.code_path)
        return usage_error(&usage, "--file goes with --code");
    struct error err;
    if (!(check.key = load_key(check.public_key_path, server.state_dir, &err)))
        return usage_error(&usage, "%s", err.message);
    __attribute__((cleanup(input_close))) struct input input = { 0 };
    if (input_open(&input, operands.items[0], &err) < 0)
        return usage_error(&usage, "%s: %s", operands.items[0], err.message);
    auto_free char *summary = verify_input(&check, &input, &err);
    if (!summary) {
        error_wrap(&err, "%s is NOT valid", operands.items[0]);
        report_error(&err);
        return EXIT_CODE_FAILED;
    }
    print_plain_line("valid: %s", summary);
    return EXIT_SUCCESS;
}
