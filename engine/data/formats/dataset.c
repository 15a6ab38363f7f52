#include "engine/data/formats/dataset.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/data/formats/archive.h"
#include "engine/data/formats/foreign.h"
#include "engine/data/formats/grouping.h"
#include "engine/data/formats/labels.h"
#include "engine/data/formats/paths.h"
#include "engine/data/formats/patterns.h"

enum { MAX_NESTING = 4 };

typedef struct {
    cal_dataset *dataset;
    cal_expansion expansion;
    int nesting;
    cal_file_patterns patterns;
    cal_error *err;
} walk;

static void walk_clear(walk *w)
{
    cal_file_patterns_clear(&w->patterns);
}

static void cal_array_archive_clear(cal_array_archive *archive)
{
    CAL_EACH (file, archive->files, archive->count)
        free(file->column.chunks);
    free(archive->files);
}

/* Adds the file's table, or joins it to that of the file `before`, which may be NULL. An array goes
 * to `archive` instead, if there is one, where it is known as `name`. */
static cal_status index_file(cal_dataset *dataset, cal_data_file *file, const cal_data_file *before,
                             cal_array_archive *archive, const char *name, cal_error *err)
{
    json_auto_t *notes = json_array();
    cal_table *previous = before ? cal_dataset_table(dataset, before) : NULL;
    cal_reading reading = {.file = file->bytes,
                           .path = file->path,
                           .label = cal_file_label(dataset->arena, NULL, file->path),
                           .arena = dataset->arena,
                           .spill = &dataset->spill,
                           .strings = &dataset->strings,
                           .lists = &dataset->lists,
                           .notes = file->contents == CAL_HOLDS_ARRAY ? dataset->notes : notes,
                           .previous = previous,
                           .limits = dataset->request.limits,
                           .csv = dataset->request.csv};
    CAL_SCOPED(cal_table) table = {0};
    CAL_TRY(file->format->index(&reading, &table, err));
    if (archive && file->contents == CAL_HOLDS_ARRAY) {
        table.columns[0].path = file->path;
        CAL_PUSH(archive->files, archive->count, (cal_array_file){name, table.columns[0]});
        table.column_count = 0;
        file->state = CAL_FILE_GROUPED;
        return CAL_OK;
    }
    table.label = reading.label;
    table.path = file->path;
    table.packed = file->path != NULL;
    if (!file->path && table.format)
        dataset->format = table.format;
    file->notes = json_array_size(notes) ? json_incref(notes) : NULL;
    if (previous && cal_labels_treat_alike(before, file) && cal_table_append(previous, &table)) {
        file->table = before->table;
        return CAL_OK;
    }
    CAL_PUSH(dataset->tables, dataset->table_count, table);
    file->table = dataset->table_count;
    table = (cal_table){0};
    return CAL_OK;
}

/* Lists the tables that the archive's arrays make, as files of the first one's path. */
static void add_groups(cal_dataset *dataset, cal_array_archive *archive,
                       const cal_file_format *format)
{
    CAL_SCOPED(cal_file_patterns) patterns = {.list = dataset->request.files};
    size_t first = dataset->table_count;
    cal_group_array_files(archive, dataset);
    for (size_t i = first; i < dataset->table_count; i++) {
        const cal_table *table = &dataset->tables[i];
        cal_data_file file = {table->path ? table->path : table->columns->path, .format = format,
                              .contents = CAL_HOLDS_ARRAY, .table = i + 1};
        cal_file_patterns_match(&patterns, file.path, &file.insisted);
        CAL_PUSH(dataset->files, dataset->file_count, file);
    }
}

static cal_status add_archive(walk *w, cal_extent bytes, const char *name);

