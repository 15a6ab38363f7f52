/* An exporter writes the same shape arithmetic again in every block of a transformer, each time
 * from another tensor. Beside integer kernels on one token, those small nodes take much of the
 * time. So the readers of each int64 tensor get a constant, or an earlier tensor, that always holds
 * the same sizes. */
#include "engine/passes/refusals.h"

#include <inttypes.h>

static const char *add_constant(cal_model *model, const cal_value *value,
                                const cal_size_facts *facts)
{
    int count = facts->values.count;
    int64_t *numbers = cal_arena_alloc(model->arena, (size_t)count + 1, sizeof *numbers);
    for (int i = 0; i < count; i++) {
        if (facts->values.items[i].symbol)
            return NULL;
        numbers[i] = facts->values.items[i].factor;
    }
    cal_tensor tensor = {
        cal_model_fresh_name(model, "sizes"), CAL_I64, {facts->shape.count, {count}}, numbers};
    return cal_graph_add_initializer(model, value->graph, &tensor)->name;
}

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    CAL_SCOPED(cal_map) holders = {0};
    CAL_EACH (value, self->index->values, self->index->value_count) {
        const cal_size_facts *facts = cal_edit_sizes(self, value);
        if (facts->values.count < 0 || value->dtype != CAL_I64 || facts->shape.count < 0)
            continue;
        const char *key =
            cal_arena_format(arena, "%p %d", (void *)value->graph, facts->shape.count);
        CAL_EACH (size, facts->values.items, facts->values.count)
            key = cal_arena_format(arena, "%s, %" PRId64 " %zu", key, size->factor, size->symbol);
        const char *holder = cal_map_get(&holders, key);
        if (!holder && value->producer)
            holder = add_constant(self->model, value, facts);
        cal_map_put(&holders, key, (void *)(holder ? holder : value->name));
        CAL_EACH (use, value->uses, holder ? value->use_count : 0) {
            cal_node_set_input(self->model, use->op->node, use->slot, holder);
            self->rewrites++;
        }
    }
    return CAL_OK;
}

static const char *refusal(const cal_pass_job *job)
{
    return job->is_language ? cal_unless_simplifying(job) : "the model is no language model";
}

const cal_pass cal_pass_shared_sizes = {.refusal = refusal, .run = run};

/* The passes that follow find their formulas only once nothing asks for the shapes inside them. */
const cal_pass cal_pass_finished_sizes = {.refusal = cal_unless_attending, .run = run};
