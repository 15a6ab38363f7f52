/* A table with a number in each cell. Its columns feed inputs of their names, or in order the only
 * input, whose sample they fill in C order. */
#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { MOST_OPTION_BYTES = 600 };

typedef struct {
    const cal_column **columns;
    size_t count;
    cal_shape shape;
} fields;

static bool holds_cells(const cal_column *column)
{
    return !column->scalar && column->chunks[0].rank == 0;
}

/* The values in a sample, or 0 where the input leaves that open. */
static size_t width_of(const cal_port *input)
{
    size_t width = input->shape.rank >= 0;
    for (int axis = input->shape.rank > 1; axis < input->shape.rank; axis++)
        if (__builtin_mul_overflow(width, CAL_MAX(input->shape.dims[axis], 0), &width))
            return 0;
    return input->shape.rank == 1 && input->shape.dims[0] < 0 ? 1 : width;
}

static bool gathers(const cal_binding *binding, const cal_bound_table *part)
{
    const cal_slot *slot = cal_binding_lone_input(binding);
    if (!slot || binding->options.columns)
        return slot != NULL;
    size_t cells = 0;
    CAL_EACH (column, part->table->columns, part->table->column_count) {
        if (column->chunks[0].rank > 0 || cal_column_holds_files(column))
            return false;
        cells += holds_cells(column);
    }
    bool may_be_one_sample =
        part->table->kind == CAL_TABLE_DOCUMENT && (part->table->one_line || part->table->packed);
    const cal_column *named = cal_table_find(part->table, slot->array);
    if (named || slot->renamed)
        return !slot->renamed && cells > 1 && width_of(&slot->port) > 1 && !may_be_one_sample;
    return cells > 1 || !cal_table_is_json(part->table);
}

/* Inputs such as [batch, 1]. */
static bool widens(const cal_binding *binding, const cal_bound_table *part, size_t slot)
{
    const cal_column *column = part->sources[slot].column;
    const cal_port *input = &binding->slots[slot].port;
    return column && holds_cells(column) && input->shape.rank > 1 && width_of(input) == 1 &&
           !(part->table->one_line && cal_column_rows(column) == 1);
}

static bool suits(const cal_binding *binding, const cal_bound_table *part)
{
    if (part->table->kind != CAL_TABLE_RECORDS && part->table->kind != CAL_TABLE_DOCUMENT)
        return false;
    bool any = gathers(binding, part);
    for (size_t i = 0; i < binding->input_count && !part->feeds; i++)
        any |= widens(binding, part, i);
    return any;
}

static bool is_named_like_label(const cal_column *column)
{
    static const char *const names[] = {"class", "id", "index", "label", "labels", "target", "y"};
    CAL_EACH (name, names, CAL_COUNT(names))
        if (!strcasecmp(column->name, *name))
            return true;
    return false;
}

/* What is left out, as well as all before it, until the columns are as many as the input takes. */
typedef enum { NOTHING, TEXT, ROW_NUMBERS, LABELS, LAST_OMISSION = LABELS } omission;

static void list_without(const cal_binding *binding, const cal_bound_table *part, omission omitted,
                         fields *out)
{
    const cal_table *table = part->table;
    const cal_slot *lone = cal_binding_lone_input(binding);
    out->count = 0;
    CAL_EACH (column, table->columns, table->column_count) {
        bool taken = false;
        for (size_t i = 0; i < binding->slot_count; i++)
            taken |= part->sources[i].column == column && &binding->slots[i] != lone;
        if (!taken && holds_cells(column) &&
            !(omitted >= TEXT && (cal_column_holds_text(column) || column->blank)) &&
            !(omitted >= ROW_NUMBERS && column == table->columns && column->counts) &&
            !(omitted >= LABELS && is_named_like_label(column)))
            out->columns[out->count++] = column;
    }
}

static cal_status wrong_count(const cal_bound_table *part, const cal_port *input,
                              const fields *found, cal_error *err)
{
    CAL_AUTO char *names = cal_decoder_list_columns(found->columns, found->count);
    CAL_EACH (column, found->columns, found->count)
        if (cal_column_problem(*column))
            return cal_cell_describe(&(cal_cell){part->table, *column, 0, false}, &(cal_tensor){0},
                                     err);
    return cal_fail(err, CAL_INVALID, "shape_mismatch",
                    "%s has %zu column(s) of numbers (%s), but input '%s' %s takes %zu; choose "
                    "them, in order, with the fit option {\"columns\": [NAME, ...]}, or name the "
                    "delimiter with {\"csv\": {\"delimiter\": \";\"}}",
                    part->table->label, found->count, names, input->name,
                    cal_shape_text(&input->shape).text, width_of(input));
}

