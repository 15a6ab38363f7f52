#include "engine/passes/window.h"

#include "engine/replay/decoder.h"
#include "engine/runtime/session.h"

enum { MOST_KEYS = 1 << 20, FEW_KEYS = 8, QUERIES = 3 };

/* Softmax gives nothing to a score that is lowered by this much. */
static const float least_hiding = -1e4F;

/* The graph that makes the mask, with the inputs that it reads. */
static cal_model *cut_out(const cal_model *model, const char *mask)
{
    cal_model *probe = cal_model_clone(model);
    cal_graph *graph = probe->proto->graph;
    graph->n_output = graph->n_value_info = 0;
    CAL_APPEND(probe, graph, output, cal_value_info_create(probe, mask, CAL_F32, NULL));
    cal_model_tidy(probe);
    CAL_OWNED(cal_index) index = cal_index_create(probe);
    size_t kept = 0;
    CAL_EACH (input, graph->input, graph->n_input)
        if (cal_index_find(index, (*input)->name)->use_count)
            graph->input[kept++] = *input;
    graph->n_input = kept;
    return probe;
}

/* Runs it for the last few of this many tokens, none of which is padding. */
static cal_status make_mask(const cal_model *probe, cal_session *session, int64_t keys,
                            cal_tensors *outputs, cal_error *err)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(probe, &count);
    CAL_SCOPED(cal_tensors) inputs = {0};
    CAL_EACH (port, ports, count) {
        bool is_mask = cal_equal(port->name, "attention_mask");
        bool is_position = cal_equal(port->name, "position_ids");
        cal_shape shape = {2, {1, is_mask ? keys : QUERIES}};
        cal_tensor *tensor = NULL;
        CAL_TRY(cal_tensors_add(&inputs, port->name, port->dtype, &shape, &tensor, err));
        for (int64_t at = 0; at < shape.dims[1]; at++)
            cal_decoder_set(tensor, (size_t)at, is_position ? keys - QUERIES + at : is_mask);
    }
    return cal_session_run(session, &inputs, NULL, outputs, err);
}

static bool shows_window(const cal_tensor *mask, int64_t keys, int64_t window)
{
    const float *values = mask->data;
    for (int64_t at = 0; at < QUERIES * keys; at++) {
        int64_t distance = keys - QUERIES + at / keys - at % keys;
        if (distance >= 0 && distance < window ? values[at] != 0 : !(values[at] <= least_hiding))
            return false;
    }
    return true;
}

int64_t cal_mask_window(const cal_model *model, const char *mask)
{
    CAL_OWNED(cal_model) probe = cut_out(model, mask);
    CAL_OWNED(cal_session) session = NULL;
    cal_error err = {0};
    cal_context context = {
        .threads = 1, .provider = &cal_provider_cpu, .target_provider = &cal_provider_cpu};
    if (cal_session_create(&context, probe,
                           &(cal_session_options){.optimization = CAL_OPTIMIZE_NONE}, &session,
                           &err) != CAL_OK)
        return CAL_NOT_CAUSAL;
    /* A model with a table of positions fails on more tokens than it has. The longest run that
     * works shows the window, and the shorter ones must agree. */
    int64_t window = 0, longest = 0;
    for (int64_t keys = MOST_KEYS; keys >= FEW_KEYS; keys /= longest ? 16 : 2) {
        CAL_SCOPED(cal_tensors) outputs = {0};
        if (make_mask(probe, session, keys, &outputs, &err) != CAL_OK ||
            cal_shape_count(&outputs.items->shape) != (size_t)(QUERIES * keys)) {
            if (longest)
                return CAL_NOT_CAUSAL;
            continue;
        }
        CAL_EACH (value, (const float *)outputs.items->data + (QUERIES - 1) * keys,
                  longest ? 0 : keys)
            window += *value == 0;
        longest = CAL_MAX(longest, keys);
        if (!shows_window(outputs.items, keys, window))
            return CAL_NOT_CAUSAL;
    }
    return longest && window == longest ? CAL_NO_WINDOW : window;
}
