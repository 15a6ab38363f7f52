/* Any bytes as a data set: archives, arrays, tables, text, images and recordings. */
#include "engine/base/file.h"
#include "engine/data/formats/archive.h"
#include "engine/data/formats/arrays.h"
#include "engine/data/formats/dataset.h"
#include "tests/fuzz/feeding.h"

#include <archive.h>
#include <archive_entry.h>

static const struct {
    cal_port inputs[2];
    const char *options, *labels;
} models[] = {
    {{{"x", CAL_F32, {.rank = -1}}}, "{\"batch_size\": 3, \"num_samples\": 5}", NULL},
    {{{"x", CAL_F16, {2, {2, -1}}}, {"y", CAL_I8, {1, {-1}}}}, "{}", NULL},
    {{{"x", CAL_I64, {3, {-1, -1, 2}}}, {"y", CAL_BOOL, {0}}},
     "{\"layout\": \"feeds\", \"constants\": {\"y\": true}}",
     NULL},
    {{{"x", CAL_F32, {4, {-1, 3, -1, -1}}}},
     "{\"batch_size\": 2, \"preprocess\": {\"resize\": 5, \"interpolation\": \"bicubic\"}}",
     NULL},
    {{{"x", CAL_F32, {4, {-1, 3, 4, 4}}}}, "{}", "y"},
    {{{"x", CAL_F32, {2, {-1, 4}}}}, "{\"batch_size\": 2}", NULL},
    {{{"x", CAL_F64, {2, {-1, -1}}}},
     "{\"csv\": {\"decimal\": \",\"}, \"columns\": [\"b\", \"a\"]}",
     NULL},
    {{{"audio", CAL_F32, {2, {-1, 16}}}, {"sr", CAL_I64, {0}}},
     "{\"sound\": {\"sampling_rate\": 4000, \"overlap\": 3}}",
     NULL},
    {{{"input_ids", CAL_I64, {2, {-1, -1}}}, {"token_type_ids", CAL_I32, {2, {-1, -1}}}},
     "{\"batch_size\": 2}",
     NULL},
    {{{"input_ids", CAL_I64, {2, {-1, -1}}}, {"past_key", CAL_F32, {4, {-1, 1, -1, -1}}}},
     "{\"text\": {\"length\": 5}}",
     NULL},
};

/* A model's archive with only a tokenizer in it, so that a lone file of text is read too. */
static const char *model_with_tokenizer(void)
{
    static const char tokenizer[] =
        "{\"model\": {\"unk_token\": \"?\", \"merges\": [], \"vocab\": {\"?\": 0, \"a\": 1}}}";
    static char *path;
    if (path)
        return path;
    path = cal_format("%s/model.tar", fuzz_scratch());
    struct archive *tar = archive_write_new();
    struct archive_entry *entry = archive_entry_new();
    archive_entry_set_pathname(entry, "tokenizer.json");
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, sizeof tokenizer - 1);
    if (archive_write_set_format_ustar(tar) || archive_write_open_filename(tar, path) ||
        archive_write_header(tar, entry) ||
        archive_write_data(tar, tokenizer, sizeof tokenizer - 1) < 0 || archive_write_free(tar))
        abort();
    archive_entry_free(entry);
    return path;
}

static bool describe(const char *path, bool verify)
{
    cal_dataset_request request = {
        .path = path, .scratch = fuzz_scratch(), .limits = FUZZ_LIMITS, .verify = verify};
    cal_error err = {0};
    CAL_OWNED(cal_dataset) dataset = NULL;
    if (!fuzz_ok(cal_dataset_open(&request, &dataset, &err), &err))
        return false;
    json_auto_t *info = NULL;
    if (fuzz_ok(cal_dataset_describe(dataset, &info, &err), &err) && !info)
        abort();
    return true;
}

static void extract(const char *path)
{
    CAL_AUTO char *folder = cal_format("%s/extracted", fuzz_scratch());
    CAL_SCOPED(cal_members) members = {0};
    cal_error err = {0};
    fuzz_ok(cal_archive_extract(path, folder, &FUZZ_LIMITS, &members, &err), &err);
    cal_remove_tree(folder);
}

static cal_status accept_arrays(void *user, const cal_tensors *arrays, cal_error *err)
{
    (void)user;
    (void)err;
    CAL_EACH (array, arrays->items, arrays->count)
        if (array->dtype != CAL_F32 || !*array->name)
            abort();
    return CAL_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = fuzz_file(data, size);
    if (cal_archive_sniff(data, size) != CAL_ARCHIVE_NONE)
        extract(path);
    /* Without checksums first, or hardly a mutation would reach the files inside a zip. */
    if (!describe(path, false))
        return 0;
    describe(path, true);
    cal_error err = {0};
    fuzz_ok(cal_arrays_read(path, fuzz_scratch(), &FUZZ_LIMITS, accept_arrays, NULL, &err), &err);
    CAL_EACH (model, models, CAL_COUNT(models)) {
        json_auto_t *options = json_loads(model->options, 0, NULL);
        CAL_SCOPED(cal_model_files) files = {.path = model_with_tokenizer()};
        read_some_batches((cal_feed_request){.path = path,
                                             .options = options,
                                             .inputs = model->inputs,
                                             .input_count = model->inputs[1].name ? 2 : 1,
                                             .model = &files,
                                             .labels = model->labels});
    }
    return 0;
}