/* Leaves out columns until the rest are as many as the input takes. `out` has room for all. */
static bool narrow(const cal_binding *binding, const cal_bound_table *part, size_t width,
                   fields *out)
{
    for (omission omitted = width ? NOTHING : TEXT; omitted <= LAST_OMISSION; omitted++) {
        list_without(binding, part, omitted, out);
        if (width ? out->count == width : out->count > 0)
            return true;
    }
    return false;
}

/* Lists the columns of those names, and returns the first name that the table lacks, or NULL. */
static const char *list_named(const cal_table *table, const json_t *names, fields *out)
{
    CAL_SCOPED(cal_map) by_name = {0};
    for (size_t i = table->column_count; i-- > 0;)
        cal_map_put(&by_name, table->columns[i].name, &table->columns[i]);
    for (out->count = 0; out->count < json_array_size(names); out->count++) {
        const char *name = json_string_value(json_array_get(names, out->count));
        if (!(out->columns[out->count] = cal_map_get(&by_name, name)))
            return name;
    }
    return NULL;
}

bool cal_fields_fill(const cal_binding *binding, const cal_bound_table *part)
{
    const cal_slot *slot = cal_binding_lone_input(binding);
    const json_t *names = binding->options.columns ? binding->options.columns : binding->columns;
    if (!gathers(binding, part))
        return true;
    CAL_AUTO const cal_column **columns =
        cal_alloc(part->table->column_count + json_array_size(names) + 1, sizeof *columns);
    fields found = {.columns = columns};
    if (names && !list_named(part->table, names, &found))
        return true;
    if (binding->options.columns || !width_of(&slot->port) ||
        !narrow(binding, part, width_of(&slot->port), &found))
        return false;
    CAL_EACH (column, found.columns, found.count)
        if (cal_column_holds_text(*column))
            return false;
    return true;
}

/* {"columns": [...]} for these, or for too many to print, its form. The caller frees it. */
static char *option_for(const fields *chosen)
{
    json_auto_t *names = json_array();
    CAL_EACH (column, chosen->columns, chosen->count)
        json_array_append_new(names, cal_json_text((*column)->name));
    CAL_AUTO char *list = json_dumps(names, 0);
    return cal_format("{\"columns\": %s}",
                      list && strlen(list) < MOST_OPTION_BYTES ? list : "[NAME, ...]");
}

/* A table that lacks a feature may still have as many columns as the input takes. A "y" beside an
 * "x" is a coordinate. */
static cal_status check_features(const cal_binding *binding, const cal_bound_table *part,
                                 const cal_slot *slot, const fields *chosen, cal_error *err)
{
    const cal_table *table = part->table;
    CAL_EACH (column, table->columns, table->column_count)
        if (cal_slot_is_named_for_sound(slot) && !width_of(&slot->port) &&
            cal_column_holds_text(column))
            return cal_fail(
                err, CAL_INVALID, "missing_input",
                "%s is a table with text in it, such as a list of recordings, but input "
                "'%s' takes sound; send the recordings themselves",
                table->label, slot->port.name);
    if (slot->role == CAL_ROLE_IDS && !width_of(&slot->port) && !binding->fitted &&
        isalpha((uint8_t)*chosen->columns[0]->name) &&
        !strpbrk(chosen->columns[0]->name, "0123456789"))
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "%s has no column of text for input '%s'; add one, or if its numbers are "
                        "token ids, list them with the fit option columns",
                        table->label, slot->port.name);
    CAL_EACH (column, chosen->columns, chosen->count > 1 && !binding->fitted ? chosen->count : 0) {
        bool is_coordinate = !strcasecmp((*column)->name, "y") &&
                             (cal_table_find(table, "x") || cal_table_find(table, "X"));
        if (!is_named_like_label(*column) || is_coordinate)
            continue;
        CAL_AUTO char *option = option_for(chosen);
        return cal_fail(
            err, CAL_INVALID, "columns_required",
            "column '%.100s' of %s is named like a label or an index, yet input '%s' "
            "%s would take it; add the feature that is missing, or if it is one, say so "
            "with the fit option %s",
            (*column)->name, table->label, slot->port.name, cal_shape_text(&slot->port.shape).text,
            option);
    }
    return CAL_OK;
}

