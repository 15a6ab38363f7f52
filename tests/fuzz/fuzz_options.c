/* Any JSON as a recipe and as fit options, which are then used on a small data set of images. */
#include "engine/base/json.h"
#include "engine/recipe/check.h"
#include "tests/fuzz/feeding.h"

#include <string.h>

static const cal_port inputs[] = {
    {"x", CAL_F32, {4, {-1, -1, -1, -1}}},
    {"ids", CAL_I32, {2, {-1, -1}}},
    {"past", CAL_F16, {4, {-1, 2, -1, 4}}},
    {"rate", CAL_U8, {0}},
};

/* A safetensors file: three uint8 images of 5 x 7, and their tokens. */
static const char *write_dataset(void)
{
    static const char header[] =
        "{\"x\":{\"dtype\":\"U8\",\"shape\":[3,5,7,3],\"data_offsets\":[0,315]},"
        "\"ids\":{\"dtype\":\"I8\",\"shape\":[3,4],\"data_offsets\":[315,327]}}";
    enum { HEADER_BYTES = sizeof header - 1 };
    uint8_t file[8 + HEADER_BYTES + 327] = {HEADER_BYTES};
    memcpy(file + 8, header, HEADER_BYTES);
    for (size_t at = 8 + HEADER_BYTES; at < sizeof file; at++)
        file[at] = (uint8_t)(at * 101);
    return fuzz_file(file, sizeof file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cal_error err = {0};
    json_auto_t *json = NULL;
    if (!fuzz_ok(cal_json_parse((const char *)data, size, 32, "the body", &json, &err), &err))
        return 0;
    cal_recipe_needs needs;
    fuzz_ok(cal_recipe_check(json, true, &needs, &err), &err);
    fuzz_ok(cal_recipe_check(json, false, &needs, &err), &err);
    if (!fuzz_ok(cal_fit_options_check(json, &err), &err))
        return 0;
    for (size_t count = 1; count <= CAL_COUNT(inputs); count++)
        read_some_batches((cal_feed_request){
            .path = write_dataset(), .options = json, .inputs = inputs, .input_count = count});
    return 0;
}
