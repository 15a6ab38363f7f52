/* What kind of data the model takes, which its inputs' names, types and shapes say, and what it
 * would make of a table. Arrays can feed any model, since they may have been prepared already. */
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"
#include "engine/data/feed/batch_axis.h"
#include "engine/data/feed/shapes.h"
#include "engine/data/formats/choice.h"

/* Ten milliseconds at 16 kHz. An input of fewer values is a row of features. */
enum { LEAST_SOUND_VALUES = 160 };

static const char *const sound_names[] = {"input_features", "input_values", "audio", "waveform",
                                          NULL};

/* The input for token ids: one with a usual name, or else the only one, if it is of integers. */
const cal_slot *cal_binding_ids_input(const cal_binding *binding)
{
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (slot->role == CAL_ROLE_IDS)
            return slot;
    const cal_slot *found = NULL;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        if (slot->role != CAL_ROLE_NONE || !cal_slot_needs_data(slot))
            continue;
        if (found || (slot->port.dtype != CAL_I64 && slot->port.dtype != CAL_I32))
            return NULL;
        found = slot;
    }
    return found;
}

cal_slot *cal_binding_named_input(const cal_binding *binding, const char *const *names)
{
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (cal_is_one_of(slot->array, names))
            return slot;
    return NULL;
}

bool cal_slot_is_named_for_sound(const cal_slot *slot)
{
    return cal_is_one_of(slot->port.name, sound_names);
}

/* The input that has a usual name for sound, or else one of floats that needs data: the first,
 * unless another is called input or x. */
cal_slot *cal_binding_sound_input(const cal_binding *binding)
{
    cal_slot *found = cal_binding_named_input(binding, CAL_NAMES("sound"));
    found = found ? found : cal_binding_named_input(binding, sound_names);
    if (found)
        return found;
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (cal_slot_needs_data(slot) && cal_dtype_is_float(slot->port.dtype) &&
            (!found || cal_is_one_of(slot->array, CAL_NAMES("input", "x"))))
            found = slot;
    return found;
}

static cal_taking takes_sound(const cal_binding *binding)
{
    const cal_slot *slot = cal_binding_sound_input(binding);
    if (!slot || binding->options.has_sound)
        return binding->options.has_sound ? CAL_TAKES_SURELY : CAL_TAKES_NEVER;
    const cal_shape *shape = &slot->stacked;
    int64_t length = shape->rank > 0 ? shape->dims[shape->rank - 1] : 0;
    if (shape->rank == 3)
        length = shape->dims[1] == 1 ? length : length == 1 ? shape->dims[1] : 0;
    if (shape->rank > 3)
        return CAL_TAKES_NEVER;
    bool is_waveform = length >= LEAST_SOUND_VALUES || (length < 0 && shape->rank > 1);
    return is_waveform || cal_slot_is_named_for_sound(slot) ? CAL_TAKES_SURELY : CAL_TAKES_IF_ALONE;
}

static cal_taking takes_images(const cal_binding *binding, const cal_slot *slot)
{
    const cal_shape *shape = &slot->port.shape;
    if (!cal_slot_needs_data(slot) || slot->role != CAL_ROLE_NONE ||
        (shape->rank >= 0 && shape->rank < 3))
        return CAL_TAKES_NEVER;
    int64_t first = shape->rank == 4 ? shape->dims[1] : 0,
            last = shape->rank == 4 ? shape->dims[3] : 0;
    bool has_channels = first == 1 || first == 3 || last == 1 || last == 3 || first < 0;
    return has_channels || binding->options.has_preprocess ? CAL_TAKES_SURELY : CAL_TAKES_IF_ALONE;
}

/* The first of the inputs that are likeliest to take images, or NULL. */
static const cal_slot *image_input(const cal_binding *binding)
{
    const cal_slot *found = NULL;
    CAL_EACH (slot, binding->slots, binding->input_count)
        if (takes_images(binding, slot) > (found ? takes_images(binding, found) : CAL_TAKES_NEVER))
            found = slot;
    return found;
}

/* The only column of that medium, or the one that has the hub's name for samples: a set for
 * segmentation has its masks in another. */
static void find_files(const cal_binding *binding, cal_bound_table *part, const cal_slot *slot,
                       cal_medium medium)
{
    const cal_column *found = NULL;
    size_t count = 0;
    if (!slot || slot->renamed || part->table->kind != CAL_TABLE_RECORDS)
        return;
    CAL_EACH (column, part->table->columns, part->table->column_count) {
        if (column->chunks[0].medium != medium || cal_binding_uses(binding, part, column))
            continue;
        bool is_usual = cal_is_one_of(column->name, CAL_NAMES("image", "audio"));
        found = column;
        count = is_usual ? 1 : count + 1;
        if (is_usual)
            break;
    }
    cal_source *source = &part->sources[slot - binding->slots];
    if (count == 1 && (!source->column || !cal_column_holds_files(source->column)))
        source->column = found;
}

/* The only array that is left. Text and the like count only when there is nothing else, so that
 * the error says what is wrong with them. */
static const cal_column *lone_array(const cal_binding *binding, const cal_bound_table *part)
{
    const cal_column *lone = NULL;
    CAL_EACH (column, part->table->columns, part->table->column_count) {
        if (cal_binding_uses(binding, part, column) ||
            (cal_column_problem(column) && part->table->column_count > 1))
            continue;
        if (lone)
            return NULL;
        lone = column;
    }
    return lone;
}

