/* The prepared file, its check against the original, and the judge. */
#include "engine/base/file.h"
#include "engine/check/judge.h"
#include "engine/prepare/verify.h"
#include "engine/tasks/task.h"
#include "tests/unit/statistics_fixtures.h"
#include "tests/unit/tiny_models.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum { WIDTH = 64 }; /* so that the weight is large enough to be kept apart from the graph */

static cal_samples draw_samples(size_t count)
{
    cal_samples samples = {cal_alloc(count, sizeof(cal_batch)), count};
    uint64_t seed = 1;
    CAL_EACH (batch, samples.batches, count) {
        cal_tensor *x = NULL;
        batch->samples = 2;
        assert_int_equal(cal_tensors_add(&batch->inputs, "x", CAL_F32, &(cal_shape){2, {2, WIDTH}},
                                         &x, &(cal_error){0}),
                         CAL_OK);
        CAL_EACH (value, (float *)x->data, 2 * WIDTH)
            *value = (float)(4 * draw_unit(&seed) - 2);
    }
    return samples;
}

static cal_verdict score(float gain, const cal_samples *samples, int threads, size_t max_batches)
{
    cal_error err = {0};
    CAL_OWNED(cal_model) reference = scaling_model(WIDTH, 1);
    CAL_OWNED(cal_model) candidate = scaling_model(WIDTH, gain);
    CAL_OWNED(cal_judge) judge = NULL;
    cal_verdict verdict = {0};
    const cal_context *context = CONTEXT(threads, NULL);
    assert_int_equal(cal_judge_create(context, reference, samples, NULL, &judge, &err), CAL_OK);
    assert_int_equal(
        cal_judge_score(judge, candidate, CAL_OPTIMIZE_ALL, max_batches, &verdict, &err), CAL_OK);
    return verdict;
}

static void a_verdict_does_not_depend_on_threads(void **state)
{
    (void)state;
    CAL_SCOPED(cal_samples) samples = draw_samples(9);
    CAL_SCOPED(cal_verdict) one = score(1.1F, &samples, 1, 0);
    CAL_SCOPED(cal_verdict) three = score(1.1F, &samples, 3, 0);
    CAL_SCOPED(cal_verdict) prefix = score(1.1F, &samples, 3, 4);
    assert_float_equal(one.sqnr_db, 20, 1e-3);
    assert_true(one.noise == three.noise && json_equal(one.details, three.details));
    assert_int_equal(json_integer_value(json_object_get(prefix.details, "samples")), 8);
}

static void figures_are_finite_at_both_extremes(void **state)
{
    (void)state;
    CAL_SCOPED(cal_samples) samples = draw_samples(2);
    CAL_SCOPED(cal_verdict) perfect = score(1, &samples, 1, 0);
    CAL_SCOPED(cal_verdict) broken = score(NAN, &samples, 1, 0);
    assert_true(perfect.sqnr_db == 200 && perfect.rare_sqnr_db == 200 && perfect.drop == 0);
    assert_true(broken.sqnr_db == -100 && isfinite(broken.noise) && broken.drop > 0.5);
}

static cal_error verify_gain(const char *folder, float gain)
{
    cal_error err = {0};
    CAL_AUTO char *path = cal_format("%s/model.onnx", folder);
    CAL_OWNED(cal_model) original = scaling_model(WIDTH, 1);
    CAL_OWNED(cal_model) changed = scaling_model(WIDTH, gain);
    CAL_SCOPED(cal_samples) samples = draw_samples(1);
    CAL_OWNED(cal_session) session = NULL;
    CAL_SCOPED(cal_tensors) outputs = {0};
    const cal_tensors *inputs = &samples.batches[0].inputs;
    assert_int_equal(cal_model_save(original, path, NULL, NULL, &err), CAL_OK);
    assert_int_equal(cal_session_create(CONTEXT(1, NULL), changed, NULL, &session, &err), CAL_OK);
    assert_int_equal(cal_session_run(session, inputs, NULL, &outputs, &err), CAL_OK);
    json_auto_t *upload = json_pack("{ss}", "path", path);
    CAL_SCOPED(cal_reference) reference = {0};
    assert_int_equal(cal_reference_run(CONTEXT(1, folder), upload, inputs, &reference, &err),
                     CAL_OK);
    cal_reference_check(&reference, &outputs, &err);
    return err;
}

static void a_wrong_preparation_is_refused_but_rounding_is_not(void **state)
{
    assert_int_equal(verify_gain(*state, 1.00001F).status, CAL_OK);
    assert_string_equal(verify_gain(*state, 1.05F).code, "preparation_mismatch");
    assert_string_equal(verify_gain(*state, NAN).code, "preparation_mismatch");
}