/* `member` is its name in `archive`, which is NULL for a file that stands alone. */
static cal_status add_file(walk *w, cal_data_file file, cal_array_archive *archive,
                           const char *member)
{
    cal_dataset *dataset = w->dataset;
    const cal_file_format *format = file.format;
    if (format)
        file.contents = format->contents;
    /* Patterns choose a whole npz, and not its arrays. */
    bool in_npz =
        archive && archive->name && cal_path_has_extension(archive->name, CAL_NAMES("npz"));
    const char *path = in_npz ? archive->name : file.path;
    if (!cal_file_patterns_match(&w->patterns, path, &file.insisted)) {
        file.path = path;
        file.state = CAL_FILE_LEFT_OUT;
    }
    /* A file that is named like arrays but is not must not be passed over: samples would be lost.
     */
    const cal_file_format *named =
        file.path && !format && !file.fault ? cal_file_format_named(file.path) : NULL;
    if (file.state == CAL_FILE_OPEN && named && named->evidence == CAL_TOLD_BY_BYTES)
        return cal_foreign_refuse(
            file.bytes, cal_path_text(file.path).text, "invalid_dataset",
            file.bytes.size_bytes ? "is damaged, or not what its name says" : "is empty", w->err);
    if (file.state == CAL_FILE_OPEN && format && format->evidence == CAL_TOLD_BY_BYTES)
        CAL_TRY(index_file(dataset, &file, NULL, archive, member, w->err));
    if (file.state != CAL_FILE_GROUPED)
        CAL_PUSH(dataset->files, dataset->file_count, file);
    return CAL_OK;
}

static cal_status add_member(walk *w, const cal_member *member, cal_array_archive *archive)
{
    cal_arena *arena = w->dataset->arena;
    cal_data_file file = {archive->name
                              ? cal_arena_format(arena, "%s/%s", archive->name, member->name)
                              : cal_arena_format(arena, "%s", member->name),
                          .bytes = member->extent};
    CAL_TRY(cal_file_format_detect(file.bytes, file.path, &file.format, w->err));
    const cal_file_format *format = file.format;
    archive->numpy_wrote &= member->undated && format && format->index == cal_npy_index;
    if (format && format->contents == CAL_HOLDS_FILES)
        return add_archive(w, file.bytes, file.path);
    if (cal_is_companion(file.path) && (!format || format->evidence >= CAL_TOLD_BY_BOTH)) {
        cal_companions_add(&w->dataset->companions, file.path, file.bytes);
        if (cal_is_one_of(cal_path_base(file.path), cal_companion_names))
            return CAL_OK;
        file.format = NULL;
    }
    return add_file(w, file, archive, member->name);
}

/* The upload itself, or what a compressed file holds, which is treated as if it stood there. */
static cal_status add_lone_file(walk *w, cal_extent bytes, const char *name)
{
    cal_data_file file = {name, .bytes = bytes};
    CAL_TRY(cal_file_format_detect(bytes, NULL, &file.format, w->err));
    if (!name)
        w->dataset->format = file.format ? file.format->name : "unknown";
    if (file.format && file.format->contents == CAL_HOLDS_FILES)
        return add_archive(w, bytes, name);
    return add_file(w, file, NULL, NULL);
}

/* Zips that are not archives of samples. */
static cal_foreign foreign_zip(const cal_members *members)
{
    CAL_EACH (member, members->items, members->count) {
        if (member->undated && cal_equal(cal_path_base(member->name), "data.pkl"))
            return (cal_foreign){
                "a torch.save() file, a pickle, which is never loaded because it can run code; "
                "save the tensors as npz or safetensors",
                CAL_HOLDS_OTHER};
        if (cal_is_one_of(member->name, CAL_NAMES("xl/workbook.xml", "META-INF/manifest.xml")))
            return (cal_foreign){"a spreadsheet's own file; save the sheet as CSV",
                                 CAL_HOLDS_TABLE};
        if (cal_is_one_of(member->name, CAL_NAMES("word/document.xml", "ppt/presentation.xml",
                                                  "META-INF/container.xml")))
            return (cal_foreign){"a Word, PowerPoint or EPUB document; save it as plain text",
                                 CAL_HOLDS_TEXT};
    }
    return (cal_foreign){0};
}

static cal_status add_members(walk *w, const cal_members *members, const char *name)
{
    if (members->count == 1 && cal_equal(members->items[0].name, "data"))
        return add_lone_file(w, members->items[0].extent, name);
    CAL_SCOPED(cal_array_archive) archive = {.name = name, .numpy_wrote = true};
    CAL_EACH (member, members->items, members->count)
        CAL_TRY(add_member(w, member, &archive));
    if (!name && archive.numpy_wrote)
        w->dataset->format = "npz";
    add_groups(w->dataset, &archive, cal_file_format_named(".npy"));
    return CAL_OK;
}

