/* Image files, and with `preprocess` arrays of uint8 that have an image's shape. */
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"

#include <string.h>

/* Whether the column's rows are images, or with `whole` all of it is one. */
static bool holds_pixels(const cal_binding *binding, const cal_slot *slot, const cal_column *column,
                         bool whole)
{
    const cal_chunk *chunk = &column->chunks[0];
    int rank = chunk->rank + whole;
    int64_t channels = rank == 3 ? chunk->dims[chunk->rank - 1] : 0;
    if (chunk->medium == CAL_IMAGE)
        return !whole;
    if (chunk->problem)
        return false;
    return binding->options.has_preprocess && chunk->dtype == CAL_U8 &&
           slot->port.shape.rank >= 3 && (rank == 2 || channels == 1 || channels == 3);
}

static bool is_one_image(const cal_binding *binding, const cal_bound_table *part, size_t slot)
{
    const cal_column *column = part->sources[slot].column;
    return part->table->kind == CAL_TABLE_ARRAYS && (part->feeds || part->table->packed) &&
           cal_column_rows(column) > 0 &&
           holds_pixels(binding, &binding->slots[slot], column, true);
}

static bool feeds_slot(const cal_binding *binding, const cal_bound_table *part, size_t slot)
{
    const cal_column *column = part->sources[slot].column;
    bool by_rows = !part->feeds || (column && cal_column_holds_files(column));
    return column && (is_one_image(binding, part, slot) ||
                      (by_rows && holds_pixels(binding, &binding->slots[slot], column, false)));
}

static bool suits(const cal_binding *binding, const cal_bound_table *part)
{
    for (size_t i = 0; i < binding->input_count; i++)
        if (feeds_slot(binding, part, i))
            return true;
    return false;
}

/* The example is ImageNet's steps, as far as they suit the input. */
static cal_status ask_for_steps(const cal_port *input, cal_error *err)
{
    cal_preprocess steps;
    CAL_TRY(cal_preprocess_parse(NULL, &steps, err));
    CAL_TRY(cal_preprocess_adapt(&steps, input, err));
    bool is_fixed = cal_preprocess_is_fixed(&steps), is_float = cal_dtype_is_float(input->dtype);
    const char *values = !is_float ? ""
                         : steps.order == CAL_ORDER_GRAY
                             ? "\"mean\": 0.5, \"std\": 0.5"
                             : "\"mean\": [0.485, 0.456, 0.406], \"std\": [0.229, 0.224, 0.225]";
    return cal_fail(
        err, CAL_INVALID, "preprocess_required",
        "the data set holds images, and only you know how input '%s' %s expects them; "
        "give the fit option preprocess, such as {\"preprocess\": {%s%s%s}}, where {} "
        "gives %s, or put a preprocessor_config.json in the archive or beside the model",
        input->name, cal_shape_text(&input->shape).text,
        is_fixed ? "" : "\"resize\": 256, \"crop\": 224", !is_fixed && is_float ? ", " : "", values,
        is_float ? "pixels / 255" : "the pixels as they are");
}

static cal_status load_steps(cal_binding *binding, const cal_port *input, cal_preprocess *out,
                             cal_error *err)
{
    json_auto_t *config = NULL;
    const char *source = NULL;
    CAL_TRY(cal_companions_load_processor(&binding->dataset->companions,
                                          CAL_NAMES("image_processor"), &config, &source, err));
    if (!config)
        return ask_for_steps(input, err);
    cal_binding_note(binding, "preprocess_from_archive",
                     "images are prepared as the %s that came with them or the model says", source);
    return cal_preprocess_parse(config, out, err);
}

