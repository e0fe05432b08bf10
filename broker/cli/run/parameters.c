#include "broker/cli/run/parameters.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "broker/cli/print.h"
#include "broker/cli/run/run_input.h"

#include <ctype.h>
#include <float.h>
#include <string.h>
#include <strings.h>

#define MAX_FILE_BYTES ((size_t)1 << 20)
#define MAX_EXACT_DOUBLE ((json_int_t)1 << 53)

/* How a language writes a value. */
struct dialect {
    const char *names[8];
    const char *comment, *keyword, *assign, *end;
    const char *yes, *no, *nothing;
    const char *list[2], *map[2], *pair[3];
    const char *name_marks; /* What a name may hold besides letters, digits and "_". */
    bool is_shell, marks_long, has_only_doubles;
    bool repeats_keyword; /* A name can be declared again only in the way that it was. */
};

// clang-format off
static const struct dialect dialects[] = {
    { { "python", "python3", "py", "py3" }, "#", "", " = ", "", "True", "False", "None",
      { "[", "]" }, { "{", "}" }, { "", ": ", "" }, .name_marks = "" },
    { { "r", "ir", "rscript" }, "#", "", " = ", "", "TRUE", "FALSE", "NULL",
      { "list(", ")" }, { "list(", ")" }, { "", " = ", "" }, .name_marks = ".", .has_only_doubles = true },
    { { "javascript", "js", "node", "nodejs", "typescript", "ts", "deno" }, "//", "var ", " = ", ";", "true", "false", "null",
      { "[", "]" }, { "{", "}" }, { "[", "]: ", "" }, .name_marks = "$", .has_only_doubles = true, .repeats_keyword = true },
    { { "java" }, "//", "var ", " = ", ";", "true", "false", "(Object) null",
      { "java.util.Arrays.asList(", ")" }, { "java.util.Map.ofEntries(", ")" }, { "java.util.Map.entry(", ", ", ")" },
      .name_marks = "$", .marks_long = true },
    { { "bash", "sh", "shell" }, "#", "", "=", "", "true", "false", "''",
      .name_marks = "", .is_shell = true },
};
// clang-format on

void parameter_flags_free(struct parameter_flags *self)
{
    strings_free(&self->files);
    strings_free(&self->typed);
    strings_free(&self->raw);
}

static int read_file(json_t *parameters, const char *path, struct error *err)
{
    auto_buffer struct buffer bytes = { 0 }, text = { 0 };
    if (input_read_file(path, MAX_FILE_BYTES, &bytes, err) < 0)
        return -1;
    utf8_from_saved_file(&text, buffer_text(&bytes), bytes.size);
    json_auto_t *values = json_parse_request(buffer_text(&text), text.size, err);
    if (!values)
        return error_wrap(err, "%s must be JSON", path);
    if (!json_is_object(values))
        return error_set(err, ERR_INVALID, "%s must hold an object of names and values", path);
    return json_object_update(parameters, values);
}

/* NULL for a number that is out of range. */
static json_t *typed_value(const char *text)
{
    if (strcmp(text, "True") == 0 || strcmp(text, "False") == 0)
        return json_boolean(*text == 'T');
    if (strcmp(text, "None") == 0)
        return json_null();
    if (!*text || text[strspn(text, "0123456789+-.eE")])
        return json_string(text);
    char *end = NULL;
    errno = 0;
    long long integer = strtoll(text, &end, 10);
    if (!*end)
        return errno ? NULL : json_integer(integer);
    double real = strtod(text, &end);
    return *end ? json_string(text) : json_real(real);
}

static int read_pairs(json_t *parameters, const struct strings *pairs, bool typed, struct error *err)
{
    for (size_t i = 0; i < pairs->count; i++) {
        const char *pair = pairs->items[i], *text = strchr(pair, '=') + 1;
        auto_free char *name = xmemdup(pair, strcspn(pair, "="));
        if (utf8_valid_prefix(pair, strlen(pair)) < strlen(pair))
            return error_set(err, ERR_INVALID, "the parameter %s is not UTF-8", name);
        json_t *value = typed ? typed_value(text) : json_string(text);
        if (!value)
            return error_set(err, ERR_INVALID, "the parameter %s is too large a number; --param-raw passes text", name);
        json_object_set_new(parameters, name, value);
    }
    return 0;
}

json_t *parameters_read(const struct parameter_flags *flags, struct error *err)
{
    json_auto_t *parameters = json_object();
    for (size_t i = 0; i < flags->files.count; i++)
        if (read_file(parameters, flags->files.items[i], err) < 0)
            return NULL;
    if (read_pairs(parameters, &flags->typed, true, err) < 0 || read_pairs(parameters, &flags->raw, false, err) < 0)
        return NULL;
    return take_ptr(&parameters);
}

/* The fewest digits that read back as the same number. */
static void write_real(struct buffer *out, const json_t *value)
{
    size_t start = out->size;
    for (size_t digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        buffer_resize(out, start);
        json_append(out, value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(digits));
        if (strtod(out->data + start, NULL) == json_real_value(value))
            return;
    }
}

static void write_shell_word(struct buffer *out, const char *text)
{
    buffer_append_text(out, "$'");
    for (; *text; text++) {
        if (iscntrl((unsigned char)*text))
            buffer_printf(out, "\\x%02x", (unsigned char)*text);
        else
            buffer_printf(out, "%s%c", strchr("\\'", *text) ? "\\" : "", *text);
    }
    buffer_append_text(out, "'");
}

