/* In a padded batch, a text encoder spends much of its time on positions that hold no token. Its
 * dense layers, and all that works row by row between them, get only the tokens instead, packed as
 * [1, tokens, channels]. Attention gets the padded layout back, where a padded position holds the
 * row of the token before it, and the mask hides that as it hid the old one. */
#include "engine/base/json.h"
#include "engine/data/formats/companions.h"
#include "engine/passes/padding_probe.h"
#include "engine/passes/rows.h"

#include <string.h>

typedef struct {
    cal_editor *editor;
    const bool *region; /* by operator */
    const char *mask_shape;
    const char *tokens;  /* [1, tokens, 2]: each one's place in the padded layout */
    const char *places;  /* [batch, length]: the packed row that each position gets */
    const char *weights; /* [batch, length, 1]: 1 for a token, and 0 for padding */
} packer;

/* By value: it depends on the values of an input other than the mask. */
static bool *find_text(const cal_index *index, const cal_value *mask)
{
    bool *is_text = cal_alloc(index->value_count, sizeof *is_text);
    CAL_EACH (value, index->values, index->value_count)
        is_text[value->id] = value->is_input && value != mask;
    cal_trace_data(index, is_text);
    return is_text;
}

/* A region starts at a product, and takes in what follows. It stops before the mask is applied, as
 * for a mean, because that has to zero the padded positions. Returns how many products it has. */
static size_t find_region(const cal_editor *self, const cal_value *mask, const bool *has_token_rows,
                          bool *region)
{
    CAL_AUTO bool *is_text = find_text(self->index, mask);
    size_t products = 0;
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        bool fits = true, follows = false;
        CAL_EACH (input, op->inputs, op->node->n_input) {
            if (!cal_is_activation(*input))
                continue;
            fits &= has_token_rows[(*input)->id] && is_text[(*input)->id];
            follows |= (*input)->producer && region[(*input)->producer->id];
        }
        bool multiplies = cal_rows_are_multiplied(op);
        region[op->id] = fits && (follows || multiplies) && cal_rows_are_independent(self, op);
        products += region[op->id] && multiplies;
    }
    return products;
}

/* Adds a node and declares its result, of which only the rank is known. */
static const char *add(cal_editor *editor, cal_dtype dtype, int rank, const char *op_type,
                       const char *const *inputs)
{
    cal_node *node = cal_edit_node(editor, op_type, inputs);
    if (cal_equal(op_type, "Cast"))
        cal_attr_set_int(editor->model, node, "to", dtype);
    cal_edit_declare(editor, node->output[0], dtype, &(cal_shape){rank, {-1, -1, -1}});
    return node->output[0];
}

/* The first position counts as a token, since classifiers read it whatever the mask says. So does
 * all of a text without tokens, where the mask hides nothing because it hides everything alike. */
static const char *add_kept(cal_editor *editor, const char *mask)
{
    const char *zero = cal_edit_scalar(editor, 0), *along = cal_edit_ints(editor, CAL_INTS(1));
    const char *real = add(editor, CAL_BOOL, 2, "Cast", CAL_NAMES(mask));
    real = add(editor, CAL_I64, 2, "Cast", CAL_NAMES(real));
    const char *empty = add(editor, CAL_I64, 2, "ReduceSum", CAL_NAMES(real, along));
    empty = add(editor, CAL_BOOL, 2, "Equal", CAL_NAMES(empty, zero));
    empty = add(editor, CAL_I64, 2, "Cast", CAL_NAMES(empty));
    const char *end = cal_edit_ints(editor, CAL_INTS(INT64_MAX));
    real = add(editor, CAL_I64, 2, "Slice", CAL_NAMES(real, along, end, along));
    real = add(
        editor, CAL_I64, 2, "Pad",
        CAL_NAMES(real, cal_edit_ints(editor, CAL_INTS(0, 1, 0, 0)), cal_edit_scalar(editor, 1)));
    return add(editor, CAL_I64, 2, "Max", CAL_NAMES(real, empty));
}

