#include "engine/check/example.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/check/sound.h"
#include "engine/check/transcripts.h"
#include "engine/check/values.h"
#include "engine/replay/decoder.h"

#include <math.h>
#include <nettle/base64.h>

/* An example is kept in its job's record, so it is small. */
enum {
    MOST_VIEWS = 4,
    LEAST_SIDE = 8,
    MOST_SIDE = 256,
    MOST_SOUND_VALUES = 1 << 17,
    MOST_TOKENS = 256,
    MOST_CLASSES = 5,
};

typedef struct {
    const char *metric;
    const char **pieces; /* by token number */
    size_t piece_count;
    const cal_tensors *inputs;
} viewer;

static void viewer_clear(viewer *self)
{
    free((void *)self->pieces);
}

/* A vocabulary is {piece: number}, or a list of [piece, score]. The viewer borrows from it. */
static void list_pieces(viewer *self, json_t *vocabulary)
{
    self->piece_count = json_object_size(vocabulary) + json_array_size(vocabulary);
    self->pieces = (const char **)cal_alloc(self->piece_count + 1, sizeof *self->pieces);
    for (size_t i = 0; i < json_array_size(vocabulary); i++)
        self->pieces[i] = json_string_value(json_array_get(json_array_get(vocabulary, i), 0));
    const char *piece;
    json_t *number;
    json_object_foreach (vocabulary, piece, number)
        self->pieces[CAL_MIN((size_t)json_integer_value(number), self->piece_count)] = piece;
}

static json_t *piece_of(const viewer *self, size_t token)
{
    return token < self->piece_count && self->pieces[token] ? json_string(self->pieces[token])
                                                            : cal_json_format("<%zu>", token);
}

static json_t *as_base64(const uint8_t *bytes, size_t size_bytes)
{
    CAL_AUTO char *text = cal_alloc(BASE64_ENCODE_RAW_LENGTH(size_bytes) + 1, 1);
    base64_encode_raw(text, size_bytes, bytes);
    return json_string(text);
}

/* The first sample's values, unless there is only one axis. */
static size_t sample_count(const cal_tensor *tensor)
{
    size_t count = cal_shape_count(&tensor->shape);
    return count && tensor->shape.rank > 1 ? count / (size_t)tensor->shape.dims[0] : count;
}

typedef struct {
    double least, most;
} extremes;

static extremes extremes_of(const cal_tensor *tensor)
{
    extremes found = {INFINITY, -INFINITY};
    for (size_t i = 0, count = sample_count(tensor); i < count; i++)
        found = (extremes){fmin(found.least, cal_tensor_at(tensor, i)),
                           fmax(found.most, cal_tensor_at(tensor, i))};
    return found;
}

static size_t top_class(const cal_tensor *tensor, size_t first, size_t classes, size_t stride)
{
    size_t top = 0;
    for (size_t i = 1; i < classes; i++)
        if (cal_tensor_at(tensor, first + i * stride) > cal_tensor_at(tensor, first + top * stride))
            top = i;
    return top;
}

/* One or three channels are gray or colours, between the extremes. Any other number are classes,
 * and each pixel gets a colour for its top one. */
static json_t *view_picture(const cal_tensor *tensor, extremes range)
{
    const cal_shape *shape = &tensor->shape;
    int axis = cal_channel_axis(shape, 1);
    size_t height = (size_t)shape->dims[axis == 1 ? 2 : 1],
           width = (size_t)shape->dims[axis == 1 ? 3 : 2];
    if (CAL_MIN(height, width) < LEAST_SIDE)
        return NULL;
    size_t channels = (size_t)shape->dims[axis], stride = axis == 1 ? height * width : 1;
    size_t step = 1 + (CAL_MAX(height, width) - 1) / MOST_SIDE, count = 0;
    CAL_AUTO uint8_t *pixels = cal_alloc((size_t)MOST_SIDE * MOST_SIDE, 3);
    for (size_t y = 0; y < height; y += step)
        for (size_t x = 0; x < width; x += step) {
            size_t first = (y * width + x) * (axis == 1 ? 1 : channels);
            bool plain = channels == 1 || channels == 3;
            size_t colour = plain ? 0 : top_class(tensor, first, channels, stride) * 0x9E3779B1;
            for (size_t i = 0; i < 3; i++) {
                double level =
                    (cal_tensor_at(tensor, first + i % channels * stride) - range.least) /
                    (range.most - range.least);
                pixels[count++] = plain ? (uint8_t)lround(255 * fmin(fmax(level, 0), 1))
                                        : (uint8_t)(colour >> (8 * i + 8));
            }
        }
    return json_pack("{s:{s:I, s:o}}", "picture", "width", (json_int_t)((width + step - 1) / step),
                     "rgb", as_base64(pixels, count));
}

static json_t *view_sound(const cal_tensor *tensor, extremes range)
{
    size_t count = CAL_MIN(sample_count(tensor), MOST_SOUND_VALUES);
    CAL_AUTO int16_t *wave = cal_alloc(count, sizeof *wave);
    double peak = fmax(fmax(range.most, -range.least), 1);
    for (size_t i = 0; i < count; i++)
        wave[i] = (int16_t)lround(INT16_MAX * fmin(fmax(cal_tensor_at(tensor, i) / peak, -1), 1));
    return json_pack("{s:o}", "sound", as_base64((const uint8_t *)wave, count * sizeof *wave));
}

