#include "engine/report/requirements.h"

#include "engine/base/json.h"
#include "engine/check/verdict.h"

#include <math.h>

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static cal_status refuse_accuracy(const json_t *accuracy, cal_error *err)
{
    const char *metric = cal_json_string_at(accuracy, "metric");
    double max_drop = number_at(accuracy, "max_drop"), drop = number_at(accuracy, "drop");
    if (json_object_get(accuracy, "needed_bytes"))
        return cal_fail(
            err, CAL_INVALID, "accuracy_not_met",
            "accuracy.max_drop of %g cannot be met within size: %s drops by %g in the best model "
            "that fits, and the smallest one found that meets it has %.0f bytes",
            max_drop, metric, drop, number_at(accuracy, "needed_bytes"));
    double least = json_object_get(accuracy, "least_drop")
                       ? fmin(number_at(accuracy, "least_drop"), drop)
                       : drop;
    return cal_fail(err, CAL_INVALID, "accuracy_not_met",
                    "accuracy.max_drop of %g cannot be met with any layer quantized: %s drops by "
                    "%g with all of them, and by %g at the least; allow that, or use wider types",
                    max_drop, metric, drop, least);
}

cal_status cal_requirements_check(const cal_requirements *required, const json_t *summary,
                                  cal_error *err)
{
    const json_t *accuracy = json_object_get(summary, "accuracy"),
                 *check = json_object_get(summary, "check");
    if (json_is_false(json_object_get(accuracy, "met")))
        return refuse_accuracy(accuracy, err);
    const json_t *scored = accuracy ? accuracy : check;
    double drop = number_at(scored, "drop"), share = number_at(summary, "integer_kernel_share");
    double ratio = number_at(summary, "size_bytes") / number_at(summary, "float_size_bytes");
    double speedup = number_at(json_object_get(check, "latency"), "speedup");
    if (drop > required->max_drop)
        return cal_fail(
            err, CAL_INVALID, "requirement_not_met",
            "%s drops by %g, and require.max_drop allows %g; the report has the details",
            cal_json_string_at(scored, "metric"), drop, required->max_drop);
    double least_db = isnan(required->min_sqnr_db) ? CAL_LEAST_QUALITY_DB : required->min_sqnr_db;
    if (json_is_object(check) && number_at(check, "quality_db") < least_db)
        return cal_fail(err, CAL_INVALID, "requirement_not_met",
                        "the quantized model's outputs are only %.1f dB above their error, and "
                        "require.min_sqnr_db asks for %g; look for a stray sample or unscaled "
                        "inputs, leave more of the recipe open, or lower that field",
                        number_at(check, "quality_db"), least_db);
    if (share < required->min_integer_share)
        return cal_fail(
            err, CAL_INVALID, "requirement_not_met",
            "%g of the multiply-adds run in integers, and require.min_integer_share asks "
            "for %g; the report says why each other layer does not",
            share, required->min_integer_share);
    if (ratio > required->max_size_ratio)
        return cal_fail(err, CAL_INVALID, "requirement_not_met",
                        "the file has %.3g of the float one's size, and require.max_size_ratio "
                        "allows %g; a size budget would search for one that fits",
                        ratio, required->max_size_ratio);
    if (speedup == 0 && required->min_speedup > 0)
        return cal_fail(err, CAL_INVALID, "requirement_not_met",
                        "the model could not be timed, so require.min_speedup is not shown to "
                        "hold; the report's warnings say why");
    if (speedup < required->min_speedup)
        return cal_fail(
            err, CAL_INVALID, "requirement_not_met",
            "the model runs at %.3g times float's speed, and require.min_speedup asks for %g",
            speedup, required->min_speedup);
    return CAL_OK;
}
