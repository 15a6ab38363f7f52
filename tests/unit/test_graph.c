#include "engine/graph/index.h"
#include "engine/graph/store.h"
#include "tests/unit/tiny_models.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static uint8_t *pack(const cal_model *model, size_t *size_bytes)
{
    uint8_t *bytes = cal_alloc(cal_model_size_bytes(model), 1);
    *size_bytes = onnx__model_proto__pack(model->proto, bytes);
    return bytes;
}

static cal_error parse(const uint8_t *bytes, size_t size_bytes, int depth)
{
    cal_error err = {0};
    CAL_OWNED(cal_model) model = NULL;
    cal_model_parse(bytes, size_bytes, &(cal_weight_source){0},
                    &(cal_limits){.protobuf_depth = depth}, &model, &err);
    return err;
}

static cal_graph *add_body(cal_model *model, cal_graph *graph, const char *output)
{
    cal_node *node = cal_graph_add_node(model, graph, "If", CAL_NAMES("x"), output);
    cal_attr_set_int(model, node, "then_branch", 0);
    return node->attribute[0]->g = CAL_MESSAGE(model, graph_proto);
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    CAL_OWNED(cal_model) model = scaling_model(3, 1);
    size_t size_bytes = 0;
    CAL_AUTO uint8_t *bytes = pack(model, &size_bytes);
    assert_int_equal(parse(bytes, size_bytes, 100).status, CAL_OK);
    for (size_t length = 0; length < size_bytes; length++)
        assert_string_equal(parse(bytes, length, 100).code, "invalid_model");
}

static void depth_is_limited_exactly(void **state)
{
    (void)state;
    CAL_OWNED(cal_model) model = empty_model(1);
    cal_graph *graph = model->proto->graph;
    for (int i = 0; i < 10; i++)
        graph = add_body(model, graph, "y");
    size_t size_bytes = 0;
    CAL_AUTO uint8_t *bytes = pack(model, &size_bytes);
    /* The model and its graph, then a node, an attribute and a graph for each level. */
    assert_int_equal(parse(bytes, size_bytes, 32).status, CAL_OK);
    assert_string_equal(parse(bytes, size_bytes, 31).code, "model_too_deep");
}

static void a_flood_of_empty_messages_is_capped(void **state)
{
    (void)state;
    /* A graph of 2^22 bytes, every two of which are an initializer. */
    const uint8_t head[] = {0x3a, 0x80, 0x80, 0x80, 0x02};
    size_t size_bytes = sizeof head + (1 << 22);
    CAL_AUTO uint8_t *bytes = cal_alloc(size_bytes, 1);
    memcpy(bytes, head, sizeof head);
    for (size_t at = sizeof head; at < size_bytes; at += 2)
        bytes[at] = 0x2a;
    assert_string_equal(parse(bytes, size_bytes, 100).code, "model_too_large");
}

static void external_data_is_mapped_but_not_through_a_link_out(void **state)
{
    CAL_AUTO char *folder = cal_format("%s/in", (char *)*state);
    CAL_AUTO char *path = cal_format("%s/model.onnx", folder), *data = cal_format("%s/w", folder);
    CAL_AUTO char *outside = cal_format("%s/inner", (char *)*state);
    cal_error err = {0};
    CAL_OWNED(cal_model) model = scaling_model(1, 0);
    cal_initializer_refer(model, model->proto->graph->initializer[0], "w", 4);
    assert_int_equal(mkdir(folder, 0700), 0);
    assert_int_equal(cal_model_save(model, path, NULL, NULL, &err), CAL_OK);
    assert_int_equal(cal_file_write(data, (float[]){1, 7}, 8, &err), CAL_OK);

    CAL_OWNED(cal_model) loaded = NULL;
    assert_int_equal(cal_model_load(path, false, &CAL_DEFAULT_LIMITS, &loaded, &err), CAL_INVALID);
    assert_int_equal(cal_model_load(path, true, &CAL_DEFAULT_LIMITS, &loaded, &err), CAL_OK);
    const cal_initializer *weight = loaded->proto->graph->initializer[0];
    assert_true(*(float *)cal_initializer_view(weight).data == 7);
    assert_non_null(cal_model_file_of(loaded, weight->raw_data.data));

    assert_int_equal(rename(data, outside) | symlink(outside, data), 0);
    CAL_OWNED(cal_model) escaped = NULL;
    assert_int_equal(cal_model_load(path, true, &CAL_DEFAULT_LIMITS, &escaped, &err), CAL_INVALID);
    assert_string_equal(err.code, "unsafe_external_data");
}

static void tidying_orders_by_nested_reads_and_drops_the_dead(void **state)
{
    (void)state;
    CAL_OWNED(cal_model) model = scaling_model(2, 1);
    cal_graph *graph = model->proto->graph;
    cal_node_set_output(model, graph->node[1], 0, "dead");
    cal_graph *body = add_body(model, graph, "y");
    cal_graph_add_node(model, body, "Neg", CAL_NAMES("late"), "inner");
    CAL_APPEND(model, body, output, cal_value_info_create(model, "inner", CAL_F32, NULL));
    cal_graph_add_node(model, graph, "Abs", CAL_NAMES("h"), "late");
    cal_model_tidy(model);
    assert_int_equal(graph->n_initializer, 0);

    CAL_OWNED(cal_index) index = cal_index_create(model);
    const char *const order[] = {"Relu", "Abs", "Neg", "If"};
    assert_int_equal(index->op_count, CAL_COUNT(order));
    for (size_t i = 0; i < CAL_COUNT(order); i++)
        assert_string_equal(index->ops[i].node->op_type, order[i]);
    assert_ptr_equal(cal_value_sole_reader(cal_index_find(index, "late"))->graph, body);
    assert_null(cal_value_sole_reader(cal_index_find(index, "inner")));
}

static void editing_a_clone_leaves_the_original(void **state)
{
    (void)state;
    CAL_OWNED(cal_model) model = scaling_model(2, 1);
    size_t before_bytes = 0, after_bytes = 0;
    CAL_AUTO uint8_t *before = pack(model, &before_bytes);
    CAL_OWNED(cal_model) copy = cal_model_clone(model);
    cal_graph *graph = copy->proto->graph;
    assert_string_equal(cal_model_fresh_name(copy, "h"), "h_1");
    assert_string_equal(cal_model_fresh_name(copy, "h"), "h_2");
    cal_node_set_input(copy, graph->node[1], 0, "x");
    graph->initializer[0]->dims[0] = 9;
    for (int i = 0; i < 100; i++)
        cal_graph_add_node(copy, graph, "Neg", CAL_NAMES("x"), cal_model_fresh_name(copy, "n"));
    assert_string_equal(graph->node[101]->output[0], "n_99");
    CAL_AUTO uint8_t *after = pack(model, &after_bytes);
    assert_int_equal(after_bytes, before_bytes);
    assert_memory_equal(after, before, before_bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(depth_is_limited_exactly),
        cmocka_unit_test(a_flood_of_empty_messages_is_capped),
        cmocka_unit_test(external_data_is_mapped_but_not_through_a_link_out),
        cmocka_unit_test(tidying_orders_by_nested_reads_and_drops_the_dead),
        cmocka_unit_test(editing_a_clone_leaves_the_original),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
