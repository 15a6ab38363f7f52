/* Lets a float encoder and its decoder generate greedily, to learn what the decoder is fed in use.
 * An export has its decoder in up to three files: for the first step, for the steps that have a
 * cache, and for both.
 *
 * Without a prompt nothing is generated: the "decoders" are any models that take the encoder's
 * outputs by name, and each sample is one run of the encoder. */
#pragma once

#include "engine/runtime/session.h"

typedef struct {
    const cal_context *context;
    const cal_model *encoder;
    const cal_model *const *decoders;
    size_t decoder_count;
    const json_t *prompt;     /* token numbers, with null where the decoder chooses; or NULL */
    const json_t *end_tokens; /* or NULL */
    size_t max_tokens;
} cal_generation_request;

enum { CAL_KEPT_STEPS = 4 };

/* Inputs for any of the decoders, each of which takes some of them. */
typedef struct {
    cal_tensors
        whole; /* all the tokens at once, with an empty cache; all there is without a prompt */
    /* A seeded draw of the steps from the cache. Some may be empty. */
    cal_tensors steps[CAL_KEPT_STEPS];
    size_t tokens;
} cal_generated;

typedef struct cal_generator cal_generator;

/* Borrows all that the request points to. */
cal_status cal_generator_create(const cal_generation_request *request, cal_generator **out,
                                cal_error *err);
void cal_generator_free(cal_generator *generator);
CAL_OWNED_TYPE(cal_generator)

/* `inputs` are the encoder's, for one sample. Thread-safe. Clear *out on failure too. */
cal_status cal_generate(const cal_generator *generator, const cal_tensors *inputs, uint64_t seed,
                        cal_generated *out, cal_error *err);
void cal_generated_clear(cal_generated *generated);

/* Whether a decoder can take `whole`, and whether it can take `steps`. */
bool cal_decoder_can_start(const cal_model *decoder);
bool cal_decoder_can_step(const cal_model *decoder);

/* Views of those tensors that the decoder takes. The caller frees `out->items` only. */
cal_status cal_decoder_select(const cal_model *decoder, const cal_tensors *offered,
                              cal_tensors *out, cal_error *err);