bool cal_binding_find_columns(const cal_binding *binding, cal_bound_table *part)
{
    bool named = false;
    for (size_t i = 0; i < binding->slot_count; i++) {
        const cal_column *column = cal_table_find(part->table, binding->slots[i].array);
        part->sources[i].column = column;
        /* Annotations often list the files' paths or numbers under the input's name. */
        named |= column && i < binding->input_count && !cal_column_problem(column) &&
                 (part->table->kind == CAL_TABLE_ARRAYS || column->chunks[0].rank > 0 ||
                  binding->slots[i].port.shape.rank < 3);
    }
    find_files(binding, part, image_input(binding), CAL_IMAGE);
    find_files(binding, part, takes_sound(binding) ? cal_binding_sound_input(binding) : NULL,
               CAL_SOUND);
    const cal_slot *slot = cal_binding_lone_input(binding);
    if (slot && !part->sources[slot - binding->slots].column) {
        const cal_column *column = lone_array(binding, part);
        if (column && (!slot->renamed || !*column->name) &&
            (part->table->kind == CAL_TABLE_FILES || !cal_column_holds_files(column)))
            part->sources[slot - binding->slots].column = column;
    }
    return named;
}

/* Whether the column's rows, or all of it, would be samples of the input. A JSON list of bare
 * numbers is likelier a mean or a log than one sample. */
static bool has_shape_of(const cal_slot *slot, const cal_table *table, const cal_column *column)
{
    const cal_chunk *chunk = column->chunks;
    if (chunk->medium == CAL_RAW_BYTES)
        return cal_raw_fills(&slot->port, chunk->rows);
    if (chunk->problem || column->scalar ||
        (cal_table_is_json(table) && chunk->rank == 0 && slot->port.shape.rank != 1))
        return false;
    cal_shape row = cal_chunk_shape(chunk),
              whole = cal_shape_prepend((int64_t)cal_column_rows(column), &row);
    return cal_shape_fit_sample(&slot->stacked, &row) ||
           cal_shape_fit_verbatim(&slot->port.shape, &row) ||
           (table->kind != CAL_TABLE_RECORDS &&
            (cal_shape_fit_sample(&slot->stacked, &whole) || cal_batch_axis_matches(slot, &whole) ||
             cal_shape_fit_verbatim(&slot->port.shape, &whole)));
}

/* A JSON object whose texts are all lone values is likely a file of settings, unless one has the
 * name of a document's text. */
static bool has_texts(const cal_table *table)
{
    CAL_EACH (column, table->columns, table->column_count)
        if (cal_column_holds_text(column) &&
            (!column->scalar ||
             cal_is_one_of(column->name, CAL_NAMES("text", "content", "messages"))))
            return true;
    return false;
}

static cal_file_use use_of(const void *user, const cal_table *table)
{
    const cal_binding *binding = user;
    if (table->kind == CAL_TABLE_TEXT)
        return cal_binding_ids_input(binding) && table->records ? CAL_USE_TEXT : CAL_USE_NONE;
    CAL_AUTO cal_source *sources = cal_alloc(binding->slot_count + 1, sizeof *sources);
    cal_bound_table part = {.table = table, .feeds = binding->options.feeds, .sources = sources};
    bool named = cal_binding_find_columns(binding, &part);
    CAL_EACH (source, sources, binding->input_count)
        if (source->column && cal_column_holds_files(source->column))
            return source->column->chunks[0].medium == CAL_IMAGE ? CAL_USE_IMAGES : CAL_USE_SOUND;
    const cal_decoder *decoder = cal_decoder_for(binding, &part);
    if (decoder == &cal_text_decoder)
        return has_texts(table) ? CAL_USE_TEXT : CAL_USE_NONE;
    if (named)
        return CAL_USE_NAMED;
    const cal_slot *slot = cal_binding_lone_input(binding);
    /* Any list of numbers would pass for a waveform of free length, such as the times of words. */
    if (slot && cal_table_is_json(table) && takes_sound(binding) == CAL_TAKES_SURELY &&
        slot->stacked.rank == 2 && slot->stacked.dims[1] < 0)
        return CAL_USE_NONE;
    const cal_column *column = slot ? sources[slot - binding->slots].column : NULL;
    bool fits = decoder == &cal_fields_decoder ? cal_fields_fill(binding, &part)
                                               : decoder == &cal_image_decoder ||
                                                     (column && has_shape_of(slot, table, column));
    return fits ? CAL_USE_NUMBERS : CAL_USE_NONE;
}

cal_status cal_binding_choose_files(cal_binding *binding, cal_error *err)
{
    const cal_slot *images = image_input(binding), *first = binding->slots;
    while (first + 1 < binding->slots + binding->input_count && !cal_slot_needs_data(first))
        first++;
    CAL_AUTO char *inputs =
        cal_format("input '%.100s' takes %s %s", binding->input_count ? first->port.name : "",
                   cal_dtype_name(first->port.dtype), cal_shape_text(&first->port.shape).text);
    cal_takes takes = {.images = images ? takes_images(binding, images) : CAL_TAKES_NEVER,
                       .sound = takes_sound(binding),
                       .text = cal_binding_ids_input(binding) != NULL,
                       .use_of = use_of,
                       .user = binding,
                       .inputs = inputs,
                       .lenient = binding->fitted};
    return cal_dataset_choose(binding->dataset, &takes, err);
}
