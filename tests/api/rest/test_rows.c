/* Every row of the operation table, with a route or not, says what it answers. */
#include "base/buffer.h"
#include "broker/calls/operation.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static bool is_described(const struct operation *row)
{
    bool has_body = row->reply || row->raw_type;
    return has_body == (row->status != 204) && (row->events || !(row->flags & OP_STREAMS)) &&
           (row->accepted || !schema_find(row->fields, "background"));
}

static void every_row_has_the_shapes_of_its_replies_and_events(void **state)
{
    (void)state;
    auto_buffer struct buffer lacking = { 0 };
    const struct operation *row = NULL;
    for (size_t i = 0; (row = operation_at(i)); i++)
        if (!is_described(row))
            buffer_printf(&lacking, " %s", row->name);
    assert_string_equal(buffer_text(&lacking), "");
    assert_false(is_described(&(struct operation){ .name = "bare" }));
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(every_row_has_the_shapes_of_its_replies_and_events) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
