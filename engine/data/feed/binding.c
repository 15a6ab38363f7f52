#include "engine/data/feed/binding.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/decoders/decoders.h"
#include "engine/data/feed/batch_axis.h"
#include "engine/data/feed/roles.h"
#include "engine/data/formats/paths.h"

enum { MAX_LISTED_FILES = 100 };

bool cal_slot_needs_data(const cal_slot *slot)
{
    return slot->renamed || (!slot->constant && !slot->carried_from && !slot->implied);
}

const cal_slot *cal_binding_lone_input(const cal_binding *binding)
{
    const cal_slot *lone = NULL;
    CAL_EACH (slot, binding->slots, binding->input_count) {
        if (cal_slot_needs_data(slot) && lone)
            return NULL;
        lone = cal_slot_needs_data(slot) ? slot : lone;
    }
    return lone;
}

bool cal_binding_uses(const cal_binding *binding, const cal_bound_table *part,
                      const cal_column *column)
{
    CAL_EACH (source, part->sources, binding->slot_count)
        if (source->column && source->column->name == column->name)
            return true;
    return false;
}

char *cal_binding_list_columns(const cal_binding *binding, const cal_bound_table *part, bool all)
{
    CAL_AUTO const cal_column **columns = cal_alloc(part->table->column_count + 1, sizeof *columns);
    size_t count = 0;
    CAL_EACH (column, part->table->columns, part->table->column_count)
        if (all || !cal_binding_uses(binding, part, column))
            columns[count++] = column;
    return cal_decoder_list_columns(columns, count);
}

static cal_status check_labels(const cal_binding *binding, const cal_bound_table *part,
                               cal_error *err)
{
    if (binding->slot_count == binding->input_count)
        return CAL_OK;
    const cal_column *column = part->sources[binding->input_count].column;
    if (column && !cal_column_holds_files(column))
        return CAL_OK;
    CAL_AUTO char *names = cal_binding_list_columns(binding, part, true);
    return cal_fail(err, CAL_INVALID, "missing_labels",
                    "there is no array '%s' in %s to take labels from (it has: %s); name one of "
                    "those, or add the labels",
                    binding->slots[binding->input_count].array, part->table->label, names);
}

/* The source that sets the number of samples. */
static size_t leading_slot(const cal_binding *binding, const cal_bound_table *part)
{
    size_t leading = binding->slot_count;
    for (size_t i = binding->input_count; i-- > 0;) {
        const cal_column *column = part->sources[i].column;
        if (column && !binding->slots[i].carried_from &&
            (!column->scalar || leading == binding->slot_count))
            leading = i;
    }
    return leading;
}

/* Where a file may be one sample, a missing axis shows that it is. */
static bool is_one_sample(const cal_table *table, const cal_slot *slot, const cal_column *column)
{
    return column->scalar || ((table->packed || table->one_line) && cal_column_rows(column) > 0 &&
                              column->chunks[0].rank + 2 == slot->port.shape.rank);
}

static cal_status check_rows(const cal_bound_table *part, const cal_column *leading,
                             const cal_column *column, cal_error *err)
{
    if (cal_column_rows(column) == part->samples)
        return CAL_OK;
    return cal_fail(err, CAL_INVALID, "sample_count_mismatch",
                    "in %s, array '%s' has %zu samples along its first axis but '%s' has %zu; make "
                    "them equal, or if the file is one run's inputs, set layout to \"feeds\"",
                    part->table->label, leading->name, part->samples, column->name,
                    cal_column_rows(column));
}

static cal_status settle_source(const cal_binding *binding, cal_bound_table *part, size_t index,
                                const cal_column *leading, cal_error *err)
{
    cal_slot *slot = &binding->slots[index];
    cal_source *source = &part->sources[index];
    const cal_column *column = source->column;
    if (slot->constant)
        cal_binding_note(binding, "constant_unused",
                         "%s has an array for input '%s', which is used instead of the constant",
                         part->table->label, slot->port.name);
    if (!source->decoder && column->scalar && cal_column_problem(column))
        return cal_cell_describe(&(cal_cell){part->table, column, 0, false}, &(cal_tensor){0}, err);
    if (part->table->kind == CAL_TABLE_RECORDS)
        return CAL_OK;
    source->shared =
        column->scalar || (slot->carried_from && cal_column_rows(column) != part->samples);
    return part->whole || source->shared ? CAL_OK : check_rows(part, leading, column, err);
}

