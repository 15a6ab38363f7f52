/* What each deployment target wants, as data. A recipe's own settings come before these. */
#pragma once

#include "engine/price/tables.h"
#include "engine/recipe/forms.h"
#include "engine/recipe/settings.h"

typedef struct {
    const char *name;
    unsigned lacked_forms; /* a CAL_FORM_BIT() for each form that it cannot run */
    bool chooses_forms;    /* `auto` may; otherwise it means static */
    bool prefers_qdq;      /* `auto` means static with float activations too */
    bool only_qdq;         /* it takes a constant of bytes only through DequantizeLinear */
    /* Beside quantized layers it does not fold a Cast of bytes and a Mul, though its recurrent
     * kernels take only constants. It does fold them when the bytes are first cast to int32. */
    bool keeps_cast_bytes;
    const cal_prices *prices;  /* of its kernels, or of those most like them */
    bool signed_symmetric;     /* it takes nothing else: every zero point is 0 of a signed type */
    bool unsigned_activations; /* symmetric ones too, around the middle level */
    bool plain_activations;    /* one scale for each, and at least 8 bits */
    bool reduce_activations;
    bool reduce_weights; /* int8 weights get 7 bits where they meet 8-bit activations */
    bool full_scale;     /* torch's scale convention */
    bool per_tensor_conv, per_tensor_dense; /* weights */
    bool float_bias;
    bool conv_needs_output; /* a Conv runs in integers only when its output is quantized */
    bool quantizes_outputs; /* the same for every layer, so `streamline` is off */
    bool npu; /* it needs fixed shapes, and `auto` quantizes every operator that it has */
    bool onnxruntime_cpu; /* it runs there, so that runtime's own rewrites must be kept off */
    bool genai;           /* a decoder for onnxruntime-genai, with one buffer for its cache */
    /* For a plugin provider of ONNX Runtime, the one that stands in for it; else NULL. A plugin
     * fuses no DequantizeLinear, so its own operators are written out, with weights in blocks at
     * eight bits too. */
    const struct cal_provider *provider;
    cal_dtype types[8]; /* all that it takes; empty for any */
} cal_target;

/* Reads the field `target`. Gives the default when it is absent or wrong. */
const cal_target *cal_target_read(const cal_fields *recipe);

bool cal_target_has_form(const cal_target *target, cal_form form);
bool cal_target_takes(const cal_target *target, cal_dtype dtype);
bool cal_target_takes_activation(const cal_target *target, const cal_settings *settings);
