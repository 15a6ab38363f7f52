#include "engine/check/verdict.h"

#include "engine/base/json.h"
#include "engine/base/text.h"

void cal_verdict_clear(cal_verdict *verdict)
{
    json_decref(verdict->details);
    *verdict = (cal_verdict){0};
}

cal_status cal_verdict_check_labels(const cal_verdict *verdict, double max_drop, cal_error *err)
{
    bool labelled = json_is_true(json_object_get(verdict->details, "labelled"));
    if (!labelled ||
        (verdict->labelled_score >= verdict->chance_score && verdict->labelled_score > max_drop))
        return CAL_OK;
    return cal_fail(
        err, CAL_INVALID, "labels_do_not_match",
        "the float model itself gets only %.1f%% of the labels right, so they cannot show "
        "a loss; check that they are its class numbers, counted from 0, and that the "
        "samples are prepared as it expects, or leave `labels` out",
        100 * verdict->labelled_score);
}

void cal_verdict_warn_of_data(const cal_verdict *verdict, json_t *warnings)
{
    cal_error mismatch;
    if (cal_verdict_check_labels(verdict, 0, &mismatch) != CAL_OK)
        cal_warn(warnings, mismatch.code, "%s", mismatch.detail);
    if (verdict->same_answer)
        cal_warn(warnings, "same_answer",
                 "the float model gives every sample the same answer, so agreeing with it shows "
                 "little; the preprocessing is probably wrong, such as pixels of 0..1 for a model "
                 "that takes 0..255, or else the samples are too much alike");
}

void cal_verdict_warn(const cal_verdict *verdict, json_t *warnings)
{
    static const char remedy[] =
        "evaluate the model on your task, and set accuracy in the recipe if it has lost too much";
    cal_verdict_warn_of_data(verdict, warnings);
    if (verdict->quality_db >= CAL_COLLAPSE_DB)
        return;
    if (cal_equal(cal_json_string_at(verdict->details, "metric"), "kl"))
        cal_warn(warnings, "low_sqnr",
                 "the predicted tokens are %.2f nats from the float model's (KL divergence); %s",
                 verdict->score, remedy);
    else if (verdict->sqnr_db < CAL_COLLAPSE_DB)
        cal_warn(warnings, "low_sqnr", "the worst output's SQNR is %.1f dB; %s", verdict->sqnr_db,
                 remedy);
    else
        cal_warn(warnings, "hidden_loss",
                 "the overall SQNR hides a loss: it is %.1f dB for rare large values, such as a "
                 "detector's detections, and %.1f dB for the median sample; look for a stray "
                 "sample, or set accuracy in the recipe",
                 verdict->rare_sqnr_db, verdict->median_sqnr_db);
}
