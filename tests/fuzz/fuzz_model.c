/* An uploaded model or a prepared file, through every pass that does not need the runtime. */
#include "engine/graph/opset.h"
#include "engine/graph/store.h"
#include "engine/prepare/passes.h"
#include "engine/prepare/prepared.h"
#include "tests/fuzz/support.h"

#include <string.h>

static cal_status run_passes(cal_model *model, cal_error *err)
{
    CAL_TRY(cal_inline_functions(model, &FUZZ_LIMITS, err));
    CAL_SCOPED(cal_map) optional = cal_find_optional_inputs(model);
    CAL_TRY(cal_gather_constants(model, &optional, err));
    CAL_TRY(cal_name_everything(model, err));
    CAL_TRY(cal_widen(model, CAL_BF16, err));
    CAL_TRY(cal_widen(model, CAL_F16, err));
    cal_bypass_no_ops(model);
    CAL_TRY(cal_opset_raise(model, 21, err));
    json_auto_t *hosts = json_object();
    return cal_fold_into_layers(model, hosts, err);
}

/* What calibd writes, it must be able to read. */
static void write_and_read(const cal_model *model)
{
    size_t size_bytes = cal_model_size_bytes(model);
    if (size_bytes > 1 << 20)
        return;
    CAL_AUTO uint8_t *bytes = cal_alloc(size_bytes, 1);
    onnx__model_proto__pack(model->proto, bytes);
    CAL_OWNED(cal_model) again = NULL;
    if (cal_model_parse(bytes, size_bytes, &(cal_weight_source){0},
                        &(cal_limits){.protobuf_depth = 1000}, &again, &(cal_error){0}) != CAL_OK)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    cal_error err = {0};
    CAL_OWNED(cal_prepared) prepared = NULL;
    CAL_OWNED(cal_model) original = NULL;
    if (size >= 8 && !memcmp(data, "CALIBDPM", 8)) {
        /* A damaged file is an I/O error, since calibd wrote it. */
        if (cal_prepared_load(fuzz_file(data, size), &prepared, &err) != CAL_OK)
            return 0;
    } else if (!fuzz_ok(cal_model_parse(data, size, &(cal_weight_source){.folder = fuzz_scratch()},
                                        &FUZZ_LIMITS, &original, &err),
                        &err)) {
        return 0;
    }
    CAL_OWNED(cal_model) model = cal_model_clone(prepared ? prepared->model : original);
    if (fuzz_ok(run_passes(model, &err), &err))
        write_and_read(model);
    return 0;
}
