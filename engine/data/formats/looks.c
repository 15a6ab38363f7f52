#include "engine/data/formats/looks.h"

#include "engine/base/json.h"
#include "engine/base/map.h"
#include "engine/base/random.h"
#include "engine/base/text.h"
#include "engine/data/formats/paths.h"
#include "engine/data/image/image.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    FILES_OPENED = 3,   /* of each group */
    GROUPS_OPENED = 32, /* of images, unless those show a difference */
    FEW_GROUPS = 8,
    SEED = 2016,
    VALUES_READ = 4096, /* of each file */
    FEW_COLOURS = 256,  /* masks, depth maps and charts have no more */
    COLOUR_RATIO = 4,   /* and photographs beside them at least so many times more */
    VALUE_RATIO = 16,   /* between the greatest values of arrays that are not alike */
    LEAST_LIST_LINES = 8,
};

typedef struct group {
    const cal_data_file *files[FILES_OPENED]; /* the first ones */
    size_t count;
    const char *kind;
    uint64_t names;                /* a sum of hashes of what is left of its files' names */
    struct group *partner;         /* the first other group with the same names */
    size_t to_open, tried, opened; /* how many of its images */
    int look;

    size_t pixels, colours; /* of images: how many were read, and the most that differed */
    bool coloured, deep;
    double greatest; /* of numbers */
    bool floats, integers;
    bool is_list;           /* of text: single words, such as names of files or classes */
    const cal_column *text; /* of a table: its column with the most text */
    const cal_table *table;
} group;

const char *cal_looks_kind(const cal_dataset *dataset, const cal_data_file *file)
{
    const cal_table *table = cal_dataset_table(dataset, file);
    if (file->use == CAL_USE_IMAGES)
        return table ? "tables of images" : "images";
    if (file->use == CAL_USE_SOUND)
        return table ? "tables of recordings" : "recordings";
    if (file->use == CAL_USE_TEXT)
        return table->kind == CAL_TABLE_TEXT ? "text files" : "tables of text";
    if (file->use == CAL_USE_NAMED || file->format->evidence == CAL_TOLD_BY_BYTES)
        return "arrays";
    if (table->kind == CAL_TABLE_ARRAYS)
        return table->columns->chunks->medium == CAL_RAW_BYTES ? "raw values" : "TensorProtos";
    return cal_table_is_json(table) ? "JSON of numbers" : "tables of numbers";
}

