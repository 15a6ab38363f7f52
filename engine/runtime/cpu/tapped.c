#include "engine/runtime/cpu/tapped.h"

#include "engine/base/file.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"
#include "engine/runtime/cpu/add_clamp.h"
#include "engine/runtime/tap.h"

#include <errno.h>
#include <string.h>

enum { CHEAP_BYTES = 64 << 20 };

static cal_status insert_taps(cal_model *model, const cal_tap *taps, size_t count, cal_error *err)
{
    CAL_AUTO const char **names = cal_alloc(count + 1, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = taps[i].name;
    return cal_taps_insert(model, names, count, err);
}

/* The runtime does not publish its block size, but pads four channels up to it. 0 for none. */
static size_t find_block_size(const cal_context *context, const cal_model *like)
{
    float zeros[4] = {0};
    cal_tensor input = {"in", CAL_F32, {4, {1, CAL_COUNT(zeros), 1, 1}}, zeros};
    CAL_OWNED(cal_model) probe = cal_model_create_like(like);
    cal_graph *graph = probe->proto->graph;
    CAL_APPEND(probe, graph, input, cal_value_info_create(probe, "in", CAL_F32, &input.shape));
    CAL_APPEND(probe, graph, output, cal_value_info_create(probe, "out", CAL_F32, NULL));
    cal_graph_add_node(probe, graph, "ReorderInput", CAL_NAMES("in"), "out")->domain =
        CAL_BLOCKED_DOMAIN;
    cal_model_import(probe, CAL_BLOCKED_DOMAIN, 1);

    cal_error ignored;
    CAL_OWNED(cal_session) session = NULL;
    CAL_SCOPED(cal_tensors) outputs = {0};
    cal_session_options options = {.optimization = CAL_OPTIMIZE_NONE};
    if (cal_session_create(context, probe, &options, &session, &ignored) != CAL_OK ||
        cal_session_run(session, &(cal_tensors){&input, 1}, NULL, &outputs, &ignored) != CAL_OK ||
        outputs.count != 1 || outputs.items[0].shape.rank != 4)
        return 0;
    return (size_t)outputs.items[0].shape.dims[1];
}

/* Blocking pays along a chain of 2-D convolutions, unless they are a small part of a large model,
 * all of whose weights would be written out. Only the main graph's tensors can be outputs. */
static bool is_worth_rewriting(const cal_model *model, const cal_tap *taps, size_t count)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    for (size_t i = 0; i < count; i++) {
        const cal_value *value = cal_index_find(index, taps[i].name);
        if (!value || value->graph != model->proto->graph)
            return false;
    }
    size_t convolutions = 0, their_bytes = 0;
    CAL_EACH (op, index->ops, index->op_count) {
        const cal_value *weight = cal_node_is(op->node, "Conv") ? cal_op_input(op, 1) : NULL;
        if (weight && weight->constant && weight->constant->n_dims == 4) {
            convolutions++;
            their_bytes += weight->constant->raw_data.len;
        }
    }
    return convolutions > 1 && cal_model_size_bytes(model) < CHEAP_BYTES + 10 * their_bytes;
}

static cal_status save_optimized(const cal_context *context, const cal_model *model,
                                 const cal_tap *taps, size_t count, const char *path,
                                 cal_error *err)
{
    CAL_OWNED(cal_model) exposed = cal_model_clone(model);
    CAL_OWNED(cal_index) index = cal_index_create(exposed);
    for (size_t i = 0; i < count; i++)
        if (!cal_index_find(index, taps[i].name)->is_output)
            CAL_APPEND(exposed, exposed->proto->graph, output,
                       cal_value_info_create(exposed, taps[i].name, CAL_F32, NULL));
    CAL_OWNED(cal_session) session = NULL;
    errno = 0;
    cal_status status = cal_session_create(
        context, exposed, &(cal_session_options){.save_path = path}, &session, err);
    /* The runtime does not tell a failed write from a model that it cannot save. */
    if (status != CAL_OK && (errno == ENOSPC || errno == EDQUOT || errno == EIO || errno == EFBIG))
        return cal_fail_errno(err, "cannot write %s", path);
    return status;
}

static cal_status check_outputs(const cal_graph *graph, const cal_graph *original, cal_error *err)
{
    for (size_t i = 0; i < original->n_output; i++)
        if (i >= graph->n_output || !cal_equal(graph->output[i]->name, original->output[i]->name))
            return cal_fail(err, CAL_INTERNAL, "internal_error", "the runtime moved an output");
    return CAL_OK;
}

