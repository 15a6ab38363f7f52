#include "engine/graph/formula.h"
#include "tests/unit/tiny_models.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* y = Softmax((1/6 * Relu(x)) + x), whose inner tensors are r, m and a. */
static int make_model(void **state)
{
    static float sixth = 1.0F / 6;
    cal_model *model = *state = empty_model(4);
    cal_graph *graph = model->proto->graph;
    cal_graph_add_initializer(model, graph, &(cal_tensor){"sixth", CAL_F32, {0}, &sixth});
    cal_graph_add_node(model, graph, "Relu", CAL_NAMES("x"), "r");
    cal_graph_add_node(model, graph, "Mul", CAL_NAMES("sixth", "r"), "m");
    cal_graph_add_node(model, graph, "Add", CAL_NAMES("m", "x"), "a");
    cal_graph_add_node(model, graph, "Softmax", CAL_NAMES("a"), "y");
    CAL_APPEND(model, graph, value_info,
               cal_value_info_create(model, "a", CAL_F32, &(cal_shape){2, {-1, 4}}));
    return 0;
}

static int free_model(void **state)
{
    cal_model_free(*state);
    return 0;
}

static bool gives(const cal_model *model, const char *tensor, const char *formula,
                  const cal_match_options *options)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    return cal_formula_match(formula, cal_index_find(index, tensor)->producer, options, NULL);
}

static void each_construct_matches_what_it_says(void **state)
{
    const struct {
        const char *tensor, *formula;
        bool matches;
    } cases[] = {
        {"a", "Add(x, Mul(Relu(x), 0.16667))", true},
        {"a", "Add(x, Mul(Relu(x), 0.167))", false},
        {"a", "Add(x, Mul(x, _))", false},
        {"a", "Add(x, Mul(Relu(z), number(n)))", true},
        {"a", "Add(constant(c), _)", false},
        {"a", "Sub(_, _) | Add(Div(_, 6) | scaled, _); scaled = Mul(_, constant(c))", true},
        {"a", "Add(scaled, _); scaled = Div(_, _)", false},
        {"a", "Tanh?(Add(Cast?(Mul(_, _)), _))", true},
        {"a", "Add(_)", false},
        {"a", "Add(_, ...)", true},
        {"a", "com.microsoft.Add(_, _)", false},
        {"a", "x", false},
        {"y", "Softmax{axis=-1}(_)", true},
        {"y", "Softmax{axis=1}(_)", true},
        {"y", "Softmax{axis=0}(_)", false},
    };
    CAL_EACH (it, cases, CAL_COUNT(cases))
        if (gives(*state, it->tensor, it->formula, NULL) != it->matches)
            fail_msg("%s", it->formula);
}

static void a_match_names_its_tensors_and_operators(void **state)
{
    CAL_OWNED(cal_index) index = cal_index_create(*state);
    cal_match match;
    assert_true(cal_formula_gives("Add(Mul(*Relu(x), number(factor)) | other, x)",
                                  cal_index_find(index, "a"), &match));
    assert_string_equal(cal_match_name(&match, "x"), "x");
    assert_float_equal(cal_match_number(&match, "factor", 0), 1.0 / 6, 1e-7);
    assert_null(cal_match_value(&match, "other"));
    assert_int_equal(match.op_count, 2);
}

static void inner_nodes_have_no_other_readers_and_are_not_kept(void **state)
{
    cal_model *model = *state;
    cal_miss miss = {0};
    CAL_SCOPED(cal_map) kept = {0};
    cal_match_options options = {.kept = &kept, .miss = &miss};
    assert_false(gives(model, "a", "Add(Mul(Tanh(x), _), x)", &options));
    assert_non_null(strstr(miss.why, "where the formula has Tanh"));

    cal_graph_add_node(model, model->proto->graph, "Neg", CAL_NAMES("r"), "n");
    assert_false(gives(model, "a", "Add(Mul(Relu(x), _), x)", &options));
    assert_non_null(strstr(miss.why, "'r/Relu' has other readers"));
    assert_true(gives(model, "a", "Add(Mul(*Relu(x), _), x)", &options));

    cal_map_put(&kept, "m/Mul", NULL);
    assert_false(gives(model, "a", "Add(Mul(*Relu(x), _), x)", &options));
}

static const char *take_input_first(void *calls, const cal_match *match)
{
    ++*(int *)calls;
    return cal_match_value(match, "first")->is_input ? NULL : "it is computed";
}

static void a_refused_match_is_tried_in_other_ways(void **state)
{
    int calls = 0;
    cal_match_options options = {.accept = take_input_first, .user = &calls};
    assert_true(gives(*state, "a", "Add(first, _)", &options));
    assert_int_equal(calls, 2);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_model, free_model)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_construct_matches_what_it_says),
        TEST(a_match_names_its_tensors_and_operators),
        TEST(inner_nodes_have_no_other_readers_and_are_not_kept),
        TEST(a_refused_match_is_tried_in_other_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
