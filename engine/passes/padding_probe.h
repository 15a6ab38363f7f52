/* What a text encoder does with padding. Exporters spell masks in too many ways to read that off
 * the graph, so the model is run on a made-up batch that has padding before, between and after its
 * tokens. */
#pragma once

#include "engine/base/context.h"
#include "engine/graph/index.h"

/* Zero is empty. */
typedef struct {
    cal_tensors inputs, outputs;
    const cal_tensor *mask; /* among the inputs */
    bool *has_token_rows;   /* by value: it is float32, and [batch, tokens, channels] */
} cal_padding_probe;

void cal_padding_probe_clear(cal_padding_probe *probe);

/* The mask, if the model has just one and all its inputs are numbers of [batch, tokens]. Else NULL.
 */
const cal_value *cal_padding_mask(const cal_model *model, const cal_index *index);

/* The model must have such a mask. Fails with CAL_INVALID if it does not run on the batch, or
 * if its inputs need not all have one length. */
cal_status cal_padding_probe_run(const cal_context *context, const cal_model *model,
                                 const cal_index *index, cal_padding_probe *out, cal_error *err);

typedef enum { CAL_AGREES_NOWHERE, CAL_AGREES_AT_TOKENS, CAL_AGREES_EVERYWHERE } cal_agreement;

/* Where another model gives the same outputs. One that does not run agrees nowhere. */
cal_status cal_padding_probe_compare(const cal_context *context, const cal_padding_probe *probe,
                                     const cal_model *other, cal_agreement *out, cal_error *err);
