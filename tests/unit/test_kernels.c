#include "tests/unit/kernel_sweep.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void every_set_matches_the_scalar_one(void **state)
{
    (void)state;
    for (const cal_kernels *const *set = cal_kernels_available(); *set; set++)
        assert_true(kernels_match_scalar(*set, 2016));
}

static void the_scalar_set_gives_known_answers(void **state)
{
    (void)state;
    static cal_counter counter;
    const uint32_t *table = counter.table;
    const cal_kernels *scalar = cal_kernels_available()[0];
    const float values[] = {1, 0, -2, 1.003F, -0.0F, 1.004F, NAN};
    cal_moments moments = scalar->run(values, 3, NULL);
    assert_true(moments.min == -2 && moments.max == 1 && moments.sum == -1);
    assert_true(isnan(scalar->run(values, 7, NULL).sum));
    scalar->run(values, 6, &counter);
    cal_counter_flush(&counter);
    assert_int_equal(counter.counted, 4);
    assert_int_equal(table[0x3F800000 >> CAL_KEY_SHIFT], 2);
    assert_int_equal(table[(0x3F800000 >> CAL_KEY_SHIFT) + 1], 1);
    assert_int_equal(table[0xC0000000 >> CAL_KEY_SHIFT], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_set_matches_the_scalar_one),
        cmocka_unit_test(the_scalar_set_gives_known_answers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
