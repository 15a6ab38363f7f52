#include "engine/data/formats/formats.h"

#include "engine/data/formats/archive.h"
#include "engine/data/formats/foreign.h"
#include "engine/data/formats/json_scanner.h"
#include "engine/data/formats/paths.h"
#include "engine/data/image/image.h"
#include "engine/data/sound/recording.h"

#include <string.h>

static bool has_at(const cal_file_head *head, size_t offset, const char *magic)
{
    return !memcmp(head->bytes + offset, magic, strlen(magic));
}

static bool is_npy(const cal_file_head *head)
{
    return has_at(head, 0, "\x93NUMPY");
}

/* It has no magic number: a little-endian header length, then the header's JSON object. */
static bool is_safetensors(const cal_file_head *head)
{
    return !memcmp(head->bytes + 4, "\0\0\0\0{", 5) && head->bytes[9] &&
           strchr("\"} \t\r\n", head->bytes[9]);
}

static bool is_zip(const cal_file_head *head)
{
    return cal_archive_sniff(head->bytes, head->size_bytes) == CAL_ARCHIVE_ZIP;
}

/* Or any compressed file. */
static bool is_tar(const cal_file_head *head)
{
    return cal_archive_sniff(head->bytes, head->size_bytes) != CAL_ARCHIVE_NONE;
}

static bool is_wav(const cal_file_head *head)
{
    return (has_at(head, 0, "RIFF") || has_at(head, 0, "RIFX") || has_at(head, 0, "RF64")) &&
           has_at(head, 8, "WAVE");
}

static bool is_flac(const cal_file_head *head)
{
    return has_at(head, 0, "fLaC");
}

static bool is_ogg(const cal_file_head *head)
{
    return has_at(head, 0, "OggS");
}

static bool is_aiff(const cal_file_head *head)
{
    return has_at(head, 0, "FORM") && has_at(head, 8, "AIF");
}

static bool is_sphere(const cal_file_head *head)
{
    return has_at(head, 0, "NIST_1A\n");
}

/* A line of text could start with the four letters, but not go on with a control character. */
static bool is_parquet(const cal_file_head *head)
{
    return has_at(head, 0, "PAR1") && head->bytes[4] < ' ';
}

/* Their type and shape are those of the input that they come to feed. */
static cal_status index_raw(const cal_reading *reading, cal_table *out, cal_error *err)
{
    cal_tensor bytes = {"", CAL_U8, {1, {(int64_t)reading->file.size_bytes}}, NULL};
    cal_column column;
    CAL_TRY(cal_column_of_array(reading, &bytes, reading->file, &column, err));
    column.chunks[0].medium = CAL_RAW_BYTES;
    CAL_PUSH(out->columns, out->column_count, column);
    return CAL_OK;
}

#define IMAGE CAL_TOLD_BY_EITHER, CAL_HOLDS_IMAGE, NULL
#define SOUND CAL_TOLD_BY_EITHER, CAL_HOLDS_SOUND, NULL