static cal_status add_archive(walk *w, cal_extent bytes, const char *name)
{
    cal_arena *arena = w->dataset->arena;
    const char *label = cal_file_label(arena, NULL, name);
    if (w->nesting == MAX_NESTING)
        return cal_fail(w->err, CAL_TOO_LARGE, "archive_too_deep",
                        "%s lies inside %d other archives; unpack some of them", label,
                        MAX_NESTING);
    CAL_SCOPED(cal_members) members = {0};
    CAL_TRY(cal_archive_list(bytes, label, &w->expansion, &members, w->err));
    cal_foreign foreign = foreign_zip(&members);
    if (foreign.description) {
        cal_error *fault = cal_arena_alloc(arena, 1, sizeof *fault);
        cal_error_set(fault, CAL_INVALID, "unsupported_format", "%s is %s", label,
                      foreign.description);
        return add_file(w,
                        (cal_data_file){name, bytes, .contents = foreign.contents, .fault = fault},
                        NULL, NULL);
    }
    w->nesting++;
    CAL_TRY(add_members(w, &members, name));
    w->nesting--;
    return CAL_OK;
}

cal_status cal_dataset_open(const cal_dataset_request *request, cal_dataset **out, cal_error *err)
{
    CAL_OWNED(cal_dataset) dataset = cal_alloc(1, sizeof *dataset);
    dataset->request = *request;
    dataset->arena = cal_arena_create();
    dataset->notes = json_array();
    dataset->spill.folder = cal_arena_format(dataset->arena, "%s", request->scratch);
    dataset->strings = dataset->lists = dataset->spill;
    dataset->companions = (cal_companions){.limits = request->limits, .spill = dataset->spill};
    CAL_TRY(cal_extent_open(request->path, &dataset->file, err));
    CAL_SCOPED(walk)
    w = {.dataset = dataset,
         .expansion = {.spill = &dataset->spill,
                       .limit_bytes = request->limits.expanded_bytes,
                       .verify = request->verify,
                       .notes = dataset->notes},
         .patterns.list = request->files,
         .err = err};
    CAL_TRY(add_lone_file(&w, dataset->file, NULL));
    CAL_TRY(cal_file_patterns_check(&w.patterns, err));
    *out = CAL_TAKE(dataset);
    return CAL_OK;
}

/* Keeps the fault of each file that cannot be read, which matters only if it is wanted. Raw files
 * and TensorProtos are then grouped, each among their own. */
static cal_status index_format(cal_dataset *dataset, const cal_file_format *format, cal_error *err)
{
    CAL_SCOPED(cal_array_archive) archive = {0};
    const cal_data_file *before = NULL;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (file->format != format || file->state != CAL_FILE_OPEN)
            continue;
        cal_status status =
            index_file(dataset, file, before, file->path ? &archive : NULL, file->path, err);
        if (status != CAL_OK && status != CAL_INVALID && status != CAL_TOO_LARGE)
            return status;
        if (status != CAL_OK)
            file->fault = cal_arena_copy(dataset->arena, err, 1, sizeof *err);
        before = file;
    }
    add_groups(dataset, &archive, format);
    return CAL_OK;
}

cal_status cal_dataset_index(cal_dataset *dataset, bool only_parquet, cal_error *err)
{
    for (const char *const *name = CAL_NAMES(".parquet", ".json", ".pb", ".csv", ".raw", ".txt");
         *name; name++) {
        CAL_TRY(index_format(dataset, cal_file_format_named(*name), err));
        if (only_parquet)
            break;
    }
    CAL_TRY(cal_spill_flush(&dataset->strings, err));
    CAL_TRY(cal_spill_flush(&dataset->lists, err));
    return cal_spill_flush(&dataset->spill, err);
}

cal_table *cal_dataset_files(const cal_dataset *dataset)
{
    cal_table *last = dataset->table_count ? &dataset->tables[dataset->table_count - 1] : NULL;
    return last && last->kind == CAL_TABLE_FILES ? last : NULL;
}

void cal_dataset_free(cal_dataset *dataset)
{
    if (!dataset)
        return;
    CAL_EACH (table, dataset->tables, dataset->table_count)
        cal_table_clear(table);
    CAL_EACH (file, dataset->files, dataset->file_count)
        json_decref(file->notes);
    free(dataset->tables);
    free(dataset->files);
    cal_companions_clear(&dataset->companions);
    json_decref(dataset->notes);
    cal_extent_close(&dataset->file);
    cal_spill_clear(&dataset->spill);
    cal_spill_clear(&dataset->strings);
    cal_spill_clear(&dataset->lists);
    cal_arena_free(dataset->arena);
    free(dataset);
}
