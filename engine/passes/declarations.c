/* Drops the types and shapes of inner tensors, which the runtime infers again. In a small file they
 * can be a tenth of the bytes. Other passes read them, so this one comes last. */
#include "engine/passes/pass.h"

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    enum { SMALL_BYTES = 8 << 20 };
    size_t count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(self->model, &count);
    self->reason = "they are a negligible part of the file";
    if (cal_model_size_bytes(self->model) >= SMALL_BYTES)
        return CAL_OK;
    CAL_EACH (graph, graphs, count) {
        self->rewrites += (*graph)->n_value_info;
        (*graph)->n_value_info = 0;
    }
    return CAL_OK;
}

const cal_pass cal_pass_declarations = {.refusal = cal_unless_simplifying, .run = run};
