#include "engine/data/formats/choice.h"

#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/formats/foreign.h"
#include "engine/data/formats/labels.h"
#include "engine/data/formats/looks.h"
#include "engine/data/formats/paths.h"
#include "engine/data/formats/refusals.h"

enum { MOST_FORMATS_ASKED = 256, MOST_NAMED_FILES = 6, MOST_ILLUSTRATIONS = 8 };

static bool is_open(const cal_data_file *file)
{
    return file->state == CAL_FILE_OPEN;
}

static bool is_unreadable(const cal_data_file *file)
{
    return !file->format || file->fault;
}

static bool is_notice(const cal_data_file *file)
{
    return file->path && !file->format && cal_is_companion(file->path);
}

static cal_taking taking_of(const cal_takes *takes, cal_file_contents contents)
{
    if (contents == CAL_HOLDS_IMAGE || contents == CAL_HOLDS_SOUND)
        return contents == CAL_HOLDS_IMAGE ? takes->images : takes->sound;
    return contents == CAL_HOLDS_OTHER || (contents == CAL_HOLDS_TEXT && !takes->text)
               ? CAL_TAKES_NEVER
               : CAL_TAKES_SURELY;
}

static bool is_medium(const cal_data_file *file)
{
    return file->contents == CAL_HOLDS_IMAGE || file->contents == CAL_HOLDS_SOUND;
}

/* Finds what the files of unknown formats hold. One answer of libmagic serves all files with the
 * same extension and first byte. */
static cal_status identify(cal_dataset *dataset, cal_error *err)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    CAL_SCOPED(cal_map) known = {0};
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (!is_open(file) || file->format || file->fault || !file->path || is_notice(file))
            continue;
        cal_file_head head;
        CAL_TRY(cal_file_head_read(file->bytes, &head, err));
        const cal_file_format *named = cal_file_format_named(file->path);
        file->contents = named ? named->contents : cal_foreign_by_mark(&head).contents;
        if (file->contents || cal_text_sniff(&head))
            continue;
        CAL_AUTO char *key = cal_format("%s %d", cal_path_extension(file->path), head.bytes[0]);
        const cal_data_file *alike = cal_map_get(&known, key);
        if (alike) {
            file->contents = alike->contents;
        } else if (known.count < MOST_FORMATS_ASKED) {
            file->contents = cal_foreign_of(file->bytes, arena).contents;
            cal_map_put(&known, cal_arena_format(arena, "%s", key), file);
        }
    }
    return CAL_OK;
}

/* Tables and text beside a greater bulk of the model's own images or recordings are their
 * annotations, and are not even opened. A few of those could be illustrations instead. */
static bool has_only_annotations(const cal_dataset *dataset, const cal_takes *takes)
{
    uint64_t media = 0, media_bytes = 0, other_bytes = 0;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (!is_open(file))
            continue;
        if (is_medium(file) && taking_of(takes, file->contents) == CAL_TAKES_SURELY) {
            media++;
            media_bytes += file->bytes.size_bytes;
        } else if (file->format && file->format->index && !file->table) {
            other_bytes += file->bytes.size_bytes;
        }
    }
    return media > MOST_ILLUSTRATIONS && media_bytes > other_bytes;
}

static void find_uses(cal_dataset *dataset, const cal_takes *takes)
{
    bool has_numbers = false;
    const cal_data_file *before = NULL;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        const cal_table *table = cal_dataset_table(dataset, file);
        if (!table)
            continue;
        file->use = before && before->table == file->table ? before->use
                                                           : takes->use_of(takes->user, table);
        has_numbers |= file->use || table->kind == CAL_TABLE_ARRAYS ||
                       (table->kind == CAL_TABLE_RECORDS && !cal_table_is_json(table));
        before = file;
    }
    CAL_EACH (file, dataset->files, dataset->file_count)
        if (is_open(file) && is_medium(file) &&
            taking_of(takes, file->contents) > (has_numbers ? CAL_TAKES_IF_ALONE : CAL_TAKES_NEVER))
            file->use = file->contents == CAL_HOLDS_IMAGE ? CAL_USE_IMAGES : CAL_USE_SOUND;
}

static size_t choose_usable(cal_dataset *dataset)
{
    size_t count = 0;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (is_open(file) && file->use && !is_unreadable(file)) {
            file->state = CAL_FILE_CHOSEN;
            count++;
        }
    }
    return count;
}

/* The likeliest to be samples come first. */
static int likelihood_place(const cal_dataset *dataset, const cal_data_file *file)
{
    if (file->use == CAL_USE_IMAGES)
        return 0;
    return cal_name_index(cal_looks_kind(dataset, file),
                          CAL_NAMES("arrays", "TensorProtos", "recordings", "tables of recordings",
                                    "tables of text", "tables of numbers", "JSON of numbers",
                                    "raw values", "text files"));
}

