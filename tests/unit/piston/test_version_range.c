#include "base/cleanup.h"
#include "broker/doors/piston/version_range.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

static void ranges_hold_what_npm_says_they_hold(void **state)
{
    (void)state;
    const char *holding[] = { "",          "*",      "x",       "3",       "3.x",      "3.11.*",
                              "v3.11.2",   "^3.1",   "~3.11.1", ">=3",     ">3.10",    "<=3.11",
                              ">= 3.9 <4", "2 || 3", "~3",      "=3.11.2", "3 - 3.11", "<3.11.3" };
    const char *not_holding[] = { "2",  "3.1",   "3.11.3",   "^4",   "^3.12",  "~3.10",  ">3",    ">3.11",
                                  "<3", "<3.11", "1 - 3.10", "3 <2", "1 || 2", "latest", "3.11b", "3 |" };
    for (size_t i = 0; i < COUNT_OF(holding); i++)
        if (!version_in_range("3.11.2", holding[i]))
            fail_msg("%s should hold 3.11.2", holding[i]);
    for (size_t i = 0; i < COUNT_OF(not_holding); i++)
        if (version_in_range("3.11.2", not_holding[i]))
            fail_msg("%s should not hold 3.11.2", not_holding[i]);
    assert_true(version_in_range("0.7.3", "^0.7.1"));
    assert_false(version_in_range("0.8.0", "^0.7.1"));
}

static void versions_get_exactly_three_parts(void **state)
{
    (void)state;
    auto_free char *padded = version_as_semver("25");
    auto_free char *cut = version_as_semver("2.16.01.4");
    assert_string_equal(padded, "25.0.0");
    assert_string_equal(cut, "2.16.1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_hold_what_npm_says_they_hold),
        cmocka_unit_test(versions_get_exactly_three_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