static cal_status prepare_steps(cal_binding *binding, cal_slot *slot, cal_error *err)
{
    if (slot->image_steps)
        return CAL_OK;
    cal_preprocess *steps =
        cal_arena_copy(binding->arena, &binding->options.preprocess, 1, sizeof *steps);
    if (!binding->options.has_preprocess)
        CAL_TRY(load_steps(binding, &slot->port, steps, err));
    if (*steps->unknown_class)
        cal_binding_note(binding, "unknown_processor",
                         "calibd does not know the steps of %s, and took them to be ViT's with the "
                         "sizes and flags of the configuration; if it pads, crops or resizes in "
                         "its own way, run it yourself and send its arrays",
                         steps->unknown_class);
    slot->image_steps = steps;
    binding->used.preprocess = true;
    return cal_preprocess_adapt(steps, &slot->port, err);
}

static cal_status bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    for (size_t i = 0; i < binding->input_count; i++) {
        if (!feeds_slot(binding, part, i))
            continue;
        CAL_TRY(prepare_steps(binding, &binding->slots[i], err));
        part->whole |= is_one_image(binding, part, i);
        part->sources[i].decoder = &cal_image_decoder;
        part->sources[i].plan = binding->slots[i].image_steps;
        part->sources[i].varies = !cal_preprocess_is_fixed(binding->slots[i].image_steps);
    }
    return CAL_OK;
}

static cal_status read_array(const cal_sample_input *piece, bool decode, cal_image *out,
                             cal_error *err)
{
    cal_tensor array;
    CAL_TRY(cal_cell_describe(&piece->cell, &array, err));
    size_t count = cal_shape_count(&array.shape);
    const cal_shape *shape = &array.shape;
    if (count == 0 || array.dtype != CAL_U8 ||
        !(shape->rank == 2 || (shape->rank == 3 && (shape->dims[2] == 1 || shape->dims[2] == 3))))
        return cal_fail(err, CAL_INVALID, "invalid_image", "%s has no pixels; remove it",
                        cal_cell_text(&piece->cell).text);
    *out = (cal_image){(size_t)shape->dims[1], (size_t)shape->dims[0], NULL, 0};
    if (!decode)
        return CAL_OK;
    CAL_TRY(cal_image_allocate(out, err));
    CAL_TRY(cal_cell_read(&piece->cell, CAL_U8, "", out->pixels, err));
    /* Gray is spread to three channels in place, so from the end. */
    for (size_t at = count == out->width * out->height ? count : 0; at-- > 0;)
        memset(out->pixels + 3 * at, out->pixels[at], 3);
    return CAL_OK;
}

static cal_status read_pixels(const cal_binding *binding, const cal_sample_input *piece,
                              bool decode, cal_image *out, cal_error *err)
{
    if (piece->cell.column->chunks[0].medium != CAL_IMAGE)
        return read_array(piece, decode, out, err);
    cal_extent file;
    CAL_TRY(cal_cell_file(&piece->cell, &file, err));
    return cal_image_read(file, cal_cell_text(&piece->cell).text, &binding->limits, decode, out,
                          err);
}

static cal_status describe(const cal_binding *binding, const cal_sample_input *piece,
                           cal_shape *out, cal_error *err)
{
    const cal_preprocess *steps = piece->source->plan;
    cal_image size = {.width = 1, .height = 1};
    if (!cal_preprocess_is_fixed(steps))
        CAL_TRY(read_pixels(binding, piece, false, &size, err));
    *out = cal_preprocess_shape(steps, &size);
    const int64_t *sides = out->dims + (steps->layout == CAL_LAYOUT_NCHW);
    return cal_image_check_size((size_t)sides[1], (size_t)sides[0], "a preprocessed image",
                                &binding->limits, err);
}

static cal_status read_sample(const cal_binding *binding, const cal_sample_input *piece, void *out,
                              cal_error *err)
{
    CAL_SCOPED(cal_image) image = {0};
    CAL_TRY(read_pixels(binding, piece, true, &image, err));
    return cal_preprocess_run(piece->source->plan, &image, cal_cell_text(&piece->cell).text,
                              &piece->slot->port, &binding->limits, out, err);
}

const cal_decoder cal_image_decoder = {
    suits, bind, describe, read_sample,
    "set resize, crop or letterbox in preprocess to the input's size, and check its layout and "
    "channel_order"};
