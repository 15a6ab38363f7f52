#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/parallel.h"
#include "engine/base/tensor.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void dumps_short_decimals_and_loses_nothing(void **state)
{
    (void)state;
    json_auto_t *json = json_pack("{s:[f, f, f, f, I]}", "\"0.90000000000000002\\", 0.9, -99.99,
                                  (double)0.1F, 1e-5, (json_int_t)1000000000000000001);
    CAL_AUTO char *text = cal_json_dump(json);
    assert_string_equal(text, "{\"\\\"0.90000000000000002\\\\\":"
                              "[0.9,-99.99,0.10000000149011612,1e-05,1000000000000000001]}");
}

static void replaces_invalid_utf8(void **state)
{
    (void)state;
    json_auto_t *text = cal_json_text("a\xff\xc3\xa9\xe2\x82");
    assert_string_equal(json_string_value(text), "a\xef\xbf\xbd\xc3\xa9\xef\xbf\xbd\xef\xbf\xbd");
}

static void every_half_survives_a_round_trip(void **state)
{
    (void)state;
    for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
        float value = cal_half_to_float((uint16_t)bits);
        if (!isnan(value))
            assert_int_equal(cal_float_to_half(value), bits);
    }
    assert_true(cal_half_to_float(cal_float_to_half(2049)) == 2048);
    assert_true(cal_half_to_float(cal_float_to_half(2051)) == 2052);
}

static void a_map_keeps_all_keys_as_it_grows(void **state)
{
    (void)state;
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    CAL_SCOPED(cal_map) map = {0};
    for (int i = 0; i < 1000; i++) {
        char *key = cal_arena_format(arena, "key%d", i % 500);
        cal_map_put(&map, key, key);
    }
    assert_int_equal(map.count, 500);
    assert_string_equal(cal_map_get(&map, "key499"), "key499");
    assert_false(cal_map_has(&map, "key500"));
}

static cal_status fail_from_ten(void *user, int thread, size_t index, cal_error *err)
{
    (void)user, (void)thread;
    return index < 10 ? CAL_OK : cal_fail(err, CAL_INVALID, "test", "%zu", index);
}

static void a_parallel_loop_reports_its_first_failure(void **state)
{
    (void)state;
    cal_error err;
    assert_int_equal(cal_parallel_for(3, 10, fail_from_ten, NULL, &err), CAL_OK);
    assert_int_equal(cal_parallel_for(3, 100, fail_from_ten, NULL, &err), CAL_INVALID);
    assert_string_equal(err.detail, "10");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dumps_short_decimals_and_loses_nothing),
        cmocka_unit_test(replaces_invalid_utf8),
        cmocka_unit_test(every_half_survives_a_round_trip),
        cmocka_unit_test(a_map_keeps_all_keys_as_it_grows),
        cmocka_unit_test(a_parallel_loop_reports_its_first_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