static void move_ahead_of_conversion(cal_tap *tap, const cal_index *index, size_t block)
{
    const cal_value *value = cal_index_find(index, tap->name);
    const cal_node *node = value && value->producer ? value->producer->node : NULL;
    if (!tap->may_be_blocked || !node || !cal_equal(node->domain, CAL_BLOCKED_DOMAIN) ||
        !cal_equal(node->op_type, "ReorderOutput") || cal_attr_int(node, "channels_last", 0) ||
        cal_attr_int(node, "channels", 0) <= 0)
        return;
    tap->name = node->input[0];
    tap->block = block;
    tap->channels = (size_t)cal_attr_int(node, "channels", 0);
}

/* Trades the outputs that were added, which follow the model's own, for taps. */
static cal_status rewrite(cal_model *optimized, size_t own_outputs, cal_tap *taps, size_t count,
                          size_t block, cal_error *err)
{
    cal_graph *graph = optimized->proto->graph;
    CAL_OWNED(cal_index) index = cal_index_create(optimized);
    CAL_SCOPED(cal_map) tapped = {0};
    /* As outputs, the tapped tensors survive the removal of the conversions that nothing reads. */
    graph->n_output = own_outputs;
    for (size_t i = 0; i < count; i++) {
        move_ahead_of_conversion(&taps[i], index, block);
        cal_map_put(&tapped, taps[i].name, NULL);
        CAL_APPEND(optimized, graph, output,
                   cal_value_info_create(optimized, taps[i].name, CAL_F32, NULL));
    }
    cal_model_tidy(optimized);
    graph->n_output = own_outputs;
    /* Of two taps on one tensor only one is inline, and the other might see it overwritten. */
    if (tapped.count == count)
        cal_add_clamps_insert(optimized, &tapped);
    CAL_TRY(insert_taps(optimized, taps, count, err));
    cal_add_clamps_absorb_taps(optimized);
    return CAL_OK;
}

static cal_status create_blocked(const cal_context *context, const cal_model *model, cal_tap *taps,
                                 size_t count, size_t block, const char *path, cal_session **out,
                                 cal_error *err)
{
    CAL_TRY(save_optimized(context, model, taps, count, path, err));
    CAL_OWNED(cal_model) optimized = NULL;
    CAL_TRY(cal_model_load(path, true, &CAL_DEFAULT_LIMITS, &optimized, err));
    CAL_TRY(check_outputs(optimized->proto->graph, model->proto->graph, err));
    CAL_AUTO cal_tap *moved = cal_alloc(count + 1, sizeof *moved);
    memcpy(moved, taps, count * sizeof *taps);
    CAL_TRY(rewrite(optimized, model->proto->graph->n_output, moved, count, block, err));
    /* The session outlives `optimized`: the runtime copies or maps weights for itself. */
    cal_session_options options = {.optimization = CAL_OPTIMIZE_DONE};
    CAL_TRY(cal_session_create(context, optimized, &options, out, err));
    for (size_t i = 0; i < count; i++) {
        taps[i].block = moved[i].block;
        taps[i].channels = moved[i].channels;
    }
    return CAL_OK;
}

static cal_status create_plain(const cal_context *context, const cal_model *model,
                               const cal_tap *taps, size_t count, cal_session **out, cal_error *err)
{
    CAL_OWNED(cal_model) tapped = cal_model_clone(model);
    CAL_TRY(insert_taps(tapped, taps, count, err));
    return cal_session_create(context, tapped, &(cal_session_options){.observes = true}, out, err);
}

cal_status cal_session_create_tapped(const cal_context *context, const cal_model *model,
                                     cal_tap *taps, size_t count, cal_session **out, cal_error *err)
{
    const char *scratch = context->provider->is_plugin ? NULL : context->scratch;
    for (size_t i = 0; i < count; i++)
        taps[i].block = 0;
    size_t block =
        scratch && is_worth_rewriting(model, taps, count) ? find_block_size(context, model) : 0;
    if (block) {
        CAL_AUTO char *path = cal_format("%s/optimized.onnx", scratch);
        CAL_AUTO char *weights = cal_format("%s/%s", scratch, CAL_SAVED_WEIGHTS);
        cal_status status = create_blocked(context, model, taps, count, block, path, out, err);
        /* The session's mappings outlive the names. */
        cal_remove_tree(path);
        cal_remove_tree(weights);
        /* Plain taps round differently, so only a fault that would recur may lead to them. */
        if (status != CAL_INVALID && status != CAL_INTERNAL && status != CAL_TOO_LARGE)
            return status;
    }
    return create_plain(context, model, taps, count, out, err);
}