/* Once a table has settled the columns, later ones must have the same names, in any order. */
static cal_status choose_columns(cal_binding *binding, const cal_bound_table *part,
                                 const cal_slot *slot, fields *out, cal_error *err)
{
    const cal_port *input = &slot->port;
    const cal_table *table = part->table;
    size_t width = width_of(input);
    if (binding->options.columns) {
        CAL_TRY(cal_decoder_named_columns(binding, part, &out->columns, &out->count, err));
        return !width || out->count == width ? CAL_OK : wrong_count(part, input, out, err);
    }
    const json_t *settled = table->headless ? NULL : binding->columns;
    out->columns = cal_arena_alloc(binding->arena, table->column_count + json_array_size(settled),
                                   sizeof *out->columns);
    const char *lacking = list_named(table, settled, out);
    if (settled && !lacking)
        return CAL_OK;
    if (!narrow(binding, part, width, out)) {
        list_without(binding, part, TEXT, out);
        if (out->count == 0)
            list_without(binding, part, NOTHING, out);
        return wrong_count(part, input, out, err);
    }
    if (!lacking || binding->fitted)
        return check_features(binding, part, slot, out, err);
    CAL_AUTO char *option = option_for(out);
    return cal_fail(
        err, CAL_INVALID, "columns_differ",
        "%s has no column '%.100s', which input '%s' took from an earlier table; rename "
        "its columns, or fit it by itself and give them in the input's order, as with "
        "the fit option %s",
        table->label, lacking, input->name, option);
}

static void note_choice(const cal_binding *binding, const cal_bound_table *part,
                        const cal_port *input, const fields *chosen)
{
    const cal_table *table = part->table;
    CAL_AUTO const cal_column **others = cal_alloc(table->column_count, sizeof *others);
    CAL_AUTO bool *taken = cal_alloc(table->column_count, sizeof *taken);
    CAL_EACH (column, chosen->columns, chosen->count)
        taken[*column - table->columns] = true;
    size_t count = 0;
    CAL_EACH (column, table->columns, table->column_count) {
        bool is_chosen = taken[column - table->columns];
        if (!is_chosen && !cal_binding_uses(binding, part, column))
            others[count++] = column;
        if (is_chosen && column == table->columns && column->counts && chosen->count > 1)
            cal_binding_note(binding, "index_column",
                             "column '%.100s' of %s looks like an index, but was given "
                             "to input '%s'; the fit option columns chooses others",
                             column->name, table->label, input->name);
    }
    CAL_AUTO char *names = cal_decoder_list_columns(others, count);
    if (count > 0)
        cal_binding_note(binding, "arrays_dropped",
                         "input '%s' takes the columns of %s in order, but for: %s", input->name,
                         table->label, names);
}

/* Names that repeat could not be found again. */
static void settle_columns(cal_binding *binding, const cal_table *table, const fields *chosen)
{
    if (binding->columns || table->headless)
        return;
    json_auto_t *names = json_array();
    CAL_SCOPED(cal_map) seen = {0};
    CAL_EACH (column, chosen->columns, chosen->count) {
        cal_map_put(&seen, (*column)->name, NULL);
        json_array_append_new(names, cal_json_text((*column)->name));
    }
    binding->columns =
        seen.count == chosen->count && *chosen->columns[0]->name ? json_incref(names) : NULL;
}

/* Neighbours that are stored side by side become one column of longer rows, read in one call. */
static void join_neighbours(cal_arena *arena, fields *all)
{
    size_t count = 0;
    cal_chunk *run = NULL;
    int64_t *length = NULL;
    CAL_EACH (column, all->columns, all->count) {
        const cal_chunk *chunk = (*column)->chunks;
        bool plain = (*column)->chunk_count == 1 && !chunk->problem && chunk->rank == 0;
        if (plain && run && chunk->dtype == run->dtype && chunk->rows == run->rows &&
            chunk->first_row == run->first_row && chunk->stride_bytes == run->stride_bytes &&
            chunk->extent.offset == run->extent.offset + run->extent.size_bytes) {
            run->extent.size_bytes += chunk->extent.size_bytes;
            ++*length;
            continue;
        }
        cal_column *copy = cal_arena_copy(arena, *column, 1, sizeof *copy);
        run = plain ? cal_arena_copy(arena, chunk, 1, sizeof *run) : NULL;
        if (run) {
            run->dims = length = cal_arena_copy(arena, &(int64_t){1}, 1, sizeof *length);
            run->rank = 1;
            copy->chunks = run;
        }
        all->columns[count++] = copy;
    }
    all->count = count;
}