static void keep_likeliest(cal_dataset *dataset)
{
    int first = INT32_MAX;
    CAL_EACH (file, dataset->files, dataset->file_count)
        if (file->state == CAL_FILE_CHOSEN && !file->insisted)
            first = CAL_MIN(first, likelihood_place(dataset, file));
    CAL_EACH (file, dataset->files, dataset->file_count)
        if (file->state == CAL_FILE_CHOSEN && !file->insisted &&
            likelihood_place(dataset, file) > first)
            file->state = CAL_FILE_OPEN;
}

/* How likely a file is to be what the user meant, when none suits the model. */
typedef enum {
    NOTICE,
    OTHER_FILE,
    TEXT,
    DOCUMENT,
    RECORDS,
    UNREADABLE,
    ARRAYS,
    UNREADABLE_MEDIUM
} intent;

static intent intent_of(const cal_dataset *dataset, const cal_takes *takes,
                        const cal_data_file *file)
{
    const cal_table *table = cal_dataset_table(dataset, file);
    if (!is_open(file) || is_notice(file))
        return NOTICE;
    if (is_unreadable(file) && taking_of(takes, file->contents))
        return file->use ? UNREADABLE_MEDIUM : UNREADABLE;
    if (!table)
        return OTHER_FILE;
    if (table->kind == CAL_TABLE_ARRAYS)
        return file->format->evidence == CAL_TOLD_BY_BYTES ? ARRAYS : RECORDS;
    return table->kind == CAL_TABLE_RECORDS ? RECORDS
           : table->kind == CAL_TABLE_TEXT  ? TEXT
                                            : DOCUMENT;
}

/* Tables that do not plainly suit the model are tried only if they are the bulk of the data set,
 * and not the settings or labels of files that it does not take. */
static cal_status choose_intended(cal_dataset *dataset, const cal_takes *takes, cal_error *err)
{
    size_t counts[UNREADABLE_MEDIUM + 1] = {0};
    const cal_data_file *firsts[UNREADABLE_MEDIUM + 1] = {NULL};
    CAL_EACH (file, dataset->files, dataset->file_count) {
        intent meant = intent_of(dataset, takes, file);
        firsts[meant] = counts[meant]++ ? firsts[meant] : file;
    }
    intent best = UNREADABLE_MEDIUM;
    while (best > NOTICE &&
           counts[best] <= (best >= TEXT && best <= RECORDS ? counts[OTHER_FILE] : 0))
        best--;
    const cal_data_file *first = firsts[best];
    if (best == NOTICE && (dataset->file_count != 1 || !is_open(dataset->files)))
        return cal_fail(
            err, CAL_INVALID, "empty_dataset",
            "the data set is an empty archive, or has only a model's own files; send one "
            "with samples in it");
    if (is_unreadable(first) ||
        (first->bytes.size_bytes == 0 && first->contents != CAL_HOLDS_ARRAY && counts[best] == 1))
        return cal_refuse_unreadable(first, err);
    if (!first->table)
        return cal_fail(err, CAL_INVALID, "missing_input",
                        "the data set holds %s%s%s, but %s; send data of that kind",
                        first->contents == CAL_HOLDS_IMAGE ? "images" : "recordings",
                        first->path ? ", such as " : "",
                        first->path ? cal_path_text(first->path).text : "", takes->inputs);
    CAL_EACH (file, dataset->files, dataset->file_count)
        if (intent_of(dataset, takes, file) == best)
            file->state = CAL_FILE_CHOSEN;
    return CAL_OK;
}

/* A checkpoint in HDF5 beside arrays is likely no data, so unreadable files of another format than
 * the samples' count only where they are more. */
static cal_status check_unreadable(const cal_dataset *dataset, const cal_takes *takes,
                                   size_t chosen, cal_error *err)
{
    size_t counts[CAL_HOLDS_SOUND + 1] = {0};
    bool is_chosen[CAL_HOLDS_SOUND + 1] = {false};
    const cal_file_format *array_format = NULL;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        counts[file->contents] += is_open(file) && is_unreadable(file);
        if (file->state == CAL_FILE_CHOSEN && file->contents <= CAL_HOLDS_ARRAYS)
            array_format = file->format;
        else if (file->state == CAL_FILE_CHOSEN)
            is_chosen[file->contents] = true;
    }
    is_chosen[CAL_HOLDS_TABLE] |= is_chosen[CAL_HOLDS_TEXT];
    CAL_EACH (file, dataset->files, dataset->file_count) {
        bool is_more =
            counts[file->contents] > chosen && taking_of(takes, file->contents) == CAL_TAKES_SURELY;
        if (is_open(file) && is_unreadable(file) && (file->bytes.size_bytes > 0 || file->use) &&
            (is_chosen[file->contents] || is_more ||
             (file->format && file->format == array_format)))
            return cal_refuse_unreadable_among(dataset, file, err);
    }
    return CAL_OK;
}

static bool has_rows(const cal_table *table)
{
    return table->kind == CAL_TABLE_RECORDS
               ? table->records > 0
               : table->column_count > 0 && cal_column_rows(table->columns) > 0;
}

/* Arrays or records of numbers that are saved as the samples are, but that the model cannot take.
 * JSON documents may as well be settings or logs. */
