#include "engine/replay/generation.h"

#include "engine/base/random.h"
#include "engine/base/text.h"
#include "engine/replay/decoder.h"

#include <string.h>

typedef struct {
    const cal_model *model;
    cal_session *session;
} loaded;

struct cal_generator {
    cal_generation_request request;
    cal_session *encoder;
    loaded first, later; /* the same for a merged decoder; `later` is empty when none has a cache */
};

static bool has_input(const cal_model *model, const char *prefix)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(model, &count);
    CAL_EACH (port, ports, count)
        if (!strncmp(port->name, prefix, strlen(prefix)))
            return true;
    return false;
}

bool cal_decoder_can_step(const cal_model *decoder)
{
    return has_input(decoder, "past_key_values");
}

bool cal_decoder_can_start(const cal_model *decoder)
{
    return !cal_decoder_can_step(decoder) || has_input(decoder, "use_cache_branch");
}

cal_status cal_generator_create(const cal_generation_request *request, cal_generator **out,
                                cal_error *err)
{
    CAL_OWNED(cal_generator) self = cal_alloc(1, sizeof *self);
    self->request = *request;
    const cal_context *context = request->context;
    CAL_TRY(cal_session_create(context, request->encoder, NULL, &self->encoder, err));
    if (!request->prompt) {
        *out = CAL_TAKE(self);
        return CAL_OK;
    }
    CAL_EACH (decoder, request->decoders, request->decoder_count) {
        bool starts = cal_decoder_can_start(*decoder), steps = cal_decoder_can_step(*decoder);
        if (starts && (steps || !self->first.model))
            self->first.model = *decoder;
        if (steps && (starts || !self->later.model))
            self->later.model = *decoder;
    }
    if (!self->first.model)
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "each of the decoders needs a cache, so none can take the first step; add "
                        "decoder_model.onnx or decoder_model_merged.onnx");
    CAL_TRY(cal_session_create(context, self->first.model, NULL, &self->first.session, err));
    if (self->later.model == self->first.model)
        self->later = self->first;
    else if (self->later.model)
        CAL_TRY(cal_session_create(context, self->later.model, NULL, &self->later.session, err));
    *out = CAL_TAKE(self);
    return CAL_OK;
}

void cal_generator_free(cal_generator *generator)
{
    if (!generator)
        return;
    if (generator->later.session != generator->first.session)
        cal_session_free(generator->later.session);
    cal_session_free(generator->first.session);
    cal_session_free(generator->encoder);
    free(generator);
}

void cal_generated_clear(cal_generated *generated)
{
    cal_tensors_clear(&generated->whole);
    CAL_EACH (step, generated->steps, CAL_KEPT_STEPS)
        cal_tensors_clear(step);
}

cal_status cal_decoder_select(const cal_model *decoder, const cal_tensors *offered,
                              cal_tensors *out, cal_error *err)
{
    size_t count = 0;
    CAL_AUTO cal_port *ports = cal_model_inputs(decoder, &count);
    CAL_EACH (port, ports, count) {
        const cal_tensor *tensor = cal_tensors_find(offered, port->name);
        if (!tensor)
            return cal_fail(err, CAL_INVALID, "missing_input",
                            "the input '%s' follows from neither the model before it nor the "
                            "tokens; quantize this model alone, with data for all its inputs",
                            port->name);
        CAL_PUSH(out->items, out->count, *tensor);
    }
    return CAL_OK;
}

/* What the encoder gives the decoder, under the decoder's names. */
static cal_status encode(const cal_generator *self, const cal_tensors *inputs, cal_tensors *out,
                         cal_error *err)
{
    CAL_SCOPED(cal_tensors) outputs = {0};
    CAL_TRY(cal_session_run(self->encoder, inputs, NULL, &outputs, err));
    const cal_tensor *named = cal_tensors_find(&outputs, "last_hidden_state");
    const cal_tensor *states = named ? named : outputs.items;
    if (!states || states->shape.rank != 3 || states->shape.dims[0] != 1)
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "the encoder has no output of [1, length, features] for one sample; name "
                        "the model whose output is last_hidden_state as the encoder");
    cal_tensor renamed = *states;
    renamed.name = "encoder_hidden_states";
    CAL_TRY(cal_tensors_add_copy(out, &renamed, err));
    const cal_tensor *mask = cal_tensors_find(inputs, "attention_mask");
    if (!mask)
        return CAL_OK;
    renamed = *mask;
    renamed.name = "encoder_attention_mask";
    return cal_tensors_add_copy(out, &renamed, err);
}

