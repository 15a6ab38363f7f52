#include "engine/check/twin.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/graph/short_names.h"
#include "engine/passes/passes.h"
#include "engine/refine/rescale.h"

/* The operator of each node, by its name. */
static cal_map list_operators(const cal_model *model)
{
    cal_map operators = {0};
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count)
        if (op->node->name)
            cal_map_put(&operators, op->node->name, op->node->op_type);
    return operators;
}

static cal_status simplify(const cal_model *prepared, const cal_map *kept, cal_model **out,
                           cal_error *err)
{
    cal_recipe recipe;
    json_auto_t *fields = json_pack("{s:b}", "simplify", true), *record = json_array();
    CAL_TRY(cal_recipe_parse(fields, &recipe, err));
    *out = cal_model_clone(prepared);
    return cal_passes_run(CAL_FLOAT_PASSES, &(cal_pass_job){.recipe = &recipe, .kept = kept}, *out,
                          record, err);
}

/* The quantized model itself shows which rewrites it got, so one that comes without its recipe
 * serves too: a node that a rewrite would remove or respell, and that is still there, was kept. */
static cal_status simplify_like(const cal_model *prepared, const cal_model *quantized,
                                cal_model **out, cal_error *err)
{
    CAL_SCOPED(cal_map) kept = {0};
    CAL_OWNED(cal_model) simplest = NULL;
    CAL_TRY(simplify(prepared, NULL, &simplest, err));
    CAL_SCOPED(cal_map) rewritten = list_operators(simplest);
    CAL_SCOPED(cal_map) present = list_operators(quantized);
    CAL_OWNED(cal_index) index = cal_index_create(prepared);
    CAL_EACH (op, index->ops, index->op_count) {
        const char *name = op->node->name, *type = op->node->op_type;
        if (!cal_equal(cal_map_get(&rewritten, name), type) &&
            cal_equal(cal_map_get(&present, name), type))
            cal_map_put(&kept, name, NULL);
    }
    return simplify(prepared, &kept, out, err);
}

cal_status cal_twin_create(const cal_model *prepared, cal_model *quantized,
                           const char *rescaling_path, cal_model **out, cal_error *err)
{
    CAL_OWNED(cal_model) twin = NULL;
    cal_names_restore(quantized, prepared);
    CAL_TRY(simplify_like(prepared, quantized, &twin, err));
    if (rescaling_path) {
        json_auto_t *record = NULL;
        CAL_TRY(cal_json_load(rescaling_path, &record, err));
        CAL_TRY(cal_rescale_apply(twin, record, err));
    }
    cal_names_restore(quantized, twin);
    *out = CAL_TAKE(twin);
    return CAL_OK;
}