static cal_status use(cal_binding *binding, cal_bound_table *part, size_t slot, fields chosen,
                      cal_error *err)
{
    const cal_shape *declared = &binding->slots[slot].port.shape;
    const cal_column *first = chosen.columns[0];
    CAL_EACH (column, chosen.columns, chosen.count) {
        cal_cell cell = {part->table, *column, (*column)->chunks[0].first_row, false};
        cal_tensor array;
        CAL_TRY(cal_cell_describe(&cell, &array, err));
        bool as_long = part->table->kind == CAL_TABLE_RECORDS ||
                       cal_column_rows(*column) == cal_column_rows(first);
        if (!holds_cells(*column) || !as_long)
            return cal_fail(err, CAL_INVALID, "shape_mismatch",
                            "%s does not have one number for each row of the table; leave it out "
                            "of the fit option columns",
                            cal_cell_text(&cell).text);
    }
    chosen.shape = (cal_shape){declared->rank != 0 && !(declared->rank == 1 && chosen.count == 1),
                               {(int64_t)chosen.count}};
    if (declared->rank > 1 && width_of(&binding->slots[slot].port))
        for (chosen.shape.rank = 0; chosen.shape.rank + 1 < declared->rank; chosen.shape.rank++)
            chosen.shape.dims[chosen.shape.rank] = declared->dims[chosen.shape.rank + 1];
    join_neighbours(binding->arena, &chosen);
    part->sources[slot] =
        (cal_source){first, .decoder = &cal_fields_decoder,
                     .plan = cal_arena_copy(binding->arena, &chosen, 1, sizeof chosen)};
    return CAL_OK;
}

static cal_status bind(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    if (part->table->kind == CAL_TABLE_RECORDS && part->table->records == 0) {
        part->counted = true;
        return CAL_OK;
    }
    part->feeds = false;
    if (gathers(binding, part)) {
        const cal_slot *slot = cal_binding_lone_input(binding);
        fields chosen = {0};
        CAL_TRY(choose_columns(binding, part, slot, &chosen, err));
        part->sources[slot - binding->slots].column = NULL;
        if (!binding->options.columns)
            note_choice(binding, part, &slot->port, &chosen);
        settle_columns(binding, part->table, &chosen);
        part->all_noted = true;
        CAL_TRY(use(binding, part, (size_t)(slot - binding->slots), chosen, err));
    }
    for (size_t i = 0; i < binding->input_count; i++) {
        const cal_source *source = &part->sources[i];
        if (!source->decoder && widens(binding, part, i))
            CAL_TRY(use(binding, part, i,
                        (fields){cal_arena_copy(binding->arena, &source->column, 1, sizeof(void *)),
                                 .count = 1},
                        err));
    }
    return CAL_OK;
}

static cal_status describe(const cal_binding *binding, const cal_sample_input *piece,
                           cal_shape *out, cal_error *err)
{
    (void)binding;
    (void)err;
    *out = ((const fields *)piece->source->plan)->shape;
    return CAL_OK;
}

static cal_status read_sample(const cal_binding *binding, const cal_sample_input *piece, void *out,
                              cal_error *err)
{
    (void)binding;
    const fields *all = piece->source->plan;
    const cal_port *input = &piece->slot->port;
    uint8_t *next = out;
    CAL_EACH (column, all->columns, all->count) {
        cal_cell cell = {piece->cell.table, *column, piece->cell.row, false};
        cal_tensor array;
        CAL_TRY(cal_cell_describe(&cell, &array, err));
        if (array.shape.rank != (*column)->chunks[0].rank)
            return cal_fail(err, CAL_INVALID, "shape_mismatch",
                            "%s is a list, where other rows have one number",
                            cal_cell_text(&cell).text);
        CAL_TRY(cal_cell_read(&cell, input->dtype, input->name, next, err));
        next += cal_shape_count(&array.shape) * cal_dtype_bytes(input->dtype);
    }
    return CAL_OK;
}

const cal_decoder cal_fields_decoder = {suits, bind, describe, read_sample,
                                        "a row fills an input of more axes only if their lengths "
                                        "are fixed, so send the samples as npy"};