static cal_status check_misfits(const cal_dataset *dataset, const cal_takes *takes, cal_error *err)
{
    CAL_SCOPED(cal_map) chosen = {0};
    CAL_EACH (file, dataset->files, dataset->file_count)
        if (file->state == CAL_FILE_CHOSEN && file->path && file->use <= CAL_USE_NAMED)
            cal_map_put(&chosen, cal_path_extension(file->path), NULL);
    CAL_EACH (file, dataset->files, dataset->file_count) {
        const cal_table *table = cal_dataset_table(dataset, file);
        if (is_open(file) && table && file->path && has_rows(table) &&
            (table->kind == CAL_TABLE_ARRAYS || table->kind == CAL_TABLE_RECORDS) &&
            cal_map_has(&chosen, cal_path_extension(file->path)))
            return cal_refuse_misfit(dataset, file, takes->inputs, err);
    }
    return CAL_OK;
}

static cal_status check_looks(const cal_dataset *dataset, cal_error *err)
{
    CAL_SCOPED(cal_looks) looks = {0};
    cal_looks_compare(dataset, &looks);
    return looks.count > 1 ? cal_refuse_unlike(dataset, &looks, err) : CAL_OK;
}

/* Names one file of each extension. */
static void note_skipped(const cal_dataset *dataset)
{
    CAL_SCOPED(cal_map) extensions = {0};
    CAL_AUTO char *names = cal_strdup("");
    size_t count = 0;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (!is_open(file) || !file->path)
            continue;
        count++;
        if (extensions.count == MOST_NAMED_FILES ||
            cal_map_has(&extensions, cal_path_extension(file->path)))
            continue;
        CAL_AUTO char *before = names;
        names = cal_format("%s%s'%.150s'", before, *before ? ", " : "", file->path);
        cal_map_put(&extensions, cal_path_extension(file->path), NULL);
    }
    if (count > 0)
        cal_warn(dataset->notes, "files_skipped",
                 "passed over %zu file(s) that hold no samples for the model, such as %s", count,
                 names);
}

static void add_media(cal_dataset *dataset, cal_file_contents contents)
{
    bool images = contents == CAL_HOLDS_IMAGE;
    cal_column column = {.name = images ? "image" : "sound"};
    CAL_EACH (file, dataset->files, dataset->file_count) {
        cal_chunk row = {.first_row = column.chunk_count,
                         .rows = 1,
                         .extent = file->bytes,
                         .dtype = images ? CAL_U8 : CAL_F32,
                         .medium = images ? CAL_IMAGE : CAL_SOUND,
                         .path = file->path};
        if (file->state == CAL_FILE_CHOSEN && file->contents == contents)
            CAL_PUSH(column.chunks, column.chunk_count, row);
    }
    if (column.chunk_count == 0)
        return;
    cal_table table = {.label = images ? "the images" : "the recordings",
                       .kind = CAL_TABLE_FILES,
                       .records = column.chunk_count};
    CAL_PUSH(table.columns, table.column_count, column);
    CAL_PUSH(dataset->tables, dataset->table_count, table);
}

/* Files that share a table are neighbours, and the first one's state stands for all. */
static void keep_chosen_tables(cal_dataset *dataset)
{
    CAL_AUTO cal_table *all = CAL_TAKE(dataset->tables);
    dataset->table_count = 0;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        for (size_t i = 0; file->state == CAL_FILE_CHOSEN && i < json_array_size(file->notes);
             i++) {
            const json_t *note = json_array_get(file->notes, i);
            cal_note(dataset->notes, cal_json_string_at(note, "code"), "%s",
                     cal_json_string_at(note, "detail"));
        }
        if (!file->table)
            continue;
        cal_table *table = &all[file->table - 1];
        file->table = 0;
        if (file->state == CAL_FILE_CHOSEN && table->label) {
            CAL_PUSH(dataset->tables, dataset->table_count, *table);
            *table = (cal_table){0};
        }
        cal_table_clear(table);
    }
    add_media(dataset, CAL_HOLDS_SOUND);
    add_media(dataset, CAL_HOLDS_IMAGE);
}

cal_status cal_dataset_choose(cal_dataset *dataset, const cal_takes *takes, cal_error *err)
{
    CAL_TRY(identify(dataset, err));
    CAL_TRY(cal_dataset_index(dataset, has_only_annotations(dataset, takes), err));
    find_uses(dataset, takes);
    if (!dataset->request.wanted.everything)
        cal_labels_mark(dataset);
    size_t chosen = choose_usable(dataset);
    if (chosen == 0) {
        CAL_TRY(choose_intended(dataset, takes, err));
    } else if (takes->lenient) {
        keep_likeliest(dataset);
    } else {
        CAL_TRY(check_unreadable(dataset, takes, chosen, err));
        CAL_TRY(check_misfits(dataset, takes, err));
        CAL_TRY(check_looks(dataset, err));
    }
    note_skipped(dataset);
    keep_chosen_tables(dataset);
    return CAL_OK;
}
