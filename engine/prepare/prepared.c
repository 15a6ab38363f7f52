/* The prepared file. Calibrations keep theirs for good, so every released version stays readable.
 *
 *   "CALIBDPM", u64 version
 *   the large weights, each aligned to 64 bytes
 *   a ModelProto that refers to them as external data, by offset in this file
 *   JSON: {fingerprint, original_bytes, watchlist: [[name, channel axis]], folded}
 *   u64 size of the ModelProto, u64 size of the JSON
 *
 * Numbers are little-endian. */
#include "engine/prepare/prepared.h"

#include "engine/base/json.h"
#include "engine/graph/store.h"

#include <string.h>

typedef struct {
    char magic[8];
    uint64_t version;
} header;

typedef struct {
    uint64_t proto_bytes, json_bytes;
} trailer;

static const header CURRENT = {{'C', 'A', 'L', 'I', 'B', 'D', 'P', 'M'}, 1};

/* Inlining nests graphs deeper than the upload did, and its limit may have been raised. */
enum { MAX_DEPTH = 1000 };

static char *describe(const cal_prepared *prepared)
{
    json_t *watchlist = json_array();
    CAL_EACH (watch, prepared->watchlist.items, prepared->watchlist.count)
        json_array_append_new(watchlist, json_pack("[si]", watch->name, watch->channel_axis));
    json_auto_t *facts = json_pack("{ss sI so sO}", "fingerprint", prepared->fingerprint.hex,
                                   "original_bytes", (json_int_t)prepared->original_bytes,
                                   "watchlist", watchlist, "folded", prepared->folded);
    return json_dumps(facts, JSON_COMPACT);
}

cal_status cal_prepared_save(const cal_prepared *prepared, const char *path, cal_error *err)
{
    CAL_AUTO char *facts = describe(prepared);
    if (!facts)
        return cal_fail(err, CAL_NO_MEMORY, "out_of_memory", "cannot describe the prepared model");
    CAL_OWNED(cal_model) skeleton = cal_model_clone(prepared->model);
    FILE *stream = NULL;
    CAL_TRY(cal_stream_create(path, &stream, err));
    (void)fwrite(&CURRENT, sizeof CURRENT, 1, stream);
    cal_model_write_weights(skeleton, stream, "prepared");
    cal_model_write_proto(skeleton, stream);
    trailer sizes = {cal_model_size_bytes(skeleton), strlen(facts)};
    (void)fputs(facts, stream);
    (void)fwrite(&sizes, sizeof sizes, 1, stream);
    return cal_stream_close(stream, path, err);
}

static cal_status damaged(const char *path, cal_error *err)
{
    return cal_fail(err, CAL_IO, "damaged_file",
                    "the prepared model %s is damaged; restore it from a backup, or delete the "
                    "model and upload it again",
                    path);
}

static bool read_facts(json_t *facts, cal_prepared *prepared)
{
    const char *fingerprint = NULL;
    json_int_t original_bytes = 0;
    json_t *watchlist = NULL, *folded = NULL, *item = NULL;
    if (json_unpack(facts, "{ss sI so so}", "fingerprint", &fingerprint, "original_bytes",
                    &original_bytes, "watchlist", &watchlist, "folded", &folded) != 0 ||
        strlen(fingerprint) + 1 != sizeof prepared->fingerprint.hex || !json_is_object(folded) ||
        !json_is_array(watchlist))
        return false;
    memcpy(prepared->fingerprint.hex, fingerprint, sizeof prepared->fingerprint.hex);
    prepared->original_bytes = (size_t)original_bytes;
    prepared->folded = json_incref(folded);
    size_t i = 0;
    json_array_foreach (watchlist, i, item) {
        cal_watch watch = {0};
        if (json_unpack(item, "[si]", &watch.name, &watch.channel_axis) != 0 ||
            watch.channel_axis < -1 || watch.channel_axis > 1)
            return false;
        watch.name = cal_arena_format(prepared->model->arena, "%s", watch.name);
        CAL_PUSH(prepared->watchlist.items, prepared->watchlist.count, watch);
    }
    return true;
}

static cal_status read_frame(const cal_mapping *file, const char *path, trailer *sizes,
                             cal_error *err)
{
    header head;
    if (file->size_bytes < sizeof head + sizeof *sizes)
        return damaged(path, err);
    memcpy(&head, file->bytes, sizeof head);
    memcpy(sizes, file->bytes + file->size_bytes - sizeof *sizes, sizeof *sizes);
    if (memcmp(head.magic, CURRENT.magic, sizeof head.magic) != 0)
        return damaged(path, err);
    if (head.version > CURRENT.version)
        return cal_fail(err, CAL_CONFLICT, "newer_format",
                        "the model was prepared by a newer calibd (format %llu); upgrade calibd",
                        (unsigned long long)head.version);
    size_t room = file->size_bytes - sizeof head - sizeof *sizes;
    if (sizes->json_bytes > room || sizes->proto_bytes > room - sizes->json_bytes)
        return damaged(path, err);
    return CAL_OK;
}

cal_status cal_prepared_load(const char *path, cal_prepared **out, cal_error *err)
{
    CAL_SCOPED(cal_mapping) file = {0};
    trailer sizes = {0};
    CAL_TRY(cal_mapping_open(path, &file, err));
    CAL_TRY(read_frame(&file, path, &sizes, err));
    const uint8_t *text = file.bytes + file.size_bytes - sizeof sizes - sizes.json_bytes;

    CAL_OWNED(cal_prepared) prepared = cal_alloc(1, sizeof(cal_prepared));
    cal_status status = cal_model_parse(
        text - sizes.proto_bytes, sizes.proto_bytes, &(cal_weight_source){.file = path},
        &(cal_limits){.protobuf_depth = MAX_DEPTH}, &prepared->model, err);
    if (status != CAL_OK)
        return status == CAL_INVALID ? damaged(path, err) : status;
    json_auto_t *facts = json_loadb((const char *)text, sizes.json_bytes, 0, NULL);
    if (!read_facts(facts, prepared))
        return damaged(path, err);
    *out = CAL_TAKE(prepared);
    return CAL_OK;
}

void cal_prepared_free(cal_prepared *prepared)
{
    if (!prepared)
        return;
    cal_watchlist_clear(&prepared->watchlist);
    json_decref(prepared->folded);
    cal_model_free(prepared->model);
    free(prepared);
}
