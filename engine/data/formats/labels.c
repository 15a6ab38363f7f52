#include "engine/data/formats/labels.h"

#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/text.h"
#include "engine/data/formats/buffer.h"
#include "engine/data/formats/paths.h"

#include <ctype.h>
#include <string.h>

enum { MAX_NAMED_FILES = 6 };

static const char *const target_words[] = {
    "annotation", "annotations", "expected",     "golden",  "groundtruth", "gt",
    "label",      "labels",      "mask",         "masks",   "mean",        "output",
    "outputs",    "std",         "target",       "targets", "truth",       "y",
    "seg",        "trimaps",     "segmentation", "classes", NULL};
static const char *const input_words[] = {"data", "features", "image",  "images", "img",
                                          "imgs", "input",    "inputs", "x",      NULL};

static bool starts_word(const char *at)
{
    return !isdigit((uint8_t)at[-1]) != !isdigit((uint8_t)at[0]) ||
           (islower((uint8_t)at[-1]) && isupper((uint8_t)at[0]));
}

static bool is_in_word(char byte)
{
    return isalnum((uint8_t)byte) || (uint8_t)byte >= 0x80;
}

/* Returns whether any word names a target, and adds those that name no role to `others`. */
static bool read_words(const char *at, const char *end, cal_buffer *others)
{
    bool target = false;
    while (at < end) {
        char word[64] = "";
        size_t length = 0;
        while (at < end && is_in_word(*at) && length + 1 < sizeof word &&
               (length == 0 || !starts_word(at)))
            word[length++] = (char)tolower((uint8_t)*at++);
        at += length == 0;
        if (cal_is_one_of(word, target_words)) {
            target = true;
        } else if (others && length > 0 && !cal_is_one_of(word, input_words)) {
            word[length] = ' ';
            cal_buffer_add(others, word, length + 1);
        }
    }
    return target;
}

static bool is_named_like_target(const char *path, cal_buffer *others)
{
    return read_words(cal_path_base(path), cal_path_extension(path), others);
}

bool cal_labels_treat_alike(const cal_data_file *a, const cal_data_file *b)
{
    size_t folder_length = (size_t)(cal_path_base(a->path) - a->path);
    return a->insisted == b->insisted && cal_path_base(b->path) == b->path + folder_length &&
           !strncmp(a->path, b->path, folder_length) && !is_named_like_target(a->path, NULL) &&
           !is_named_like_target(b->path, NULL);
}

typedef struct {
    cal_data_file *file;
    const char *key; /* the words of its name that do not say what role it has */
    bool target_folder, target_name, has_counterpart;
} item;

/* The folders that all usable files lie in, which tell nothing. */
static cal_path_word shared_folders(const item *items, size_t count)
{
    const char *first = NULL;
    size_t length = 0;
    CAL_EACH (other, items, count) {
        if (other->file->use && !first) {
            first = other->file->path;
            length = (size_t)(cal_path_base(first) - first);
        }
        while (other->file->use && length > 0 &&
               (first[length - 1] != '/' || strncmp(other->file->path, first, length) != 0))
            length--;
    }
    return (cal_path_word){first ? first : "", (int)length};
}

/* Labels in files have a counterpart of the same name for most samples. An array called mean or y
 * needs none, and nor does a file that the model could not take. */
static void mark(const cal_dataset *dataset, item *items, size_t count)
{
    CAL_SCOPED(cal_map) keys = {0};
    size_t plain = 0, paired = 0;
    CAL_EACH (it, items, count) {
        if (it->file->use && !it->target_folder && !it->target_name) {
            cal_map_put(&keys, it->key, NULL);
            plain++;
        }
    }
    CAL_EACH (it, items, count) {
        it->has_counterpart = it->file->use && (it->target_folder || it->target_name) &&
                              cal_map_has(&keys, it->key) &&
                              (it->file->table || !dataset->request.wanted.classes);
        paired += it->has_counterpart;
    }
    CAL_EACH (it, items, plain ? count : 0) {
        cal_data_file *file = it->file;
        bool is_labels = it->has_counterpart && 2 * paired >= plain;
        if (!file->use)
            is_labels = it->target_folder || it->target_name;
        else if (file->table && it->target_name && !it->target_folder)
            is_labels = file->use != CAL_USE_NAMED || !dataset->request.wanted.names;
        if (is_labels && !file->insisted)
            file->state = CAL_FILE_LABELS;
    }
}

/* Files that share a table can only be passed over together. */
static void mark_whole_tables(cal_dataset *dataset)
{
    CAL_AUTO bool *marked = cal_alloc(dataset->table_count + 1, sizeof *marked);
    CAL_EACH (file, dataset->files, dataset->file_count)
        marked[file->table] |= file->table && file->state == CAL_FILE_LABELS;
    CAL_EACH (file, dataset->files, dataset->file_count)
        file->state = marked[file->table] ? CAL_FILE_LABELS : file->state;
}

static void warn(const item *items, size_t count, json_t *notes)
{
    CAL_SCOPED(cal_buffer) list = {0};
    size_t marked = 0;
    CAL_EACH (it, items, count) {
        if (it->file->state != CAL_FILE_LABELS || marked++ > MAX_NAMED_FILES)
            continue;
        CAL_AUTO char *name =
            marked > MAX_NAMED_FILES
                ? cal_strdup(", ...")
                : cal_format("%s'%.150s'", marked > 1 ? ", " : "", it->file->path);
        cal_buffer_add(&list, name, strlen(name));
    }
    if (marked > 0)
        cal_warn(notes, "targets_skipped",
                 "passed over %zu file(s) that are named like labels, masks, targets or "
                 "statistics: %s; if they are samples, choose them with the fit option files",
                 marked, list.bytes);
}

void cal_labels_mark(cal_dataset *dataset)
{
    CAL_AUTO item *items = NULL;
    size_t count = 0;
    CAL_EACH (file, dataset->files, dataset->file_count) {
        const cal_table *table = cal_dataset_table(dataset, file);
        if (file->state == CAL_FILE_OPEN && file->path && (!table || table->path))
            CAL_PUSH(items, count, (item){.file = file});
    }
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    cal_path_word shared = shared_folders(items, count);
    CAL_EACH (it, items, count) {
        const char *path = it->file->path, *base = cal_path_base(path);
        CAL_SCOPED(cal_buffer) key = {0};
        bool shares = !strncmp(path, shared.text, (size_t)shared.length);
        it->target_folder = read_words(shares ? path + shared.length : path, base, NULL);
        it->target_name = is_named_like_target(path, &key);
        it->key = cal_arena_format(arena, "%s", key.bytes ? key.bytes : "");
    }
    mark(dataset, items, count);
    mark_whole_tables(dataset);
    warn(items, count, dataset->notes);
}