static void add_layouts(packer *self, const char *mask)
{
    cal_editor *editor = self->editor;
    const char *kept = add_kept(editor, mask);
    self->mask_shape = add(editor, CAL_I64, 1, "Shape", CAL_NAMES(mask));

    const char *tokens = add(editor, CAL_I64, 2, "NonZero", CAL_NAMES(kept));
    tokens = add(editor, CAL_I64, 2, "Transpose", CAL_NAMES(tokens));
    self->tokens =
        add(editor, CAL_I64, 3, "Unsqueeze", CAL_NAMES(tokens, cal_edit_ints(editor, CAL_INTS(0))));

    const char *places =
        add(editor, CAL_I64, 1, "Reshape", CAL_NAMES(kept, cal_edit_ints(editor, CAL_INTS(-1))));
    places = add(editor, CAL_I64, 1, "CumSum", CAL_NAMES(places, cal_edit_scalar(editor, 0)));
    places = add(editor, CAL_I64, 1, "Sub", CAL_NAMES(places, cal_edit_scalar(editor, 1)));
    self->places = add(editor, CAL_I64, 2, "Reshape", CAL_NAMES(places, self->mask_shape));

    const char *weights =
        add(editor, CAL_I64, 3, "Unsqueeze", CAL_NAMES(kept, cal_edit_ints(editor, CAL_INTS(2))));
    self->weights = add(editor, CAL_F32, 3, "Cast", CAL_NAMES(weights));
}

static int64_t channels_of(const cal_value *value)
{
    return value->shape.rank == 3 ? value->shape.dims[2] : -1;
}

/* Returns the tensor in the padded layout. */
static const char *unpack(const packer *self, const cal_value *value, const char *packed)
{
    cal_editor *editor = self->editor;
    const char *flat =
        cal_edit_tensor(editor, value->producer, "flat", &(cal_shape){2, {-1, channels_of(value)}});
    const char *padded = cal_edit_tensor(editor, value->producer, "padded", &value->shape);
    cal_graph_add_node(editor->model, editor->graph, "Squeeze",
                       CAL_NAMES(packed, cal_edit_ints(editor, CAL_INTS(0))), flat);
    cal_graph_add_node(editor->model, editor->graph, "Gather", CAL_NAMES(flat, self->places),
                       padded);
    return padded;
}

/* For a tensor that the region makes. An output of the model gets zeros for its padding. */
static void leave(const packer *self, const cal_value *value, const cal_shape *shape)
{
    cal_editor *editor = self->editor;
    const char *packed = value->name;
    if (value->is_output) {
        packed = cal_model_fresh_name(editor->model, "%s_rows", value->name);
        cal_edit_rename_output(editor, value, packed);
    }
    cal_edit_declare(editor, packed, CAL_F32, shape);
    const char *padded = unpack(self, value, packed); /* dropped if nothing reads it */
    if (value->is_output)
        cal_graph_add_node(editor->model, editor->graph, "Mul", CAL_NAMES(padded, self->weights),
                           value->name);
    CAL_EACH (use, value->uses, value->use_count) {
        cal_node *node = use->op->node;
        if (!cal_node_is(node, "Shape") || node->n_attribute || channels_of(value) < 0) {
            cal_node_set_input(editor->model, node, use->slot,
                               self->region[use->op->id] ? packed : padded);
            continue;
        }
        const char *channels = cal_edit_ints(editor, CAL_INTS(channels_of(value)));
        cal_edit_become(editor, node, "Concat", CAL_NAMES(self->mask_shape, channels));
        cal_attr_set_int(editor->model, node, "axis", 0);
    }
}

