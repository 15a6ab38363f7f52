#include "engine/base/grid.h"
#include "engine/base/random.h"
#include "tests/unit/statistics_fixtures.h"

#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum { SEED = 2016, TRIALS = 4000 };

static cal_grid grid_named(const char *name, bool symmetric)
{
    return (cal_grid){.type = cal_qtype_named(name), .symmetric = symmetric};
}

static void assert_params(cal_grid grid, float low, float high, float scale, int32_t zero_point)
{
    cal_qparams params = cal_grid_fit(&grid, (cal_range){low, high});
    assert_float_equal(params.scale / scale, 1, 1e-6);
    assert_int_equal(params.zero_point, zero_point);
}

static void known_ranges_give_known_parameters(void **state)
{
    (void)state;
    assert_params(grid_named("uint8", false), -1, 4, 5 / 255.0F, 51);
    assert_params(grid_named("uint8", false), 2, 4, 4 / 255.0F, 0);
    assert_params(grid_named("int8", false), -4, -2, 4 / 255.0F, 127);
    assert_params(grid_named("uint8", true), -1, 4, 4 / 127.0F, 128);
    assert_params(grid_named("float8_e5m2", false), -8, 4, 8 / 57344.0F, 0);
    assert_params(grid_named("int8", true), 0, 0, 1, 0);
    cal_grid grid = grid_named("int8", true);
    grid.full_scale = true;
    assert_params(grid, -1, 4, 4 / 127.5F, 0);
    grid.reduce_range = true;
    assert_params(grid, -1, 4, 4 / 63.5F, 0);
    grid.eps = 0.5F;
    assert_params(grid, -1, 4, 0.5F, 0);
}

static void ties_go_to_even_and_ends_saturate(void **state)
{
    (void)state;
    cal_grid grid = grid_named("uint8", false);
    const float cases[][2] = {{0.5F, 3}, {1.5F, 5}, {-2.5F, 1}, {-9, 0}, {INFINITY, 255}};
    for (size_t i = 0; i < CAL_COUNT(cases); i++)
        assert_true(cal_grid_level(&grid, (cal_qparams){1, 3}, cases[i][0]) == cases[i][1]);
}

static cal_grid random_grid(uint64_t *seed)
{
    static const char *const names[] = {"int8", "uint8", "int16", "uint16", "int4", "uint4"};
    uint64_t flags = cal_random_next(seed);
    return (cal_grid){.type = cal_qtype_named(names[(flags >> 8) % CAL_COUNT(names)]),
                      .reduce_range = flags & 1,
                      .narrow = flags & 2,
                      .symmetric = flags & 4,
                      .full_scale = flags & 8};
}

static void a_round_trip_errs_by_half_a_step_and_keeps_zero(void **state)
{
    (void)state;
    uint64_t seed = SEED;
    for (int trial = 0; trial < TRIALS; trial++) {
        cal_grid grid = random_grid(&seed);
        double size = pow(10, 68 * draw_unit(&seed) - 30);
        float a = (float)(size * (2 * draw_unit(&seed) - 1));
        float b = (float)(size * (2 * draw_unit(&seed) - 1));
        cal_qparams params = cal_grid_fit(&grid, (cal_range){fminf(a, b), fmaxf(a, b)});
        assert_true(isnormal(params.scale) && params.scale > 0);
        assert_true(cal_grid_level(&grid, params, 0) == (float)params.zero_point);
        const float values[] = {a, b, (float)(a + ((double)b - a) * draw_unit(&seed))};
        for (size_t i = 0; i < CAL_COUNT(values); i++) {
            float level = cal_grid_level(&grid, params, values[i]);
            double restored = ((double)level - params.zero_point) * params.scale;
            assert_true(level >= cal_grid_least(&grid) && level <= cal_grid_most(&grid));
            assert_true(fabs(restored - values[i]) <= 0.51 * params.scale);
            assert_true(cal_grid_level(&grid, params, (float)restored) == level);
        }
    }
}

static void float8_rounds_to_the_nearest_code(void **state)
{
    (void)state;
    const struct {
        const char *name;
        unsigned last_code;
        float least;
    } types[] = {{"float8_e4m3fn", 0x7E, 0x1p-9F},
                 {"float8_e4m3fnuz", 0x7F, 0x1p-10F},
                 {"float8_e5m2", 0x7B, 0x1p-16F}};
    for (size_t i = 0; i < CAL_COUNT(types); i++) {
        cal_grid grid = grid_named(types[i].name, true);
        assert_true(cal_qtype_decode(grid.type, 1) == types[i].least);
        assert_true(cal_qtype_decode(grid.type, types[i].last_code) == grid.type->most);
        assert_true(cal_grid_level(&grid, (cal_qparams){1, 0}, FLT_MAX) == grid.type->most);
        for (unsigned code = 0; code < types[i].last_code; code++) {
            float middle =
                (cal_qtype_decode(grid.type, code) + cal_qtype_decode(grid.type, code + 1)) / 2;
            float levels[] = {nextafterf(middle, 0), middle, -nextafterf(middle, FLT_MAX)};
            for (size_t j = 0; j < CAL_COUNT(levels); j++)
                levels[j] = cal_grid_level(&grid, (cal_qparams){1, 0}, levels[j]);
            uint8_t packed[3], expected[] = {code, code + code % 2, 0x80 | (code + 1)};
            cal_qtype_pack(grid.type, levels, 3, packed);
            assert_memory_equal(packed, expected, 3);
        }
    }
}

static void assert_packed(const char *type, const float *levels, size_t count, const char *expected)
{
    uint8_t packed[32];
    cal_qtype_pack(cal_qtype_named(type), levels, count, packed);
    assert_memory_equal(packed, expected, cal_qtype_packed_bytes(cal_qtype_named(type), count));
}

static void integers_pack_as_onnx_stores_them(void **state)
{
    (void)state;
    assert_packed("int8", (float[17]){-128, 127, [15] = -1, 5}, 17,
                  "\x80\x7F\0\0\0\0\0\0\0\0\0\0\0\0\0\xFF\x05");
    assert_packed("int4", (float[]){1, -2, -8}, 3, "\xE1\x08");
    assert_packed("int2", (float[]){1, -2, -1, 0, 1}, 5, "\x39\x01");
    assert_packed("int16", (float[]){-2, 258}, 2, "\xFE\xFF\x02\x01");
    assert_packed("int32", (float[]){0x1p31F, -0x1p31F}, 2, "\xFF\xFF\xFF\x7F\0\0\0\x80");
}

int main(void)
{
    print_message("seed %d\n", SEED);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_ranges_give_known_parameters),
        cmocka_unit_test(ties_go_to_even_and_ends_saturate),
        cmocka_unit_test(a_round_trip_errs_by_half_a_step_and_keeps_zero),
        cmocka_unit_test(float8_rounds_to_the_nearest_code),
        cmocka_unit_test(integers_pack_as_onnx_stores_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
