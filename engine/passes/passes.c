#include "engine/passes/passes.h"

#include "engine/base/json.h"
#include "engine/graph/opset.h"
#include "engine/passes/pass.h"
#include "engine/passes/table.h"

#define DECLARE(name) extern const cal_pass cal_pass_##name;
CAL_FLOAT_PASS_TABLE(DECLARE)
CAL_FINISHING_PASS_TABLE(DECLARE)

typedef struct {
    const char *name; /* NULL at the end */
    const cal_pass *pass;
} row;

#define ROW(name) {#name, &cal_pass_##name},
static const row *const tables[] = {
    [CAL_FLOAT_PASSES] = (const row[]){CAL_FLOAT_PASS_TABLE(ROW){0}},
    [CAL_FINISHING_PASSES] = (const row[]){CAL_FINISHING_PASS_TABLE(ROW){0}},
};

/* One pass on its way through the model. */
typedef struct {
    const cal_pass *pass;
    cal_editor editor;
    bool *taken; /* by operator: an earlier match had it */
    cal_miss miss;
} sweep;

static void sweep_clear(sweep *self)
{
    free(self->taken);
    free(self->editor.sizes);
    cal_map_clear(&self->editor.constants);
    cal_map_clear(&self->editor.made);
    json_decref(self->editor.became);
    json_decref(self->editor.details);
}

/* The root, unless a node from `first_new` on has taken over its output. */
static const cal_node *heir_of(const cal_op *root, size_t first_new)
{
    CAL_EACH (node, root->graph->node + first_new, root->graph->n_node - first_new)
        CAL_EACH (output, (*node)->output, (*node)->n_output)
            if (cal_equal(*output, root->outputs[0]->name))
                return *node;
    return root->node;
}

static const char *rewrite_match(void *user, const cal_match *match)
{
    sweep *self = user;
    cal_editor *editor = &self->editor;
    CAL_EACH (op, match->ops, match->op_count)
        if (self->taken[(*op)->id])
            return "it overlaps another match";
    editor->graph = match->root->graph;
    size_t first_new = editor->graph->n_node;
    const char *why = self->pass->rewrite(editor, match);
    if (why)
        return why;
    const cal_node *heir = heir_of(match->root, CAL_MIN(first_new, editor->graph->n_node));
    CAL_EACH (op, match->ops, match->op_count) {
        self->taken[(*op)->id] = true;
        if (!json_object_get(editor->became, (*op)->node->name))
            cal_edit_record(editor, (*op)->node, heir);
    }
    editor->rewrites++;
    return NULL;
}

static void rewrite_matches(sweep *self)
{
    const cal_index *index = self->editor.index;
    cal_match_options options = {self->editor.job->kept, rewrite_match, self, &self->miss};
    self->taken = cal_alloc(index->op_count + 1, sizeof *self->taken);
    CAL_EACH (op, index->ops, index->op_count)
        if (!self->taken[op->id])
            cal_formula_match(self->pass->formula, op, &options, NULL);
    if (self->miss.closeness)
        self->editor.reason = self->miss.why;
}

/* Those of the noted nodes that are gone, while their heirs are there. */
static json_t *removed_nodes(json_t *noted, const cal_index *index)
{
    CAL_SCOPED(cal_map) present = {0};
    CAL_EACH (op, index->ops, index->op_count)
        if (op->node->name)
            cal_map_put(&present, op->node->name, NULL);
    json_t *removed = json_object(), *heir = NULL;
    const char *name = NULL;
    json_object_foreach (noted, name, heir)
        if (!cal_map_has(&present, name) && cal_map_has(&present, json_string_value(heir)))
            json_object_set(removed, name, heir);
    return removed;
}

/* *index is of the model as it is, both before and after. */
static cal_status run_pass(const cal_pass *pass, const cal_pass_job *job, cal_model *model,
                           cal_index **index, json_t *entry, cal_error *err)
{
    CAL_SCOPED(sweep)
    self = {pass,
            {job, model, *index, model->proto->graph, .became = json_object(),
             .reason = "the model has nothing that it applies to"},
            .taken = NULL};
    cal_editor *editor = &self.editor;
    if (pass->formula)
        rewrite_matches(&self);
    else
        CAL_TRY(pass->run(editor, err));
    if (!editor->rewrites) {
        json_object_set_new(entry, "reason", cal_json_text(editor->reason));
        return CAL_OK;
    }
    cal_model_tidy(model);
    if (editor->opset > cal_model_opset(model))
        CAL_TRY(cal_opset_raise(model, editor->opset, err));
    cal_index_free(*index);
    *index = cal_index_create(model);
    json_object_set_new(entry, "rewrites", json_integer((json_int_t)editor->rewrites));
    json_object_set_new(entry, "became", removed_nodes(editor->became, *index));
    json_object_update(entry, editor->details);
    return CAL_OK;
}

cal_status cal_passes_run(cal_pass_stage stage, const cal_pass_job *job, cal_model *model,
                          json_t *record, cal_error *err)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    for (const row *it = tables[stage]; it->name; it++) {
        const char *why = it->pass->refusal ? it->pass->refusal(job) : NULL;
        if (!why && job->dropped)
            why = cal_map_get(job->dropped, it->name);
        json_t *entry = json_pack("{s:s, s:s*}", "name", it->name, "reason", why);
        json_array_append_new(record, entry);
        if (!why)
            CAL_TRY(run_pass(it->pass, job, model, &index, entry, err));
    }
    return CAL_OK;
}

cal_status cal_passes_finish(const cal_plan *plan, bool float_interface, const cal_map *dropped,
                             cal_model *model, json_t *record, cal_error *err)
{
    CAL_SCOPED(cal_map) kept = {0};
    CAL_EACH (op, plan->network->index->ops, plan->network->index->op_count)
        if (plan->choices[op->id].excluded)
            cal_map_put(&kept, op->node->name, NULL);
    cal_pass_job job = {&plan->recipe, &kept, dropped, .plan = plan,
                        .float_interface = float_interface};
    json_auto_t *unread = json_array();
    return cal_passes_run(CAL_FINISHING_PASSES, &job, model, record ? record : unread, err);
}

const char *cal_passes_heir(const json_t *record, const char *node)
{
    for (size_t i = 0; i < json_array_size(record); i++) {
        const char *heir =
            cal_json_string_at(json_object_get(json_array_get(record, i), "became"), node);
        node = heir ? heir : node;
    }
    return node;
}

static bool has_fired(const json_t *record, const char *name)
{
    for (size_t i = 0; i < json_array_size(record); i++) {
        const json_t *entry = json_array_get(record, i);
        if (cal_equal(cal_json_string_at(entry, "name"), name))
            return json_object_get(entry, "rewrites") != NULL;
    }
    return false;
}

const char *cal_passes_fired(const json_t *record, size_t nth)
{
    CAL_EACH (table, tables, CAL_COUNT(tables))
        for (const row *it = *table; it->name; it++)
            if (!it->pass->only_sheds && !it->pass->is_in_trials && has_fired(record, it->name) &&
                !nth--)
                return it->name;
    return NULL;
}
