/* A prepared model: the form that is observed and quantized, and its file.
 *
 * It computes what the original does, with the same inputs, outputs, metadata and tensor names,
 * and:
 *   - the opset is at least 13, local functions are inlined, and nothing is dead or out of order;
 *   - node and tensor names are present, valid UTF-8, and unique across nested graphs;
 *   - constants are folded into initializers, of which only optional inputs are graph inputs;
 *   - a weight behind a trained QuantizeLinear is its integers, and its DequantizeLinear stays;
 *   - BatchNormalization and per-channel Mul and Add are folded into Conv, ConvTranspose and Gemm,
 *     and so are Gemm's alpha and beta where its weight and bias are constant;
 *   - float16 and bfloat16 arithmetic is float32, with Casts at the inputs and outputs;
 *   - value_info gives each tensor's type, and its shape as far as the runtime infers it. */
#pragma once

#include "engine/base/context.h"
#include "engine/base/digest.h"
#include "engine/graph/model.h"
#include "engine/plan/watchlist.h"

typedef struct cal_prepared {
    cal_model *model;
    cal_watchlist watchlist; /* as it was when the model was prepared */
    cal_digest fingerprint;  /* of the graph, its weights and the watchlist */
    size_t original_bytes;   /* the uploaded model with its external data */
    /* The nodes that folding removed: {name: {"type", "into": the node that took it in, or null,
     * "tensors": its output, and the one that that node had}}.
     * A layer keeps its own name and takes the output name of the last node folded into it. */
    json_t *folded;
} cal_prepared;

/* Maps the file; weights are not copied. */
cal_status cal_prepared_load(const char *path, cal_prepared **out, cal_error *err);
void cal_prepared_free(cal_prepared *prepared);
CAL_OWNED_TYPE(cal_prepared)

/* Prepares a copy that shares bytes with `original`, which must outlive it. `identity` is the
 * digest of the original's files. `stored_fingerprint` is NULL, unless a lost prepared model is
 * being made again, which may be an earlier release's. */
cal_status cal_prepare(const cal_context *context, const cal_model *original,
                       const cal_digest *identity, const char *stored_fingerprint,
                       cal_prepared **out, cal_error *err);
cal_status cal_prepared_save(const cal_prepared *prepared, const char *path, cal_error *err);