/* Makes an input for a run on all these tokens, if it is one that follows from them. */
static cal_status add_first_input(const cal_port *port, const int64_t *tokens, size_t count,
                                  cal_tensors *out, cal_error *err)
{
    bool is_tokens = cal_is_one_of(port->name, CAL_NAMES("input_ids", "decoder_input_ids"));
    bool is_position = cal_is_one_of(port->name, CAL_NAMES("position_ids", "cache_position"));
    bool is_mask = cal_is_one_of(port->name, CAL_NAMES("attention_mask", "decoder_attention_mask"));
    bool is_cache = strstr(port->name, "past_key_values") && port->shape.rank == 4;
    cal_shape shape = port->shape;
    if (is_tokens || is_position || is_mask)
        shape = shape.rank == 1 ? (cal_shape){1, {(int64_t)count}}
                                : (cal_shape){2, {1, (int64_t)count}};
    else if (is_cache && shape.dims[1] > 0 && shape.dims[3] > 0)
        shape = (cal_shape){4, {1, shape.dims[1], 0, shape.dims[3]}};
    else if (cal_equal(port->name, "use_cache_branch"))
        shape = (cal_shape){shape.rank != 0, {1}};
    else
        return CAL_OK;
    cal_tensor *made = NULL;
    CAL_TRY(cal_tensors_add(out, port->name, port->dtype, &shape, &made, err));
    for (size_t i = 0; (is_tokens || is_position || is_mask) && i < count; i++)
        cal_decoder_set(made, i, is_tokens ? tokens[i] : is_mask ? 1 : (int64_t)i);
    return CAL_OK;
}

static cal_status add_first_inputs(const cal_generator *self, const int64_t *tokens, size_t count,
                                   cal_tensors *out, cal_error *err)
{
    CAL_EACH (decoder, self->request.decoders, self->request.decoder_count) {
        size_t port_count = 0;
        CAL_AUTO cal_port *ports = cal_model_inputs(*decoder, &port_count);
        CAL_EACH (port, ports, port_count)
            if (!cal_tensors_find(out, port->name))
                CAL_TRY(add_first_input(port, tokens, count, out, err));
    }
    return CAL_OK;
}

/* The encoder's outputs and inputs, and the mask, positions and empty cache for its tokens. */
static cal_status pass_on(const cal_generator *self, const cal_tensors *inputs, cal_tensors *out,
                          cal_error *err)
{
    CAL_TRY(cal_session_run(self->encoder, inputs, NULL, out, err));
    CAL_EACH (input, inputs->items, inputs->count)
        if (!cal_tensors_find(out, input->name))
            CAL_TRY(cal_tensors_add_copy(out, input, err));
    const cal_tensor *given = cal_decoder_tokens(inputs);
    if (!given || given->shape.dims[0] != 1)
        return CAL_OK;
    size_t count = cal_shape_count(&given->shape);
    CAL_AUTO int64_t *tokens = cal_alloc(count + 1, sizeof *tokens);
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int64_t)cal_tensor_at(given, i);
    return add_first_inputs(self, tokens, count, out, err);
}

static cal_status first_inputs(const cal_generator *self, const cal_tensors *encoded,
                               const int64_t *tokens, size_t count, cal_tensors *out,
                               cal_error *err)
{
    CAL_EACH (tensor, encoded->items, encoded->count)
        CAL_TRY(cal_tensors_add_copy(out, tensor, err));
    CAL_TRY(add_first_inputs(self, tokens, count, out, err));
    if (!cal_decoder_tokens(out))
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "the decoder has no input_ids of [samples, tokens]; quantize it alone, "
                        "with data for all its inputs");
    return CAL_OK;
}

