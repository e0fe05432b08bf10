/* Programs rely on the names in released_names.txt, so each must still exist. With --print, lists today's names. */
#include "base/memory.h"
#include "base/string_list.h"
#include "base/whole_file.h"
#include "broker/calls/operation.h"
#include "broker/config.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

static void add_fields(struct strings *names, const char *owner, const struct field *fields)
{
    for (const struct field *field = fields; field && field->name; field++) {
        auto_free char *name = xasprintf("%s.%s", owner, field->name);
        strings_add(names, name);
        add_fields(names, name, field->item ? field->item->fields : field->fields);
    }
}

static void add_todays_names(struct strings *names)
{
    add_fields(names, "config", config_fields);
    const struct operation *operation = NULL;
    for (size_t i = 0; (operation = operation_at(i)); i++) {
        if (!operation->method)
            continue;
        strings_addf(names, "%s %s %s", operation->name, operation->method, operation->route);
        add_fields(names, operation->name, operation->fields);
    }
}

static void every_released_setting_route_and_argument_still_exists(void **state)
{
    (void)state;
    struct error err;
    auto_strings struct strings today = { 0 };
    auto_buffer struct buffer released = { 0 }, missing = { 0 };
    add_todays_names(&today);
    assert_int_equal(file_read("tests/deploy/docs/released_names.txt", 1 << 20, &released, &err), 0);
    assert_true(released.size > 0);
    for (char *rest = released.data, *name = NULL; (name = strsep(&rest, "\n"));) {
        if (*name && !strings_contain(&today, name))
            buffer_printf(&missing, "%s\n", name);
    }
    assert_string_equal(buffer_text(&missing), "");
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--print") == 0) {
        auto_strings struct strings today = { 0 };
        add_todays_names(&today);
        for (size_t i = 0; i < today.count; i++)
            puts(today.items[i]);
        return 0;
    }
    const struct CMUnitTest tests[] = { cmocka_unit_test(every_released_setting_route_and_argument_still_exists) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
