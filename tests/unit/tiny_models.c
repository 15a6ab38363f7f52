#include "tests/unit/tiny_models.h"

#include "engine/base/file.h"
#include "engine/graph/private.h"

cal_model *empty_model(int64_t width)
{
    cal_model *model = cal_model_allocate();
    model->proto = CAL_MESSAGE(model, model_proto);
    model->proto->has_ir_version = true;
    model->proto->ir_version = 8;
    cal_model_import(model, "", 13);
    cal_graph *graph = model->proto->graph = CAL_MESSAGE(model, graph_proto);
    graph->name = "test";
    cal_shape shape = {2, {-1, width}};
    CAL_APPEND(model, graph, input, cal_value_info_create(model, "x", CAL_F32, &shape));
    CAL_APPEND(model, graph, output, cal_value_info_create(model, "y", CAL_F32, &shape));
    return model;
}

cal_model *scaling_model(int64_t width, float gain)
{
    cal_model *model = empty_model(width);
    cal_graph *graph = model->proto->graph;
    float *matrix = cal_arena_alloc(model->arena, (size_t)(width * width), sizeof *matrix);
    for (int64_t i = 0; i < width; i++)
        matrix[i * width + i] = gain;
    cal_graph_add_initializer(model, graph,
                              &(cal_tensor){"w", CAL_F32, {2, {width, width}}, matrix});
    cal_graph_add_node(model, graph, "Relu", CAL_NAMES("x"), "h");
    cal_graph_add_node(model, graph, "MatMul", CAL_NAMES("h", "w"), "y");
    return model;
}

int make_folder(void **state)
{
    *state = cal_strdup("/tmp/calibd-test-XXXXXX");
    return mkdtemp(*state) ? 0 : -1;
}

int remove_folder(void **state)
{
    cal_remove_tree(*state);
    free(*state);
    return 0;
}