static cal_status settle_part(const cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    CAL_TRY(cal_binding_check_inputs(binding, part, err));
    CAL_TRY(check_labels(binding, part, err));
    size_t leading = leading_slot(binding, part);
    if (leading == binding->slot_count)
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "no input of the model takes its samples from %s; leave at least one out "
                        "of constants and carry",
                        part->table->label);

    const cal_column *column = part->sources[leading].column;
    cal_table_kind kind = part->table->kind;
    if ((kind == CAL_TABLE_ARRAYS || kind == CAL_TABLE_DOCUMENT) && !part->sources[leading].decoder)
        part->whole = part->feeds || is_one_sample(part->table, &binding->slots[leading], column);
    if (part->whole && !part->feeds && kind == CAL_TABLE_ARRAYS && !column->scalar)
        cal_binding_note(binding, "one_sample_per_file",
                         "files such as %s have no axis for samples, so each is one sample",
                         part->table->label);
    if (!part->counted)
        part->samples = kind == CAL_TABLE_RECORDS ? part->table->records
                        : part->whole             ? 1
                                                  : cal_column_rows(column);
    for (size_t i = 0; i < binding->slot_count; i++)
        if (part->sources[i].column && !(part->counted && part->sources[i].decoder))
            CAL_TRY(settle_source(binding, part, i, column, err));
    return CAL_OK;
}

static void add_to(json_t *counts, const char *key)
{
    json_object_set_new(counts, key,
                        json_integer(json_integer_value(json_object_get(counts, key)) + 1));
}

static void list_file(cal_binding *binding, const char *path)
{
    add_to(binding->files, "count");
    json_t *paths = json_object_get(binding->files, "paths");
    json_t *folders = json_object_get(binding->files, "folders");
    if (!path)
        return;
    json_object_set_new_nocheck(binding->used_files, path, json_true());
    if (json_array_size(paths) < MAX_LISTED_FILES)
        json_array_append_new(paths, cal_json_text(path));
    json_auto_t *folder = cal_json_format("%.*s", (int)(cal_path_base(path) - path), path);
    const char *key = json_string_length(folder) ? json_string_value(folder) : "./";
    if (json_object_size(folders) < MAX_LISTED_FILES || json_object_get(folders, key))
        add_to(folders, key);
}

static void list_files(cal_binding *binding, const cal_bound_table *part)
{
    const cal_table *table = part->table;
    if (table->kind == CAL_TABLE_FILES) {
        CAL_EACH (file, table->columns->chunks, table->columns->chunk_count)
            list_file(binding, file->path);
    } else if (table->column_count == 0 || !table->columns->path) {
        list_file(binding, table->path);
        CAL_EACH (path, table->later_paths, table->later_count)
            list_file(binding, *path);
    } else {
        CAL_EACH (source, part->sources, binding->slot_count)
            if (source->column)
                list_file(binding, source->column->path);
    }
}

/* The inputs of one run need not share a first axis. */
static bool is_one_run(const cal_table *table)
{
    CAL_EACH (column, table->columns, table->one_run ? table->column_count : 0)
        if (column->scalar || cal_column_rows(column) != cal_column_rows(table->columns))
            return true;
    return false;
}

/* A row of Parquet may give both an image and its caption. */
static cal_status decode(cal_binding *binding, cal_bound_table *part, cal_error *err)
{
    const cal_decoder *decoder = cal_decoder_for(binding, part);
    if (decoder)
        CAL_TRY(decoder->bind(binding, part, err));
    if (decoder == &cal_image_decoder && cal_text_decoder.suits(binding, part))
        return cal_text_decoder.bind(binding, part, err);
    return cal_batch_axis_bind(binding, part, err);
}

static cal_status add_part(cal_binding *binding, const cal_table *table, cal_error *err)
{
    cal_bound_table part = {.table = table,
                            .first_sample = binding->samples,
                            .feeds = binding->options.feeds || is_one_run(table)};
    part.sources = cal_arena_alloc(binding->arena, binding->slot_count, sizeof *part.sources);
    cal_binding_find_columns(binding, &part);
    binding->used.csv |= cal_equal(table->format, "csv");
    CAL_TRY(decode(binding, &part, err));
    if (!part.counted || part.samples > 0)
        CAL_TRY(settle_part(binding, &part, err));
    CAL_AUTO char *unused = cal_binding_list_columns(binding, &part, false);
    if (*unused && !part.all_noted)
        cal_binding_note(binding, "arrays_dropped",
                         "arrays in %s that are not inputs of the model were dropped: %s",
                         table->label, unused);
    binding->samples += part.samples;
    if (part.samples > 0)
        CAL_PUSH(binding->parts, binding->part_count, part);
    if (part.samples > 0 || (table->kind == CAL_TABLE_TEXT && table->records > 0))
        list_files(binding, &part);
    return CAL_OK;
}