static int write_value(struct buffer *out, const struct dialect *dialect, json_t *value, struct error *err);

static int write_list(struct buffer *out, const struct dialect *dialect, json_t *list, struct error *err)
{
    buffer_append_text(out, dialect->list[0]);
    for (size_t i = 0; i < json_array_size(list); i++) {
        buffer_append_text(out, i > 0 ? ", " : "");
        if (write_value(out, dialect, json_array_get(list, i), err) < 0)
            return -1;
    }
    buffer_append_text(out, dialect->list[1]);
    return 0;
}

static int write_map(struct buffer *out, const struct dialect *dialect, json_t *map, struct error *err)
{
    buffer_append_text(out, dialect->map[0]);
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach (map, key, value) {
        json_auto_t *name = json_string(key);
        buffer_printf(out, "%s%s", separator, dialect->pair[0]);
        json_append(out, name, JSON_ENCODE_ANY);
        buffer_append_text(out, dialect->pair[1]);
        if (write_value(out, dialect, value, err) < 0)
            return -1;
        buffer_append_text(out, dialect->pair[2]);
        separator = ", ";
    }
    buffer_append_text(out, dialect->map[1]);
    return 0;
}

static int write_integer(struct buffer *out, const struct dialect *dialect, json_int_t number, struct error *err)
{
    if (dialect->has_only_doubles && (number > MAX_EXACT_DOUBLE || number < -MAX_EXACT_DOUBLE))
        return error_set(err, ERR_INVALID, "this language would round %lld; pass it as text", number);
    buffer_printf(out, "%lld%s", number, dialect->marks_long && number != (int32_t)number ? "L" : "");
    return 0;
}

/* Every language but the shell reads JSON's strings as its own. */
static int write_value(struct buffer *out, const struct dialect *dialect, json_t *value, struct error *err)
{
    const char *text = json_string_value(value);
    bool is_nested = json_is_array(value) || json_is_object(value);
    if (dialect->is_shell && (is_nested || (text && strlen(text) < json_string_length(value))))
        return error_set(err, ERR_INVALID, "bash takes no lists, objects or NUL characters");
    if (is_nested)
        return (json_is_array(value) ? write_list : write_map)(out, dialect, value, err);
    if (json_is_integer(value))
        return write_integer(out, dialect, json_integer_value(value), err);
    if (json_is_real(value))
        write_real(out, value);
    else if (text && dialect->is_shell)
        write_shell_word(out, text);
    else if (text)
        json_append(out, value, JSON_ENCODE_ANY);
    else
        buffer_append_text(out, json_is_null(value)   ? dialect->nothing
                                : json_is_true(value) ? dialect->yes
                                                      : dialect->no);
    return 0;
}

static const struct dialect *find_dialect(const char *language)
{
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        for (const char *const *name = dialects[i].names; *name; name++)
            if (strcasecmp(*name, language) == 0)
                return &dialects[i];
    return NULL;
}

static bool is_in_name(const struct dialect *dialect, char byte)
{
    bool is_foreign = (unsigned char)byte >= 0x80 && !dialect->is_shell;
    return is_foreign || isalnum((unsigned char)byte) || byte == '_' || (byte && strchr(dialect->name_marks, byte));
}

static bool is_name(const struct dialect *dialect, const char *name)
{
    const char *end = name;
    while (is_in_name(dialect, *end))
        end++;
    return end > name && !*end && !isdigit((unsigned char)*name);
}

/* The first place where `name` stands as a whole word, or NULL. */
static const char *find_word(const struct dialect *dialect, const char *code, const char *name)
{
    const char *at = strstr(code, name);
    while (at && ((at > code && is_in_name(dialect, at[-1])) || is_in_name(dialect, at[strlen(name)])))
        at = strstr(at + 1, name);
    return at;
}

static const char *keyword_for(const struct dialect *dialect, const char *defaults, const char *name)
{
    static const char *const keywords[] = { "let ", "const " };
    for (size_t i = 0; defaults && dialect->repeats_keyword && i < COUNT_OF(keywords); i++) {
        auto_free char *declaration = xasprintf("%s%s", keywords[i], name);
        if (find_word(dialect, defaults, declaration))
            return keywords[i];
    }
    return dialect->keyword;
}

char *parameters_code(json_t *parameters, const char *language, const char *defaults, struct error *err)
{
    const struct dialect *dialect = find_dialect(language ? language : "python");
    if (!dialect) {
        error_set(err, ERR_INVALID, "parameters work in Python, R, JavaScript, TypeScript, Java and bash, not in %s",
                  language);
        return NULL;
    }
    auto_buffer struct buffer code = { 0 };
    buffer_printf(&code, "%s Parameters\n", dialect->comment);
    const char *name;
    json_t *value;
    json_object_foreach (parameters, name, value) {
        if (!is_name(dialect, name)) {
            error_set(err, ERR_INVALID, "the parameter \"%s\" is not a variable's name", name);
            return NULL;
        }
        if (defaults && !find_word(dialect, defaults, name))
            print_note("the cell tagged `parameters` has no %s; it is set all the same", name);
        buffer_printf(&code, "%s%s%s", keyword_for(dialect, defaults, name), name, dialect->assign);
        if (write_value(&code, dialect, value, err) < 0) {
            error_wrap(err, "the parameter %s", name);
            return NULL;
        }
        buffer_printf(&code, "%s\n", dialect->end);
    }
    return buffer_take(&code);
}