static const cal_file_format formats[] = {
    {"npy", {"npy"}, is_npy, CAL_TOLD_BY_BYTES, CAL_HOLDS_ARRAY, cal_npy_index},
    {"png", {"png"}, cal_png_sniff, IMAGE},
    {"safetensors",
     {"safetensors"},
     is_safetensors,
     CAL_TOLD_BY_BYTES,
     CAL_HOLDS_ARRAYS,
     cal_safetensors_index},
    {"jpeg", {"jpg", "jpeg"}, cal_jpeg_sniff, IMAGE},
    {"zip", {"npz"}, is_zip, CAL_TOLD_BY_BYTES, CAL_HOLDS_FILES, NULL},
    {"tar", {NULL}, is_tar, CAL_TOLD_BY_BYTES, CAL_HOLDS_FILES, NULL},
    {"bmp", {"bmp"}, cal_bmp_sniff, IMAGE},
    {"gif", {"gif"}, cal_gif_sniff, IMAGE},
    {"webp", {"webp"}, cal_webp_sniff, IMAGE},
    {"tiff", {"tif", "tiff"}, cal_tiff_sniff, IMAGE},
    {"wav", {"wav"}, is_wav, SOUND},
    {"flac", {"flac"}, is_flac, SOUND},
    {"ogg", {"ogg", "oga", "opus"}, is_ogg, SOUND},
    {"aiff", {"aiff", "aif"}, is_aiff, SOUND},
    {"sphere", {"sph"}, is_sphere, SOUND},
    {"mp3", {"mp3"}, cal_mp3_sniff, CAL_TOLD_BY_NAME, CAL_HOLDS_SOUND, NULL},
    {"parquet", {"parquet"}, is_parquet, CAL_TOLD_BY_EITHER, CAL_HOLDS_TABLE, cal_parquet_index},
    {"json",
     {"json", "jsonl", "ndjson"},
     cal_json_sniff,
     CAL_TOLD_BY_BOTH,
     CAL_HOLDS_TABLE,
     cal_json_index},
    {"pb",
     {"pb"},
     cal_tensor_proto_sniff,
     CAL_TOLD_BY_NAME,
     CAL_HOLDS_ARRAY,
     cal_tensor_proto_index},
    {"csv", {"csv", "tsv"}, NULL, CAL_TOLD_BY_NAME, CAL_HOLDS_TABLE, cal_csv_index},
    {"raw", {"bin", "raw"}, NULL, CAL_TOLD_BY_NAME, CAL_HOLDS_ARRAY, index_raw},
    {"text",
     {"txt", "text", "md"},
     cal_text_sniff,
     CAL_TOLD_BY_NAME,
     CAL_HOLDS_TEXT,
     cal_text_index},
};

static const cal_file_format *detect(const cal_file_head *head, const char *path)
{
    const cal_file_format *named = NULL;
    bool is_foreign = cal_foreign_by_mark(head).description != NULL;
    CAL_EACH (format, formats, CAL_COUNT(formats)) {
        bool has_name = path && cal_path_has_extension(path, format->extensions);
        bool needs_name = format->evidence >= CAL_TOLD_BY_BOTH;
        /* Raw values may start with any bytes. */
        if (needs_name && is_foreign && format->index != index_raw)
            continue;
        if (format->sniff && (has_name || !path || !needs_name) && format->sniff(head))
            return format;
        if (has_name && format->evidence != CAL_TOLD_BY_BYTES)
            named = format;
    }
    return named;
}

cal_status cal_file_format_detect(cal_extent file, const char *path, const cal_file_format **out,
                                  cal_error *err)
{
    cal_file_head head;
    CAL_TRY(cal_file_head_read(file, &head, err));
    *out = detect(&head, path);
    return CAL_OK;
}

const cal_file_format *cal_file_format_named(const char *path)
{
    CAL_EACH (format, formats, CAL_COUNT(formats))
        if (cal_path_has_extension(path, format->extensions))
            return format;
    return NULL;
}

cal_status cal_file_format_refuse(cal_extent file, const char *label, cal_error *err)
{
    cal_file_head head;
    CAL_TRY(cal_file_head_read(file, &head, err));
    if (strspn((const char *)head.bytes, " \t\r\n") == file.size_bytes)
        return cal_fail(err, CAL_INVALID, "empty_dataset",
                        "%s is empty; send a file with at least one sample", label);
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    const char *kind = cal_foreign_of(file, arena).description;
    if (!kind && cal_text_sniff(&head))
        kind = "text that is not JSON from its first line, and is named like a README or otherwise "
               "than .txt, .csv or .tsv";
    CAL_EACH (byte, head.bytes, head.size_bytes)
        *byte = *byte ? *byte : ' ';
    if (!kind && cal_text_sniff(&head))
        kind = "text with a NUL byte in it, or UTF-16 without a byte-order mark";
    if (!kind && head.bytes[0] == 0x08)
        kind = "probably an ONNX model";
    if (!kind)
        kind = "binary data in no format that calibd knows (raw values must be in files named "
               ".bin or .raw, in a zip or tar)";
    return cal_fail(err, CAL_INVALID, "unsupported_format", "%s is %s; " CAL_SEND_INSTEAD, label,
                    kind);
}
