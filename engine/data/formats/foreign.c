#include "engine/data/formats/foreign.h"

#include "engine/base/bundled.h"
#include "engine/base/text.h"

#include <magic.h>
#include <pthread.h>
#include <string.h>

enum { LOOKED_AT_BYTES = 1 << 13 };

static bool starts_with(const cal_file_head *head, const char *mark)
{
    return !memcmp(head->bytes, mark, strlen(mark));
}

cal_foreign cal_foreign_by_mark(const cal_file_head *head)
{
    static const char fenced[] =
        "a table between the fence lines of Markdown, which must be removed";
    static const struct {
        const char *mark;
        cal_foreign foreign;
    } marks[] = {
        {"ARROW1", {"an Arrow file, which calibd does not read", CAL_HOLDS_TABLE}},
        {"version https://git-lfs",
         {"a Git LFS pointer rather than the file that it points to", CAL_HOLDS_OTHER}},
        {"<!DOCTYPE html", {"a web page, perhaps saved in place of a download", CAL_HOLDS_OTHER}},
        {"```csv\n", {fenced, CAL_HOLDS_TABLE}},
        {"```json", {fenced, CAL_HOLDS_TABLE}},
        {"%PDF-", {"a PDF document, which calibd does not read", CAL_HOLDS_TEXT}},
        {"\xd0\xcf\x11\xe0",
         {"an Excel or Word file, which calibd does not read", CAL_HOLDS_TABLE}},
    };
    CAL_EACH (row, marks, CAL_COUNT(marks))
        if (starts_with(head, row->mark))
            return row->foreign;
    const uint8_t *bytes = head->bytes;
    if (bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5)
        return (cal_foreign){"a Python pickle, which is never loaded because it can run code",
                             CAL_HOLDS_OTHER};
    /* A marker, and the length of a schema. This is what `datasets` saves to disk. */
    if (starts_with(head, "\xff\xff\xff\xff") && bytes[4] % 8 == 0 && bytes[7] == 0 && bytes[8] &&
        !bytes[11])
        return (cal_foreign){"an Arrow stream, which calibd does not read", CAL_HOLDS_TABLE};
    /* A record's length of eight bytes and its checksum, and then a tf.train.Example. */
    if (head->size_bytes > 16 && !memcmp(bytes + 4, "\0\0\0\0", 4) && bytes[12] == '\n' &&
        (bytes[0] || bytes[1]))
        return (cal_foreign){"a TFRecord file, which calibd does not read", CAL_HOLDS_TABLE};
    if (starts_with(head, "--") && strcasestr((const char *)bytes, "\nContent-Disposition:"))
        return (cal_foreign){"a multipart form (with curl, use --data-binary @file rather than -F)",
                             CAL_HOLDS_OTHER};
    return (cal_foreign){0};
}

/* The first row whose start the media type has. A video may be sent for its sound. */
static cal_file_contents contents_of(const char *type)
{
    static const struct {
        const char *start;
        cal_file_contents contents;
    } types[] = {
        {"image/svg", CAL_HOLDS_OTHER},
        {"image/vnd.microsoft.icon", CAL_HOLDS_OTHER},
        {"image/", CAL_HOLDS_IMAGE},
        {"application/dicom", CAL_HOLDS_IMAGE},
        {"application/fits", CAL_HOLDS_IMAGE},
        {"audio/", CAL_HOLDS_SOUND},
        {"video/", CAL_HOLDS_SOUND},
        {"application/x-hdf", CAL_HOLDS_ARRAYS},
        {"application/x-matlab-data", CAL_HOLDS_ARRAYS},
        {"application/x-netcdf", CAL_HOLDS_ARRAYS},
        {"text/rtf", CAL_HOLDS_TEXT},
    };
    CAL_EACH (row, types, CAL_COUNT(types))
        if (!strncmp(type, row->start, strlen(row->start)))
            return row->contents;
    return CAL_HOLDS_OTHER;
}

static cal_foreign ask(magic_t magic, const char *bytes, size_t size_bytes, cal_arena *arena)
{
    const int plain = MAGIC_NO_CHECK_COMPRESS | MAGIC_NO_CHECK_ELF | MAGIC_NO_CHECK_CDF;
    magic_setflags(magic, plain | MAGIC_MIME_TYPE);
    const char *type = magic_buffer(magic, bytes, size_bytes);
    if (!type || cal_is_one_of(type, CAL_NAMES("text/plain", "text/csv", "application/json")))
        return (cal_foreign){0};
    cal_file_contents contents = contents_of(type);
    CAL_AUTO char *shown = cal_format("; %s", type);
    if (cal_equal(type, "application/octet-stream"))
        *shown = '\0';
    magic_setflags(magic, plain);
    const char *name = magic_buffer(magic, bytes, size_bytes);
    if (!name || cal_is_one_of(name, CAL_NAMES("data", "empty")))
        return (cal_foreign){0};
    return (cal_foreign){
        cal_arena_format(arena, "in a format that calibd does not read (%.100s%s)", name, shown),
        contents};
}

cal_foreign cal_foreign_of(cal_extent file, cal_arena *arena)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static magic_t magic; /* made once, and kept until the process ends */
    cal_error ignored;
    cal_file_head head;
    CAL_AUTO char *bytes = NULL;
    size_t size_bytes = 0;
    if (cal_file_head_read(file, &head, &ignored) != CAL_OK ||
        cal_extent_load(file, LOOKED_AT_BYTES, &bytes, &size_bytes, &ignored) != CAL_OK)
        return (cal_foreign){0};
    cal_foreign found = cal_foreign_by_mark(&head);
    if (found.description)
        return found;
    pthread_mutex_lock(&lock);
    if (!magic && (magic = magic_open(MAGIC_NONE)))
        magic_load(magic, cal_bundled_path(CAL_BUNDLED_MAGIC));
    if (magic)
        found = ask(magic, bytes, size_bytes, arena);
    pthread_mutex_unlock(&lock);
    return found;
}

cal_status cal_foreign_refuse(cal_extent file, const char *label, const char *code,
                              const char *otherwise, cal_error *err)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    const char *description = cal_foreign_of(file, arena).description;
    if (description)
        return cal_fail(err, CAL_INVALID, code, "%s is %s; convert or remove it", label,
                        description);
    return cal_fail(err, CAL_INVALID, code, "%s %s; replace or remove it", label, otherwise);
}
