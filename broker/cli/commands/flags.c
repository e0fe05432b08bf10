#include "broker/cli/commands/flags.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/near_match.h"
#include "broker/cli/print.h"

#include <math.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static const struct flag no_flags[] = { { 0 } };

static const struct flag *flags_of(const struct usage *usage)
{
    return usage->flags ? usage->flags : no_flags;
}

int usage_error(const struct usage *usage, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_note("%s", message);
    fprintf(stderr, "Try 'cellblock %s%s--help'.\n", usage->command, *usage->command ? " " : "");
    return EXIT_USAGE;
}

int report_error(const struct error *err)
{
    print_note("%s", err->message);
    return error_http_status(err) < 500 ? EXIT_USAGE : EXIT_OUR_FAULT;
}

static void print_flag(const struct flag *flag)
{
    char letter[] = { '-', flag->letter, ',', '\0' };
    auto_free char *form =
        xasprintf("%3s --%s %s", flag->letter ? letter : "", flag->name, flag->value_name ? flag->value_name : "");
    printf("  %-29s %s\n", form, flag->help);
}

static void print_help(const struct usage *usage)
{
    printf("usage: cellblock %s [OPTIONS]%s%s\n\n%s\n\noptions:\n", usage->command, *usage->operands ? " " : "",
           usage->operands, usage->description);
    for (const struct flag *flag = flags_of(usage); flag->name; flag++)
        print_flag(flag);
    print_flag(&(struct flag){ .name = "help", .letter = 'h', .help = "show this help" });
}

static int refuse_unknown(const struct usage *usage, const char *word, const char *name)
{
    for (const struct flag *flag = flags_of(usage); flag->name; flag++)
        if (strlen(name) > 1 && near_match(name, flag->name))
            return usage_error(usage, "unknown option %s; did you mean --%s?", word, flag->name);
    bool passes_on = usage->max_operands == SIZE_MAX;
    return usage_error(usage, "unknown option %s%s", word, passes_on ? "; put -- before a program's own options" : "");
}

static int store_value(const struct usage *usage, const struct flag *flag, const char *value)
{
    if (flag->list) {
        strings_add(flag->list, value);
    } else if (flag->text) {
        *flag->text = value;
    } else {
        char *end = NULL;
        *flag->number = strtod(value, &end);
        if (*end || !isfinite(*flag->number) || *flag->number <= 0)
            return usage_error(usage, "--%s takes a number above zero, not '%s'", flag->name, value);
    }
    return FLAGS_PARSED;
}

/* Reads the flag at argv[*index], and its value. */
static int parse_flag(const struct usage *usage, char **argv, int *index)
{
    const char *word = argv[*index];
    bool is_long = word[1] == '-';
    auto_free char *name = is_long ? xmemdup(word + 2, strcspn(word + 2, "=")) : xstrdup(word + 1);
    const struct flag *flag = flags_of(usage);
    while (flag->name && (is_long ? strcmp(flag->name, name) != 0 : flag->letter != word[1]))
        flag++;
    if (!flag->name)
        return refuse_unknown(usage, word, name);

    const char *equals = strchr(word, '=');
    const char *attached = is_long ? (equals ? equals + 1 : NULL) : (word[2] ? word + 2 : NULL);
    if (flag->on) {
        *flag->on = true;
        return attached ? usage_error(usage, "--%s takes no value", flag->name) : FLAGS_PARSED;
    }
    const char *value = attached ? attached : argv[++*index];
    auto_free char *joined = NULL;
    if (value && flag->is_pair && !strchr(value, '='))
        value = argv[++*index] ? joined = xasprintf("%s=%s", value, argv[*index]) : NULL;
    return value ? store_value(usage, flag, value)
                 : usage_error(usage, "--%s needs a %s", flag->name, flag->value_name);
}

int flags_parse(const struct usage *usage, int argc, char **argv, struct strings *operands)
{
    size_t count = 0;
    bool flags_ended = false;
    for (int index = 1; index < argc; index++) {
        const char *word = argv[index];
        if (flags_ended || word[0] != '-' || !word[1]) {
            if (++count > usage->max_operands || !operands)
                return usage_error(usage, "unexpected argument '%s'", word);
            strings_add(operands, word);
            flags_ended |= usage->operand_ends_flags;
        } else if (strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            print_help(usage);
            return EXIT_SUCCESS;
        } else if (parse_flag(usage, argv, &index) != FLAGS_PARSED) {
            return EXIT_USAGE;
        }
    }
    return count < usage->min_operands ? usage_error(usage, "expected %s", usage->operands) : FLAGS_PARSED;
}

void broker_flags_free(struct broker_flags *self)
{
    strings_free(&self->mounts);
    strings_free(&self->allowed_hosts);
}

json_t *flags_time(const char *text, int direction)
{
    static const char units[] = "smhd";
    static const double unit_s[] = { 1, 60, 3600, 86400 };
    char *end = NULL;
    double count = text ? strtod(text, &end) : 0;
    const char *unit = end && count > 0 && count <= 1e6 && *end && !end[1] ? strchr(units, *end) : NULL;
    if (!unit)
        return json_text(text);
    int64_t unix_us = clock_unix_us() + direction * (int64_t)(count * unit_s[unit - units] * 1e6);
    char time[TIMESTAMP_SIZE];
    clock_format(time, unix_us > 0 ? unix_us : 0);
    return json_string(time);
}