static int compare_colours(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* A file that cannot be read has no look, and fails the fit when its turn comes. */
static void open_image(const cal_dataset *dataset, const cal_data_file *file, group *g)
{
    CAL_SCOPED(cal_image) image = {0};
    if (cal_image_read(file->bytes, "", &dataset->request.limits, true, &image, &(cal_error){0}) !=
        CAL_OK)
        return;
    size_t pixel_bytes = cal_image_pixel_bytes(&image), value_bytes = pixel_bytes / 3;
    size_t all = image.width * image.height, count = CAL_MIN(all, VALUES_READ), colours = 0;
    CAL_AUTO uint64_t *pixels = cal_alloc(count + 1, sizeof *pixels);
    for (size_t i = 0; i < count; i++) {
        /* Evenly spaced, but not in step with the rows. */
        const uint8_t *pixel =
            image.pixels + (i * all / count + i * i % (all / count)) * pixel_bytes;
        memcpy(&pixels[i], pixel, pixel_bytes);
        g->coloured |= memcmp(pixel, pixel + value_bytes, 2 * value_bytes) != 0;
    }
    qsort(pixels, count, sizeof *pixels, compare_colours);
    for (size_t i = 0; i < count; i++)
        colours += i == 0 || pixels[i] != pixels[i - 1];
    g->colours = CAL_MAX(g->colours, colours);
    g->pixels = CAL_MAX(g->pixels, count);
    g->deep |= image.deep_bits != 0;
    g->opened++;
}

static void open_numbers(const cal_table *table, group *g)
{
    CAL_AUTO double *values = cal_alloc(VALUES_READ, sizeof *values);
    size_t left = VALUES_READ;
    CAL_EACH (column, table->columns, table->column_count) {
        const cal_chunk *chunk = column->chunks;
        if (chunk->problem || chunk->medium != CAL_NUMBERS)
            continue;
        if (table->kind == CAL_TABLE_ARRAYS)
            *(cal_dtype_is_float(chunk->dtype) ? &g->floats : &g->integers) = true;
        size_t count = cal_chunk_read_start(chunk, values, left);
        CAL_EACH (value, values, count)
            g->greatest = isfinite(*value) ? fmax(g->greatest, fabs(*value)) : g->greatest;
        left -= count;
    }
}

static void open_text(const cal_table *table, group *g)
{
    cal_file_head head;
    if (table->kind == CAL_TABLE_TEXT) {
        bool is_list = table->records >= LEAST_LIST_LINES &&
                       cal_file_head_read(table->text, &head, &(cal_error){0}) == CAL_OK;
        CAL_EACH (byte, head.bytes, is_list ? head.size_bytes : 0)
            is_list &= *byte != ' ' && *byte < 0x80;
        g->is_list = is_list && (g->is_list || !g->table);
        g->table = table;
        return;
    }
    uint64_t most_bytes = 0;
    CAL_EACH (column, table->columns, g->table ? 0 : table->column_count) {
        uint64_t size_bytes = 0;
        cal_text text;
        for (size_t row = 0; row < LEAST_LIST_LINES; row++)
            if (cal_cell_read_text(&(cal_cell){table, column, row, false}, &text,
                                   &(cal_error){0}) == CAL_OK)
                size_bytes += text.first.size_bytes;
        g->text = size_bytes > most_bytes ? column : g->text;
        most_bytes = CAL_MAX(most_bytes, size_bytes);
    }
    g->table = g->table ? g->table : table;
}

/* Columns with names are told apart by those, so their values are not compared. */
static void open_group(const cal_dataset *dataset, group *g)
{
    for (size_t i = 0; i < CAL_MIN(g->count, FILES_OPENED); i++) {
        const cal_data_file *file = g->files[i];
        const cal_table *table = cal_dataset_table(dataset, file);
        if (!table && file->use == CAL_USE_IMAGES && i >= g->tried && i < g->to_open)
            open_image(dataset, file, g);
        else if (table && file->use == CAL_USE_TEXT)
            open_text(table, g);
        else if (table && file->use == CAL_USE_NUMBERS &&
                 (table->headless || table->column_count == 1))
            open_numbers(table, g);
    }
    g->tried = g->to_open;
}

static bool has_fewer_colours(const group *a, const group *b)
{
    return a->colours <= FEW_COLOURS && COLOUR_RATIO * a->colours <= CAL_MIN(b->colours, a->pixels);
}

static bool shares_text(const group *a, const group *b)
{
    return !a->text || !b->text || cal_table_find(b->table, a->text->name) ||
           cal_table_find(a->table, b->text->name);
}

static bool differ(const group *a, const group *b)
{
    bool paired = a->names == b->names;
    if (!cal_equal(a->kind, b->kind) ||
        (paired && !a->files[0]->table && a->files[0]->format != b->files[0]->format))
        return true;
    if (a->opened && b->opened)
        return a->deep != b->deep || has_fewer_colours(a, b) || has_fewer_colours(b, a) ||
               (a->coloured != b->coloured &&
                (paired || CAL_MIN(a->opened, b->opened) == FILES_OPENED));
    double low = fmin(a->greatest, b->greatest), high = fmax(a->greatest, b->greatest);
    return (low > 0 && high > VALUE_RATIO * low) || a->is_list != b->is_list ||
           !shares_text(a, b) || (a->floats != b->floats && a->integers != b->integers);
}

/* What tells a file from the others of its group: the numbers that stand alone in its name, or else
 * its name without a last part such as _depth. */
static uint64_t hash_name(const char *path)
{
    const char *start = cal_path_base(path), *end = cal_path_extension(path);
    uint64_t all = 1, numbers = 0, before_last = 0;
    for (const char *at = start; at < end; at++) {
        size_t length = strcspn(at, "_-. ");
        bool is_number = length > 0 && strspn(at, "0123456789") >= length;
        before_last = at > start ? all : 0;
        for (; length > 0; length--, at++) {
            all = (all ^ all >> 29 ^ (uint8_t)*at) * 0x9e3779b97f4a7c15;
            numbers =
                is_number ? (numbers ^ numbers >> 29 ^ (uint8_t)*at) * 0x9e3779b97f4a7c15 : numbers;
        }
    }
    return numbers ? numbers : before_last ? before_last : all;
}

/* Folders that differ only in numbers are shards or classes, and count as one. */
static char *group_key(const cal_dataset *dataset, const cal_data_file *file, bool with_name)
{
    const char *path = file->path ? file->path : "";
    cal_path_word word = with_name ? cal_path_last_word(path) : (cal_path_word){"", 0};
    char *key = cal_format("%.*s|%.*s|%s|%s", (int)(cal_path_base(path) - path), path, word.length,
                           word.text, with_name ? cal_path_extension(path) : "",
                           cal_looks_kind(dataset, file));
    char *end = key;
    for (const char *at = key; *at; at++)
        if (!isdigit((uint8_t)*at))
            *end++ = *at;
    *end = '\0';
    return key;
}

typedef struct {
    cal_arena *arena;
    cal_map by_key;
    group **groups, **of_file;
    size_t count;
} grouping;

static void grouping_clear(grouping *all)
{
    cal_map_clear(&all->by_key);
    cal_arena_free(all->arena);
    free(all->groups);
    free(all->of_file);
}

static group *add_to_group(grouping *all, const cal_dataset *dataset, const cal_data_file *file,
                           bool with_name)
{
    CAL_AUTO char *key = group_key(dataset, file, with_name);
    group *g = cal_map_get(&all->by_key, key);
    if (!g) {
        g = cal_arena_alloc(all->arena, 1, sizeof *g);
        g->kind = cal_looks_kind(dataset, file);
        cal_map_put(&all->by_key, cal_arena_format(all->arena, "%s", key), g);
        CAL_PUSH(all->groups, all->count, g);
    }
    if (g->count < FILES_OPENED)
        g->files[g->count] = file;
    g->count++;
    g->names += hash_name(file->path ? file->path : "");
    return g;
}

/* Images and recordings whose names or extensions are rare in their folder make one group, so that
 * a folder of pictures from the web, or of photographs and a screenshot, is read whole. */
static void make_groups(const cal_dataset *dataset, grouping *out)
{
    CAL_SCOPED(grouping) named = {.arena = cal_arena_create()};
    CAL_SCOPED(grouping) folders = {.arena = cal_arena_create()};
    CAL_AUTO group **pairs = cal_alloc(2 * dataset->file_count, sizeof *pairs);
    for (size_t i = 0; i < dataset->file_count; i++) {
        const cal_data_file *file = &dataset->files[i];
        if (file->state == CAL_FILE_CHOSEN && !file->insisted) {
            pairs[2 * i] = add_to_group(&named, dataset, file, true);
            pairs[2 * i + 1] = add_to_group(&folders, dataset, file, false);
        }
    }
    for (size_t i = 0; i < dataset->file_count; i++) {
        const group *own = pairs[2 * i], *folder = pairs[2 * i + 1];
        if (own)
            out->of_file[i] = add_to_group(
                out, dataset, &dataset->files[i],
                dataset->files[i].table || (own->count > 1 && 10 * own->count >= folder->count));
    }
    CAL_SCOPED(cal_map) by_names = {0};
    CAL_EACH (g, out->groups, out->count) {
        const char *names = cal_arena_format(out->arena, "%llx", (unsigned long long)(*g)->names);
        (*g)->partner = cal_map_get(&by_names, names);
        if (!(*g)->partner)
            cal_map_put(&by_names, names, *g);
    }
}

static void describe(const group *g, cal_look *out)
{
    char *text = out->description;
    size_t room = sizeof out->description;
    if (g->opened)
        (void)snprintf(text, room, "%s%s images with some %zu value(s)", g->deep ? "16-bit " : "",
                       g->coloured ? "colour" : "gray", g->colours);
    else if (g->greatest > 0)
        (void)snprintf(text, room, "%s, with %s up to %.3g", g->kind,
                       g->integers ? "integers" : "values", g->greatest);
    else if (g->text)
        (void)snprintf(text, room, "%s in '%.40s'", g->kind, g->text->name);
    else
        (void)snprintf(text, room, "%s", g->is_list ? "lists of single words" : g->kind);
    out->example = g->files[0]->path;
}

/* Among many groups, those of files drawn at random are opened. Masks are seldom JPEG unless they
 * are named after their photographs, so a large set of class folders needs no decoding at all. */
static void plan_opening(const cal_dataset *dataset, const grouping *all)
{
    bool doubtful = false;
    CAL_EACH (g, all->groups, all->count)
        doubtful |= (*g)->partner || !cal_equal((*g)->files[0]->format->name, "jpeg");
    CAL_EACH (g, all->groups, all->count <= GROUPS_OPENED ? all->count : 0)
        if (doubtful || (all->count <= FEW_GROUPS && (*g)->count >= FILES_OPENED))
            (*g)->to_open = FILES_OPENED;
    uint64_t state = SEED;
    for (int draw = 0; doubtful && all->count > GROUPS_OPENED && draw < GROUPS_OPENED; draw++) {
        group *g = all->of_file[cal_random_next(&state) % dataset->file_count];
        if (g)
            g->to_open = FILES_OPENED;
    }
}

static void note_pair(const cal_dataset *dataset, const group *g)
{
    if (!dataset->request.wanted.classes && g->count > 1)
        cal_note(
            dataset->notes, "parallel_folders",
            "files such as '%.150s' and '%.150s' have the same names, and look alike, so all "
            "were taken as samples; if some are targets, choose the others with the fit option "
            "files",
            g->partner->files[0]->path, g->files[0]->path);
}

/* Gives each group the first look that it does not differ from. */
static void sort_groups(const cal_dataset *dataset, const grouping *all, cal_looks *out)
{
    const group *firsts[CAL_MOST_LOOKS] = {NULL};
    *out = (cal_looks){0};
    for (size_t i = 0; i < all->count; i++) {
        group *g = all->groups[i];
        open_group(dataset, g);
        int barred = g->partner && differ(g, g->partner) ? g->partner->look : -1;
        for (g->look = 0; g->look < CAL_MOST_LOOKS && firsts[g->look]; g->look++)
            if (g->look != barred && !differ(g, firsts[g->look]))
                break;
        if (g->partner && g->look == g->partner->look)
            note_pair(dataset, g);
        if (g->look == CAL_MOST_LOOKS)
            continue;
        out->count += !firsts[g->look];
        if (!firsts[g->look] || (g->opened && !firsts[g->look]->opened))
            describe(firsts[g->look] = g, &out->looks[g->look]);
        out->looks[g->look].file_count += g->count;
    }
}

void cal_looks_compare(const cal_dataset *dataset, cal_looks *out)
{
    CAL_SCOPED(grouping)
    all = {.arena = cal_arena_create(), .of_file = cal_alloc(dataset->file_count, sizeof(group *))};
    make_groups(dataset, &all);
    if (all.count < 2)
        return;
    plan_opening(dataset, &all);
    sort_groups(dataset, &all, out);
    if (out->count < 2)
        return;
    /* The refusal must say which look every group has. */
    CAL_EACH (g, all.groups, all.count)
        (*g)->to_open = CAL_MAX((*g)->to_open, 1);
    sort_groups(dataset, &all, out);
    out->look_of = cal_alloc(dataset->file_count, sizeof *out->look_of);
    for (size_t i = 0; i < dataset->file_count; i++)
        out->look_of[i] = all.of_file[i] ? all.of_file[i]->look : -1;
}

void cal_looks_clear(cal_looks *looks)
{
    free(looks->look_of);
}