static void pack(cal_editor *editor, const bool *region, const char *mask)
{
    packer self = {.editor = editor, .region = region};
    add_layouts(&self, mask);
    CAL_EACH (value, editor->index->values, editor->index->value_count) {
        cal_shape shape = {3, {1, -1, channels_of(value)}};
        if (value->producer && region[value->producer->id])
            leave(&self, value, &shape);
        else if (cal_is_activation(value) && cal_rows_are_read(region, value))
            cal_rows_enter(editor, region, value,
                           cal_edit_node(editor, "GatherND", CAL_NAMES(value->name, self.tokens)),
                           &shape);
    }
}

/* Packs a copy of the model, to see what that does to its outputs. */
static cal_status rehearse(const cal_editor *self, const bool *region,
                           const cal_padding_probe *probe, cal_agreement *out, cal_error *err)
{
    CAL_OWNED(cal_model) copy = cal_model_clone(self->model);
    CAL_OWNED(cal_index) index = cal_index_create(copy);
    cal_editor editor = {.job = self->job, .model = copy, .index = index};
    editor.graph = copy->proto->graph;
    pack(&editor, region, probe->mask->name);
    cal_map_clear(&editor.constants);
    cal_model_tidy(copy);
    return cal_padding_probe_compare(self->job->context, probe, copy, out, err);
}

/* Whether the model's folder has sentence-transformers pool its output, which that does under the
 * mask. A folder for ColBERT has no such step, and its loader reads padded positions. */
static cal_status is_pooled(const cal_context *context, bool *out, cal_error *err)
{
    CAL_SCOPED(cal_companions)
    companions = {context->model_files, context->limits, .spill.folder = context->scratch};
    json_auto_t *modules = NULL;
    CAL_TRY(cal_companions_load(&companions, "modules.json", &modules, err));
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = cal_json_string_at(json_array_get(modules, i), "type");
        *out |= type && cal_equal(strrchr(type, '.'), ".Pooling");
    }
    return CAL_OK;
}

static cal_status run(cal_editor *self, cal_error *err)
{
    const cal_pass_job *job = self->job;
    const cal_value *mask = cal_padding_mask(self->model, self->index);
    self->reason = "the model's inputs are not tokens and their mask";
    if (!mask)
        return CAL_OK;
    CAL_SCOPED(cal_padding_probe) probe = {0};
    cal_status status = cal_padding_probe_run(job->context, self->model, self->index, &probe, err);
    self->reason = "the model takes several sequences, or fails on a made-up batch with padding";
    if (status != CAL_OK)
        return status == CAL_INVALID ? CAL_OK : status;
    CAL_AUTO bool *region = cal_alloc(self->index->op_count + 1, sizeof *region);
    size_t products = find_region(self, mask, probe.has_token_rows, region);
    self->reason = "no dense layer reads a row for each token";
    if (!products)
        return CAL_OK;

    cal_agreement agreement = CAL_AGREES_NOWHERE;
    CAL_TRY(rehearse(self, region, &probe, &agreement, err));
    bool padding_is_unread = job->recipe->skip_padding == CAL_YES;
    if (agreement == CAL_AGREES_AT_TOKENS && !padding_is_unread)
        CAL_TRY(is_pooled(job->context, &padding_is_unread, err));
    self->reason = agreement == CAL_AGREES_NOWHERE
                       ? "padded positions change the model's results for real tokens"
                       : "an output has values for padded positions; set skip_padding to true if "
                         "nothing reads them";
    if (agreement >= (padding_is_unread ? CAL_AGREES_AT_TOKENS : CAL_AGREES_EVERYWHERE)) {
        pack(self, region, mask->name);
        self->rewrites = products;
    }
    return CAL_OK;
}

static const char *refusal(const cal_pass_job *job)
{
    const cal_recipe *recipe = job->recipe;
    if (recipe->skip_padding == CAL_NO || !job->context)
        return "skip_padding is off";
    if (job->is_language)
        return "the model generates text";
    if (!recipe->target->onnxruntime_cpu)
        return "the target needs sizes that follow from those of the inputs";
    return recipe->skip_padding == CAL_YES ? NULL : cal_unless_simplifying(job);
}

const cal_pass cal_pass_skip_padding = {.refusal = refusal, .run = run};
