#include "engine/base/json.h"
#include "engine/graph/opset.h"
#include "engine/prepare/passes.h"
#include "engine/prepare/prepared.h"
#include "engine/runtime/infer.h"

#include <string.h>

/* Raise this when a change to the passes alters a tensor's values but no name or operator. */
static const char PREPARATION_VERSION[] = "1";

static cal_node **all_nodes(const cal_model *model, size_t *count)
{
    return cal_message_collect(model->proto, &onnx__node_proto__descriptor, count);
}

/* The runtime knew LayerNormalization before ONNX did, and its optimiser writes it at any opset. */
static int least_opset(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_node **nodes = all_nodes(model, &count);
    CAL_EACH (node, nodes, count)
        if (cal_node_is(*node, "LayerNormalization"))
            return 17;
    return CAL_LEAST_OPSET;
}

/* {name: [type, first output]} */
static json_t *list_nodes(const cal_model *model)
{
    size_t count = 0;
    CAL_AUTO cal_node **nodes = all_nodes(model, &count);
    json_t *list = json_object();
    CAL_EACH (node, nodes, count)
        json_object_set_new(
            list, (*node)->name,
            json_pack("[oo]", cal_json_text((*node)->op_type),
                      cal_json_text((*node)->n_output ? (*node)->output[0] : NULL)));
    return list;
}

static json_t *removed_nodes(json_t *before, const cal_model *model, const json_t *hosts)
{
    json_auto_t *after = list_nodes(model);
    json_t *removed = json_object(), *node = NULL;
    const char *name = NULL;
    json_object_foreach (before, name, node) {
        if (json_object_get(after, name))
            continue;
        const char *host = cal_json_string_at(hosts, name);
        json_t *host_output = host ? json_array_get(json_object_get(before, host), 1) : NULL;
        json_object_set_new(removed, name,
                            json_pack("{sO ss? s[O O*]}", "type", json_array_get(node, 0), "into",
                                      host, "tensors", json_array_get(node, 1), host_output));
    }
    return removed;
}

static cal_status simplify(const cal_context *context, cal_model *model, json_t *hosts,
                           cal_error *err)
{
    CAL_TRY(cal_widen(model, CAL_F16, err));
    cal_bypass_no_ops(model);
    if (cal_opset_needs_types(model)) {
        CAL_TRY(cal_fold_constants(context, model, err));
        CAL_TRY(cal_model_infer(model, err));
    }
    CAL_TRY(cal_opset_raise(model, least_opset(model), err));
    CAL_TRY(cal_fold_constants(context, model, err));
    CAL_TRY(cal_model_infer(model, err));
    bool settled = cal_settle_cast_likes(model);
    cal_bypass_no_ops(model);
    if (settled)
        CAL_TRY(cal_fold_constants(context, model, err));
    cal_unsign_trained_weights(model);
    return cal_fold_into_layers(model, hosts, err);
}

static void set_opset(cal_model *model, int opset)
{
    CAL_EACH (import, model->proto->opset_import, model->proto->n_opset_import)
        if (cal_domain_is_default((*import)->domain))
            (*import)->version = opset;
}

/* ONNX Runtime 1.32 runs opset 28, except for its QuantizeLinear. That opset only adds to 27, and
 * loading shows whether a model uses an addition, unless it is Mod on floats. */
static cal_status lower_opset_28(cal_model *model, cal_error *err)
{
    if (cal_model_opset(model) != 28)
        return CAL_OK;
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_EACH (op, index->ops, index->op_count)
        if (cal_node_is(op->node, "Mod") && !cal_attr_int(op->node, "fmod", 0) && op->outputs[0] &&
            cal_dtype_is_float(op->outputs[0]->dtype))
            return CAL_OK;
    set_opset(model, 27);
    cal_status status = cal_model_infer(model, err);
    if (status != CAL_INVALID)
        return status;
    set_opset(model, 28);
    return CAL_OK;
}

/* An import that is left from an inlined function would look like a need for custom operators. */
static void drop_unused_imports(cal_model *model)
{
    size_t count = 0, kept = 0;
    CAL_AUTO cal_node **nodes = all_nodes(model, &count);
    Onnx__ModelProto *proto = model->proto;
    CAL_EACH (import, proto->opset_import, proto->n_opset_import) {
        bool used = cal_domain_is_default((*import)->domain);
        CAL_EACH (node, nodes, count)
            used = used || cal_equal((*node)->domain, (*import)->domain);
        if (used)
            proto->opset_import[kept++] = *import;
    }
    proto->n_opset_import = kept;
}

static void hash_text(struct sha256_ctx *hash, const char *text)
{
    sha256_update(hash, strlen(text) + 1, (const uint8_t *)text);
}

/* Folded values and inferred shapes vary with the CPU and the runtime's version, so the weights are
 * represented by the upload that they came from. */
static cal_digest fingerprint(const cal_prepared *prepared, const cal_digest *identity)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    hash_text(&hash, PREPARATION_VERSION);
    hash_text(&hash, identity->hex);
    size_t count = 0;
    CAL_AUTO cal_node **nodes = all_nodes(prepared->model, &count);
    CAL_EACH (node, nodes, count) {
        hash_text(&hash, (*node)->op_type);
        CAL_EACH (name, (*node)->input, (*node)->n_input)
            hash_text(&hash, *name);
        CAL_EACH (name, (*node)->output, (*node)->n_output)
            hash_text(&hash, *name);
    }
    CAL_EACH (watch, prepared->watchlist.items, prepared->watchlist.count) {
        hash_text(&hash, watch->name);
        sha256_update(&hash, 1, &(uint8_t){(uint8_t)watch->channel_axis});
    }
    return cal_digest_finish(&hash);
}

/* Version 0.1 made constants of optional inputs, and left bfloat16 as it was. */
static cal_status prepare(const cal_context *context, const cal_model *original,
                          const cal_digest *identity, bool as_version_0_1, cal_prepared **out,
                          cal_error *err)
{
    CAL_OWNED(cal_prepared) prepared = cal_alloc(1, sizeof(cal_prepared));
    cal_model *model = prepared->model = cal_model_clone(original);
    model->proto->n_training_info = 0;
    CAL_TRY(cal_inline_functions(model, &context->limits, err));
    CAL_SCOPED(cal_map) optional = as_version_0_1 ? (cal_map){0} : cal_find_optional_inputs(model);
    CAL_TRY(cal_gather_constants(model, &optional, err));
    CAL_TRY(cal_name_everything(model, err));
    CAL_TRY(cal_refuse_quantized(model, err));
    json_auto_t *before = list_nodes(model), *hosts = json_object();
    if (!as_version_0_1 && cal_computes_in_bfloat16(model))
        CAL_TRY(cal_widen(model, CAL_BF16, err));
    CAL_TRY(simplify(context, model, hosts, err));
    CAL_TRY(lower_opset_28(model, err));
    drop_unused_imports(model);
    prepared->folded = removed_nodes(before, model, hosts);
    prepared->watchlist = cal_watchlist_choose(model);
    prepared->fingerprint = fingerprint(prepared, identity);
    *out = CAL_TAKE(prepared);
    return CAL_OK;
}

cal_status cal_prepare(const cal_context *context, const cal_model *original,
                       const cal_digest *identity, const char *stored_fingerprint,
                       cal_prepared **out, cal_error *err)
{
    CAL_TRY(prepare(context, original, identity, false, out, err));
    if (!stored_fingerprint || cal_equal(stored_fingerprint, (*out)->fingerprint.hex))
        return CAL_OK;
    cal_prepared_free(CAL_TAKE(*out));
    return prepare(context, original, identity, true, out, err);
}