static json_t *view_tokens(const viewer *self, const cal_tensor *tensor)
{
    json_t *tokens = json_array();
    for (size_t i = 0; i < CAL_MIN(sample_count(tensor), MOST_TOKENS); i++)
        json_array_append_new(tokens, piece_of(self, (size_t)(int64_t)cal_tensor_at(tensor, i)));
    return json_pack("{s:o}", "tokens", tokens);
}

/* The top token of each frame. A reader's repeats and blanks are left out. */
static json_t *view_frames(const viewer *self, const cal_tensor *tensor, const cal_tensor *like,
                           bool is_reader)
{
    size_t classes = (size_t)tensor->shape.dims[2], before = SIZE_MAX;
    size_t frames = cal_shape_count(&tensor->shape) / classes;
    if (tensor->shape.dims[0] == self->inputs->items[0].shape.dims[0])
        frames = (size_t)tensor->shape.dims[1];
    size_t blank = is_reader ? cal_transcript_blank(like, &(double){0}) : SIZE_MAX;
    json_t *tokens = json_array();
    for (size_t frame = 0; frame < frames && json_array_size(tokens) < MOST_TOKENS; frame++) {
        size_t top = top_class(tensor, frame * classes, classes, 1);
        if (!is_reader || (top != blank && top != before))
            json_array_append_new(tokens, piece_of(self, top));
        before = top;
    }
    return json_pack("{s:o}", "tokens", tokens);
}

static json_t *view_classes(const cal_tensor *tensor)
{
    json_t *classes = json_array();
    size_t count = sample_count(tensor);
    CAL_AUTO bool *listed = cal_alloc(count, sizeof *listed);
    while (json_array_size(classes) < CAL_MIN(count, MOST_CLASSES)) {
        size_t top = SIZE_MAX;
        for (size_t i = 0; i < count; i++)
            if (!listed[i] &&
                (top == SIZE_MAX || cal_tensor_at(tensor, i) > cal_tensor_at(tensor, top)))
                top = i;
        listed[top] = true;
        json_array_append_new(classes, json_pack("{s:I, s:o}", "class", (json_int_t)top, "score",
                                                 cal_json_float(cal_tensor_at(tensor, top))));
    }
    return json_pack("{s:o}", "classes", classes);
}

/* `like` is the reference's tensor, whose extremes both models' pictures and sounds share. */
static json_t *view(const viewer *self, const cal_tensor *tensor, const cal_tensor *like,
                    bool is_output)
{
    int rank = tensor->shape.rank;
    bool is_reader = cal_equal(self->metric, "transcript_agreement");
    if (rank == 4)
        return view_picture(tensor, extremes_of(like));
    if (!is_output && tensor == cal_decoder_tokens(self->inputs))
        return view_tokens(self, tensor);
    if (is_output && rank == 3 && (is_reader || cal_decoder_is_logits(self->inputs, tensor)))
        return view_frames(self, tensor, like, is_reader);
    if (is_output && rank == 2 && cal_class_axis(tensor) >= 0 && cal_equal(self->metric, "top1"))
        return view_classes(tensor);
    bool is_embedding =
        is_output && cal_is_one_of(self->metric, CAL_NAMES("cosine", "pooled_cosine"));
    return cal_is_waveform(tensor) && !is_embedding ? view_sound(tensor, extremes_of(like)) : NULL;
}

static json_t *view_all(const viewer *self, const cal_tensors *tensors, const cal_tensors *likes)
{
    json_t *views = json_array();
    bool is_output = tensors != self->inputs;
    /* A decoder's other tensors are its cache. */
    size_t most = cal_decoder_has_cache(self->inputs) ? 1 : MOST_VIEWS;
    CAL_EACH (like, likes->items, CAL_MIN(likes->count, most)) {
        const cal_tensor *tensor = cal_tensors_find(tensors, like->name);
        if (!tensor || !cal_dtype_bytes(tensor->dtype) || !cal_shape_count(&tensor->shape))
            continue;
        extremes range = extremes_of(tensor);
        json_t *one = json_pack("{s:o, s:o, s:o, s:o}", "name", cal_json_text(tensor->name),
                                "shape", cal_shape_json(&tensor->shape), "min",
                                cal_json_float(range.least), "max", cal_json_float(range.most));
        json_object_update_new(one, view(self, tensor, like, is_output));
        json_array_append_new(views, one);
    }
    return views;
}

cal_status cal_example_describe(const cal_context *context, const char *metric,
                                const cal_tensors *inputs, const cal_tensors *expected,
                                const cal_tensors *actual, json_t **out, cal_error *err)
{
    CAL_SCOPED(cal_companions)
    files = {.model = context->model_files,
             .limits = context->limits,
             .spill = {.folder = context->scratch}};
    json_auto_t *tokenizer = NULL, *letters = NULL;
    CAL_TRY(cal_companions_load(&files, "tokenizer.json", &tokenizer, err));
    if (!tokenizer)
        CAL_TRY(cal_companions_load(&files, "vocab.json", &letters, err));
    CAL_SCOPED(viewer) self = {.metric = metric, .inputs = inputs};
    list_pieces(&self, tokenizer ? json_object_get(json_object_get(tokenizer, "model"), "vocab")
                                 : letters);
    *out = json_pack("{s:o, s:o, s:o}", "inputs", view_all(&self, inputs, inputs),
                     "reference_outputs", view_all(&self, expected, expected), "outputs",
                     view_all(&self, actual, expected));
    return CAL_OK;
}
