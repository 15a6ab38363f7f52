/* Language decoders, known by the names that optimum and onnxruntime's model builder give their
 * inputs and outputs. */
#pragma once

#include "engine/graph/model.h"

/* The token numbers that a decoder reads, [samples, tokens], or NULL. */
const cal_tensor *cal_decoder_tokens(const cal_tensors *inputs);

/* The mask whose last columns tell which of those tokens are real, or NULL. */
const cal_tensor *cal_decoder_mask(const cal_tensors *inputs);

/* Whether this output of a run holds a decoder's next-token logits. */
bool cal_decoder_is_logits(const cal_tensors *inputs, const cal_tensor *output);

/* Whether the model has such an output. It may have an encoder. */
bool cal_model_is_decoder(const cal_model *model);

/* Whether an input or output of this name is part of a key-value cache. */
bool cal_decoder_is_cache(const char *name);

/* Whether the decoder takes a key-value cache. */
bool cal_decoder_has_cache(const cal_tensors *inputs);

/* The inputs of a run on at most the first `most_tokens` tokens. */
cal_status cal_decoder_shorten(const cal_tensors *inputs, size_t most_tokens, cal_tensors *out,
                               cal_error *err);

/* The inputs of the run that follows one with these inputs and outputs, and that reads `tokens`,
 * one for each sample. The decoder must take a cache. */
cal_status cal_decoder_advance(const cal_tensors *inputs, const cal_tensors *outputs,
                               const int64_t *tokens, cal_tensors *out, cal_error *err);

/* Sets one element of a tensor of token numbers, positions or a mask, of any integer type. */
void cal_decoder_set(const cal_tensor *tensor, size_t index, int64_t value);
