/* Every setting and every operation is named somewhere in docs/. */
#include "base/whole_file.h"
#include "broker/calls/operation.h"
#include "broker/config.h"

#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void read_docs(struct buffer *out)
{
    struct error err;
    glob_t pages;
    assert_int_equal(glob("docs/*.md", 0, NULL, &pages), 0);
    for (size_t i = 0; i < pages.gl_pathc; i++)
        assert_int_equal(file_read(pages.gl_pathv[i], 1 << 20, out, &err), 0);
    globfree(&pages);
}

static void note_if_missing(const struct buffer *docs, const char *name, struct buffer *missing)
{
    if (!strstr(buffer_text(docs), name))
        buffer_printf(missing, " %s", name);
}

static void note_missing_fields(const struct buffer *docs, const struct field *fields, struct buffer *missing)
{
    for (const struct field *field = fields; field && field->name; field++) {
        note_if_missing(docs, field->name, missing);
        note_missing_fields(docs, field->item ? field->item->fields : field->fields, missing);
    }
}

static void the_docs_name_every_setting_and_operation(void **state)
{
    (void)state;
    auto_buffer struct buffer docs = { 0 }, missing = { 0 };
    read_docs(&docs);
    note_missing_fields(&docs, config_fields, &missing);
    const struct operation *operation = NULL;
    for (size_t i = 0; (operation = operation_at(i)); i++) {
        if (!(operation->flags & OP_INTERNAL))
            note_if_missing(&docs, operation->name, &missing);
    }
    assert_string_equal(buffer_text(&missing), "");
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(the_docs_name_every_setting_and_operation) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