/* Writes what a fit reads, with a prepared model that is wrong by `gain`, and returns the task. */
static json_t *mismatched_fit(const char *folder, float gain)
{
    cal_error err = {0};
    CAL_AUTO char *model_path = cal_format("%s/model.onnx", folder);
    CAL_AUTO char *prepared_path = cal_format("%s/mismatched", folder);
    CAL_AUTO char *data_path = cal_format("%s/data.json", folder);
    CAL_OWNED(cal_model) original = scaling_model(2, 1);
    CAL_OWNED(cal_model) changed = scaling_model(2, gain);
    CAL_OWNED(cal_prepared) prepared = NULL;
    cal_digest identity = cal_digest_bytes("model", 5);
    static const char data[] = "{\"x\": [[1, 2], [3, 4], [5, 6]]}";
    assert_int_equal(cal_model_save(original, model_path, NULL, NULL, &err), CAL_OK);
    assert_int_equal(cal_prepare(CONTEXT(1, NULL), changed, &identity, NULL, &prepared, &err),
                     CAL_OK);
    assert_int_equal(cal_prepared_save(prepared, prepared_path, &err), CAL_OK);
    assert_int_equal(cal_file_write(data_path, data, strlen(data), &err), CAL_OK);
    return json_pack("{ss s{ss} ss ss sb}", "kind", "fit", "model", "path", model_path, "prepared",
                     prepared_path, "dataset", data_path, "verify", true);
}

static void a_fit_verifies_on_a_cold_worker_and_on_a_warm_one(void **state)
{
    json_auto_t *input = mismatched_fit(*state, 2);
    CAL_SCOPED(cal_task_cache) cache = {0};
    for (int fit = 0; fit < 2; fit++) {
        json_auto_t *result = json_object();
        cal_task task = {
            .input = input, .result = result, .context = *CONTEXT(2, *state), .cache = &cache};
        cal_error err = {0};
        assert_int_equal(cal_task_run(&task, &err), CAL_INVALID);
        assert_string_equal(err.code, "preparation_mismatch");
        assert_non_null(cache.value);
    }
}

static cal_error load_bytes(const char *folder, const uint8_t *bytes, size_t size_bytes)
{
    cal_error err = {0};
    CAL_AUTO char *path = cal_format("%s/changed", folder);
    CAL_OWNED(cal_prepared) prepared = NULL;
    assert_int_equal(cal_file_write(path, bytes, size_bytes, &err), CAL_OK);
    cal_prepared_load(path, &prepared, &err);
    return err;
}

static void a_prepared_file_reads_back_unless_damaged_or_newer(void **state)
{
    cal_error err = {0};
    CAL_AUTO char *path = cal_format("%s/prepared", (char *)*state);
    CAL_OWNED(cal_model) original = scaling_model(WIDTH, 3);
    CAL_OWNED(cal_prepared) made = NULL;
    CAL_OWNED(cal_prepared) loaded = NULL;
    cal_digest identity = cal_digest_bytes("model", 5);
    assert_int_equal(cal_prepare(CONTEXT(1, NULL), original, &identity, NULL, &made, &err), CAL_OK);
    assert_int_equal(cal_prepared_save(made, path, &err), CAL_OK);
    assert_int_equal(cal_prepared_load(path, &loaded, &err), CAL_OK);
    assert_string_equal(loaded->fingerprint.hex, made->fingerprint.hex);
    assert_true(made->watchlist.count && loaded->watchlist.count == made->watchlist.count);
    assert_string_equal(loaded->watchlist.items[0].name, made->watchlist.items[0].name);
    assert_memory_equal(loaded->model->proto->graph->initializer[0]->raw_data.data,
                        original->proto->graph->initializer[0]->raw_data.data,
                        sizeof(float) * WIDTH * WIDTH);

    CAL_SCOPED(cal_mapping) file = {0};
    assert_int_equal(cal_mapping_open(path, &file, &err), CAL_OK);
    assert_string_equal(load_bytes(*state, file.bytes, file.size_bytes - 1).code, "damaged_file");
    CAL_AUTO uint8_t *newer = memcpy(cal_alloc(file.size_bytes, 1), file.bytes, file.size_bytes);
    newer[8]++;
    assert_string_equal(load_bytes(*state, newer, file.size_bytes).code, "newer_format");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_verdict_does_not_depend_on_threads),
        cmocka_unit_test(figures_are_finite_at_both_extremes),
        cmocka_unit_test(a_wrong_preparation_is_refused_but_rounding_is_not),
        cmocka_unit_test(a_fit_verifies_on_a_cold_worker_and_on_a_warm_one),
        cmocka_unit_test(a_prepared_file_reads_back_unless_damaged_or_newer),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