static cal_status predict(const loaded *decoder, const cal_tensors *offered, cal_tensors *outputs,
                          int64_t *token, cal_error *err)
{
    cal_tensors inputs = {0};
    cal_status status = cal_decoder_select(decoder->model, offered, &inputs, err);
    if (status == CAL_OK)
        status = cal_session_run(decoder->session, &inputs, NULL, outputs, err);
    free(inputs.items);
    CAL_TRY(status);
    const cal_tensor *logits = cal_tensors_find(outputs, "logits");
    if (!logits || logits->shape.rank != 3 || !cal_shape_count(&logits->shape))
        return cal_fail(err, CAL_INVALID, "unsupported_model",
                        "the decoder has no output 'logits' of [samples, tokens, vocabulary]");
    size_t width = (size_t)logits->shape.dims[2], last = cal_shape_count(&logits->shape) - width;
    size_t best = 0;
    for (size_t i = 1; i < width; i++)
        best = cal_tensor_at(logits, last + i) > cal_tensor_at(logits, last + best) ? i : best;
    *token = (int64_t)best;
    return CAL_OK;
}

static bool ends(const cal_generation_request *request, int64_t token)
{
    for (size_t i = 0; i < json_array_size(request->end_tokens); i++)
        if (json_integer_value(json_array_get(request->end_tokens, i)) == token)
            return true;
    return false;
}

/* Takes over the inputs of the nth step from the cache if they are drawn, so that any first few of
 * the kept ones are a fair draw from all. */
static void offer_step(cal_generated *out, size_t nth, uint64_t *seed, cal_tensors *inputs)
{
    size_t place = cal_random_next(seed) % (nth + 1);
    if (nth < CAL_KEPT_STEPS) {
        out->steps[nth] = out->steps[place];
        out->steps[place] = (cal_tensors){0};
    }
    if (place < CAL_KEPT_STEPS) {
        cal_tensors_clear(&out->steps[place]);
        out->steps[place] = *inputs;
        *inputs = (cal_tensors){0};
    }
}

cal_status cal_generate(const cal_generator *generator, const cal_tensors *inputs, uint64_t seed,
                        cal_generated *out, cal_error *err)
{
    const cal_generation_request *request = &generator->request;
    if (!request->prompt)
        return pass_on(generator, inputs, &out->whole, err);
    CAL_SCOPED(cal_tensors) encoded = {0};
    CAL_SCOPED(cal_tensors) fed = {0};
    CAL_TRY(encode(generator, inputs, &encoded, err));
    CAL_AUTO int64_t *tokens = cal_alloc(request->max_tokens + 1, sizeof *tokens);
    tokens[0] = json_integer_value(json_array_get(request->prompt, 0));
    CAL_TRY(first_inputs(generator, &encoded, tokens, 1, &fed, err));
    for (out->tokens = 1;; out->tokens++) {
        size_t count = out->tokens;
        bool cached = count > 1 && generator->later.model;
        CAL_SCOPED(cal_tensors) outputs = {0};
        CAL_SCOPED(cal_tensors) next = {0};
        CAL_TRY(predict(cached ? &generator->later : &generator->first, &fed, &outputs,
                        &tokens[count], err));
        const json_t *forced = json_array_get(request->prompt, count);
        tokens[count] = json_is_integer(forced) ? json_integer_value(forced) : tokens[count];
        /* Even an empty answer takes one step from the cache. */
        bool done = count == request->max_tokens ||
                    (count > 1 && !json_is_integer(forced) && ends(request, tokens[count]));
        if (!done && generator->later.model)
            CAL_TRY(cal_decoder_advance(&fed, &outputs, &tokens[count], &next, err));
        else if (!done)
            CAL_TRY(first_inputs(generator, &encoded, tokens, count + 1, &next, err));
        if (cached)
            offer_step(out, count - 2, &seed, &fed);
        if (done)
            return first_inputs(generator, &encoded, tokens, count, &out->whole, err);
        cal_tensors spent = fed;
        fed = next;
        next = spent;
    }
}
