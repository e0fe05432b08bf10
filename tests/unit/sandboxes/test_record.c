#include "base/json.h"
#include "broker/access/access.h"
#include "broker/sandboxes/record.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define auto_record __attribute__((cleanup(record_free)))

static const char every_argument[] = "{\"env\": {\"WORD\": \"語\"}, \"metadata\": {\"user\": \"é\"}, \"ttl_s\": 1.5,"
                                     " \"idle_s\": 0.25, \"workspace\": \"notes\", \"home\": \"/home/user\","
                                     " \"on_expiry\": \"pause\", \"limits\": {\"cpus\": 0.5, \"processes\": 9}}";

static struct sandbox_record parsed(const char *text)
{
    const struct profile profile = {
        .name = "standard", .limits = { .memory_mb = 512, .cpus = 2, .processes = 64, .disk_mb = 256, .contexts = 4 }
    };
    json_auto_t *config = json_pack("{ss s{si}}", "node", "n1", "sandboxes", "idle_s", 3600);
    json_auto_t *args = json_loads(text, 0, NULL);
    struct sandbox_record record;
    struct error err;
    record_init(&record, config, &profile);
    assert_int_equal(record_parse(&record, config, &profile, &(struct principal){ .key_id = "k1" }, args, &err), 0);
    return record;
}

static struct sandbox_record reloaded(const struct sandbox_record *record)
{
    json_auto_t *stored = record_to_json(record);
    auto_buffer struct buffer text = { 0 };
    json_append(&text, stored, 0);
    json_auto_t *read = json_loads(text.data, 0, NULL);
    struct sandbox_record loaded;
    struct error err;
    if (record_from_json(&loaded, read, &err) < 0)
        fail_msg("%s", err.message);
    return loaded;
}

static void every_setting_survives_being_stored(void **state)
{
    (void)state;
    auto_record struct sandbox_record before = parsed(every_argument);
    before.network = before.is_default = true;
    before.paused_us = before.created_us + 7;
    auto_record struct sandbox_record after = reloaded(&before);
    assert_string_equal(after.id, before.id);
    assert_string_equal(after.access_token, before.access_token);
    assert_string_equal(after.key_id, "k1");
    assert_string_equal(after.profile, "standard");
    assert_string_equal(after.workspace, "notes");
    assert_string_equal(after.home, "/home/user");
    assert_string_equal(json_get_text(after.env, "WORD"), "語");
    assert_string_equal(json_get_text(after.metadata, "user"), "é");
    assert_true(after.limits.memory_mb == 512 && after.limits.cpus == 0.5 && after.limits.processes == 9);
    assert_true(after.limits.disk_mb == 256 && after.limits.contexts == 4);
    assert_true(after.ttl_s == 1.5 && after.idle_s == 0.25);
    assert_int_equal(after.created_us, before.created_us);
    assert_int_equal(after.expires_us, before.created_us + 1500000);
    assert_int_equal(after.paused_us, before.created_us + 7);
    assert_true(after.network && after.is_default && after.pauses_on_expiry);
}

static void the_defaults_survive_being_stored(void **state)
{
    (void)state;
    auto_record struct sandbox_record before = parsed("{}");
    auto_record struct sandbox_record after = reloaded(&before);
    assert_string_equal(after.home, "/workspace");
    assert_true(!after.workspace && !after.env && !after.metadata);
    assert_true(after.idle_s == 3600 && after.ttl_s == 0 && after.expires_us == 0 && after.paused_us == 0);
    assert_false(after.network || after.is_default || after.pauses_on_expiry);
}

static void a_damaged_or_newer_record_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        { "version", "2" },           { "access_token", "\"\"" },          { "key_id", "null" },
        { "home", "\"/etc\"" },       { "workspace", "\"../other\"" },     { "ttl_s", "-1" },
        { "env", "{\"A=B\": \"\"}" }, { "limits", "{\"memory_mb\": 64}" },
    };
    auto_record struct sandbox_record record = parsed(every_argument);
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        json_auto_t *stored = record_to_json(&record);
        json_object_set_new(stored, faults[i][0], json_loads(faults[i][1], JSON_DECODE_ANY, NULL));
        struct sandbox_record loaded;
        struct error err;
        assert_int_equal(record_from_json(&loaded, stored, &err), -1);
        assert_non_null(strstr(err.message, faults[i][0]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_setting_survives_being_stored),
        cmocka_unit_test(the_defaults_survive_being_stored),
        cmocka_unit_test(a_damaged_or_newer_record_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