static cal_status add_parts(cal_binding *binding, cal_error *err)
{
    cal_dataset *dataset = binding->dataset;
    if (binding->slot_count > binding->input_count && cal_dataset_files(dataset))
        CAL_TRY(cal_dataset_label_files(dataset, binding->slots[binding->input_count].array, err));
    CAL_EACH (table, dataset->tables, dataset->table_count)
        CAL_TRY(add_part(binding, table, err));
    return CAL_OK;
}

static cal_status open_dataset(cal_binding *binding, const cal_feed_request *request,
                               cal_error *err)
{
    const char **names = cal_arena_alloc(binding->arena, binding->slot_count + 1, sizeof *names);
    for (size_t i = 0; i < binding->slot_count; i++)
        names[i] = binding->slots[i].array;
    const cal_slot *lone = cal_binding_lone_input(binding);
    cal_dataset_request what = {
        .path = request->path,
        .scratch = request->scratch,
        .limits = request->limits,
        .wanted = {names, lone && !lone->renamed, .classes = request->labels != NULL},
        .files = binding->options.files,
        .csv = binding->options.csv};
    what.csv.texts = cal_binding_ids_input(binding) ? binding->options.columns : NULL;
    CAL_TRY(cal_dataset_open(&what, &binding->dataset, err));
    binding->dataset->companions.model = request->model;
    CAL_TRY(cal_roles_complete_pasts(binding, err));
    CAL_TRY(cal_binding_choose_files(binding, err));
    cal_binding_settle_carries(binding);
    return CAL_OK;
}

static cal_status check_outcome(const cal_binding *binding, bool inherited, cal_error *err)
{
    if (binding->samples == 0)
        return cal_fail(err, CAL_INVALID, "empty_dataset",
                        "the data set is empty: it has no samples for the model's inputs; name the "
                        "arrays after the inputs, with the first axis counting samples");
    const cal_fit_options *options = &binding->options;
    const struct {
        bool unused;
        const char *code, *purpose;
    } uses[] = {
        {options->has_preprocess && !binding->used.preprocess, "preprocess_unused",
         "preprocess is for image files and uint8 arrays of shape [N, H, W] or [N, H, W, 3]"},
        {options->has_sound && !binding->used.sound, "option_unused",
         "the steps for sound are for recordings"},
        {options->text.given && !binding->used.text, "option_unused",
         "text is for untokenized texts"},
        {options->columns && !binding->used.columns, "option_unused",
         "columns is for tables of text, or of numbers for a model with one input"},
        {options->csv.given && !binding->used.csv, "option_unused", "csv is for CSV and TSV files"},
    };
    CAL_EACH (use, uses, CAL_COUNT(uses))
        if (use->unused && !inherited)
            return cal_fail(err, CAL_INVALID, use->code,
                            "%s, and no input gets those from this data set; leave it out",
                            use->purpose);
    return CAL_OK;
}

cal_status cal_binding_open(const cal_feed_request *request, cal_binding *out, cal_error *err)
{
    out->arena = cal_arena_create();
    out->kept = json_array();
    json_array_append_new(out->kept, request->inherited
                                         ? cal_fit_options_preparation(request->options)
                                         : json_deep_copy(request->options));
    out->files = json_pack("{s:i, s:[], s:{}}", "count", 0, "paths", "folders");
    out->used_files = request->used_files;
    out->columns = json_is_array(request->columns) ? json_deep_copy(request->columns) : NULL;
    out->fitted = request->fitted;
    out->limits = request->limits;
    out->outputs = request->outputs;
    out->output_count = request->output_count;
    CAL_TRY(cal_fit_options_parse(json_array_get(out->kept, 0), &out->options, err));
    CAL_TRY(cal_binding_make_slots(out, request, err));
    CAL_TRY(open_dataset(out, request, err));
    CAL_TRY(add_parts(out, err));
    return check_outcome(out, request->inherited, err);
}

void cal_binding_clear(cal_binding *binding)
{
    free(binding->parts);
    cal_dataset_free(binding->dataset);
    json_decref(binding->kept);
    json_decref(binding->files);
    json_decref(binding->columns);
    cal_arena_free(binding->arena);
    *binding = (cal_binding){0};
}

const cal_bound_table *cal_binding_part(const cal_binding *binding, size_t sample)
{
    size_t low = 0, high = binding->part_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (binding->parts[middle].first_sample <= sample)
            low = middle;
        else
            high = middle;
    }
    return &binding->parts[low];
}
