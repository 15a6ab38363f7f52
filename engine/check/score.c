#include "engine/check/score.h"

#include "engine/base/json.h"
#include "engine/base/parallel.h"
#include "engine/base/sort.h"
#include "engine/check/loss.h"

#include <math.h>
#include <string.h>

enum { ITEMS_PER_THREAD = 16, LEAST_ALIKE_SAMPLES = 12 };

/* Outputs are the same answer if what varies between samples has under this share of their power.
 */
static const double SAME_ANSWER_SHARE = 1e-6;

/* Items that are compared side by side, and then summed in their order. */
typedef struct {
    const cal_score *score;
    cal_score_item compare;
    void *user;
    cal_error_sums *sums; /* for each item and output */
} window;

/* A metric's value for both models. Each error is a standard error. */
typedef struct {
    double score, reference, drop, error, drop_error;
} metric_value;

static cal_status compare_item(void *user, int thread, size_t place, cal_error *err)
{
    (void)thread;
    const window *self = user;
    return self->compare(self->user, self->score->items + place,
                         self->sums + place * self->score->spec->output_count, err);
}

/* Integer outputs stand in only when there is no float one. */
static bool counts(const cal_metric_spec *spec, size_t index)
{
    CAL_EACH (output, spec->outputs, spec->output_count)
        if (output->kind != CAL_OUTPUT_INTEGERS)
            return spec->outputs[index].kind != CAL_OUTPUT_INTEGERS;
    return true;
}

static void add_item(cal_score *score, const cal_error_sums *sums)
{
    const cal_metric_spec *spec = score->spec;
    double worst = 0;
    for (size_t i = 0; i < spec->output_count; i++) {
        cal_error_sums_merge(&score->sums[i], &sums[i]);
        if (counts(spec, i))
            worst = fmax(worst, cal_output_loss_of(spec->outputs[i].kind, &sums[i]).worst);
    }
    CAL_PUSH(score->noises, score->items, worst);
}

cal_status cal_score_add(cal_score *score, int threads, size_t count, cal_score_item compare,
                         void *user, cal_error *err)
{
    size_t outputs = score->spec->output_count, end = score->items + count;
    if (!score->sums)
        score->sums = cal_alloc(outputs, sizeof *score->sums);
    while (score->items < end) {
        size_t size = CAL_MIN((size_t)threads * ITEMS_PER_THREAD, end - score->items);
        cal_error_sums *sums = cal_try_alloc(size * outputs, sizeof *sums, err);
        if (!sums)
            return CAL_NO_MEMORY;
        cal_status status = cal_parallel_for(threads, size, compare_item,
                                             &(window){score, compare, user, sums}, err);
        for (size_t place = 0; place < size && status == CAL_OK; place++)
            add_item(score, sums + place * outputs);
        cal_error_sums_free(sums, size * outputs);
        CAL_TRY(status);
    }
    return CAL_OK;
}

void cal_score_clear(cal_score *score)
{
    if (score->sums)
        cal_error_sums_free(score->sums, score->spec->output_count);
    free(score->noises);
    *score = (cal_score){0};
}

static void set_number(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, cal_json_float((float)value));
}

static double perplexity_of(const cal_ratio *loss)
{
    return exp(cal_ratio_value(loss, 0));
}

static json_t *describe_parts(const cal_output_part *parts)
{
    json_t *described = json_object();
    for (int kind = 0; kind < CAL_PART_KINDS; kind++) {
        double noise = cal_noise_ratio(parts[kind].noise, parts[kind].signal);
        if (parts[kind].channels)
            json_object_set_new(described, cal_part_names[kind],
                                json_pack("{sI so}", "channels", (json_int_t)parts[kind].channels,
                                          "sqnr_db", cal_json_float(cal_noise_db(noise))));
    }
    return described;
}

static json_t *describe_output(const cal_judged_output *output, const cal_error_sums *sums,
                               const cal_output_loss *loss)
{
    const cal_ratio *figures = sums->figures;
    const cal_next_token_sums *next = &sums->next_tokens;
    json_t *described = json_object();
    if (output->kind == CAL_OUTPUT_INTEGERS) {
        set_number(described, "agreement", 1 - loss->plain);
    } else {
        set_number(described, "sqnr_db", cal_noise_db(loss->plain));
        set_number(described, "rare_sqnr_db", cal_noise_db(loss->rare));
        set_number(described, "cosine", cal_ratio_value(&figures[CAL_COSINE], 1));
        set_number(described, "max_abs_error", sums->largest_error);
    }
    if (output->has_classes)
        set_number(described, "top1_agreement", cal_ratio_value(&figures[CAL_SAME_CLASS], 1));
    if (output->has_tokens)
        set_number(described, "pooled_cosine", cal_ratio_value(&figures[CAL_POOLED_COSINE], 1));
    if (output->kind == CAL_OUTPUT_LOGITS)
        set_number(described, "kl", cal_ratio_value(&next->divergence, 0));
    if (next->loss.b > 0) {
        set_number(described, "perplexity", perplexity_of(&next->loss));
        set_number(described, "reference_perplexity", perplexity_of(&next->reference_loss));
    }
    if (output->kind == CAL_OUTPUT_SOUND)
        json_object_set_new(described, "spectral", json_true());
    if (loss->has_parts)
        json_object_set_new(described, "parts", describe_parts(loss->parts));
    return described;
}

static metric_value agreement(const cal_ratio *figure)
{
    double score = cal_ratio_value(figure, 1), error = cal_ratio_error(figure);
    return (metric_value){score, 1, 1 - score, error, error};
}

static metric_value measure_top1(const cal_metric_spec *spec, const cal_error_sums *sums)
{
    const cal_ratio *figures = sums->figures;
    if (!spec->labelled)
        return agreement(&figures[CAL_SAME_CLASS]);
    return (metric_value){cal_ratio_value(&figures[CAL_CORRECT], 1),
                          cal_ratio_value(&figures[CAL_REFERENCE_CORRECT], 1),
                          cal_ratio_value(&figures[CAL_CORRECT_LOST], 0),
                          cal_ratio_error(&figures[CAL_CORRECT]),
                          cal_ratio_error(&figures[CAL_CORRECT_LOST])};
}

/* Sums are not kept for each sample of each part, so a part's sampling error is not known. */
static metric_value measure_sqnr(cal_output_kind kind, const cal_error_sums *sums)
{
    cal_output_loss loss = cal_output_loss_of(kind, sums);
    double error = loss.has_parts ? NAN : cal_ratio_error(&sums->figures[CAL_NOISE]);
    return (metric_value){cal_noise_db(loss.plain), NAN, loss.plain,
                          error * 10 / M_LN10 / loss.plain, error};
}

static metric_value measure(const cal_metric_spec *spec, cal_output_kind kind,
                            const cal_error_sums *sums)
{
    const cal_ratio *figures = sums->figures;
    const cal_next_token_sums *next = &sums->next_tokens;
    switch (spec->metric) {
    case CAL_METRIC_TOP1:
        return measure_top1(spec, sums);
    case CAL_METRIC_SQNR:
    case CAL_METRIC_SPECTRAL:
        return measure_sqnr(kind, sums);
    case CAL_METRIC_POOLED_COSINE:
        return agreement(
            &figures[figures[CAL_POOLED_COSINE].samples ? CAL_POOLED_COSINE : CAL_COSINE]);
    case CAL_METRIC_THRESHOLD_AGREEMENT:
        return agreement(&figures[CAL_SAME_SIDE]);
    case CAL_METRIC_ROW_AGREEMENT:
        return agreement(&figures[CAL_SAME_ROWS]);
    case CAL_METRIC_TRANSCRIPT_AGREEMENT:
        return agreement(&figures[CAL_SAME_LETTERS]);
    case CAL_METRIC_RANK_AGREEMENT: {
        cal_ratio pairs = cal_ranks_agreement(&sums->ranks);
        return agreement(&pairs);
    }
    case CAL_METRIC_KL: {
        double kl = cal_ratio_value(&next->divergence, 0);
        double error = cal_ratio_error(&next->divergence);
        return (metric_value){kl, 0, kl, error, error};
    }
    case CAL_METRIC_PERPLEXITY: {
        double own = perplexity_of(&next->loss), reference = perplexity_of(&next->reference_loss);
        return (metric_value){own, reference, own - reference, own * cal_ratio_error(&next->loss),
                              own * cal_ratio_error(&next->added_loss)};
    }
    default:
        return agreement(&figures[CAL_COSINE]);
    }
}

static bool gives_same_answer(const cal_judged_output *output, const cal_error_sums *sums)
{
    const cal_ratio *answers = &sums->figures[CAL_ANSWER], *power = &sums->figures[CAL_NOISE];
    double error = cal_ratio_error(answers), variance = error * error * answers->samples;
    return power->samples >= LEAST_ALIKE_SAMPLES &&
           variance <= (output->has_classes ? 0 : SAME_ANSWER_SHARE * power->b / power->samples);
}

/* A guess scores no more than this, but for one time in forty. */
static double chance_score(const cal_ratio *guessed)
{
    double share = cal_ratio_value(guessed, 0);
    return share > 0 ? fmin(share + 2 * sqrt(share * (1 - share) / guessed->b), 1) : 0;
}

static void apply_metric(const cal_score *score, size_t scored, cal_verdict *verdict)
{
    const cal_metric_spec *spec = score->spec;
    const cal_ratio *figures = score->sums[scored].figures;
    metric_value value = measure(spec, spec->outputs[scored].kind, &score->sums[scored]);
    verdict->score = value.score;
    verdict->drop = value.drop;
    verdict->same_answer = gives_same_answer(&spec->outputs[scored], &score->sums[scored]);
    verdict->labelled_score = cal_ratio_value(&figures[CAL_REFERENCE_CORRECT], 0);
    verdict->chance_score = chance_score(&figures[CAL_GUESSED]);
    json_t *details = verdict->details =
        json_pack("{ss so sb}", "metric", cal_metric_names[spec->metric], "output",
                  cal_json_text(spec->outputs[scored].name), "labelled", spec->labelled);
    set_number(details, "score", value.score);
    set_number(details, "standard_error", value.error);
    set_number(details, "reference_score", value.reference);
    set_number(details, "drop", value.drop);
    set_number(details, "drop_standard_error", value.drop_error);
    if (spec->metric == CAL_METRIC_THRESHOLD_AGREEMENT) {
        set_number(details, "threshold", spec->threshold);
        json_object_set_new(details, "hits",
                            json_integer((json_int_t)figures[CAL_CANDIDATE_HITS].a));
        json_object_set_new(details, "reference_hits",
                            json_integer((json_int_t)figures[CAL_REFERENCE_HITS].a));
    }
}

/* NaN when there is no noise, or only one sample. */
static double error_db(const cal_ratio *noise)
{
    return 10 / M_LN10 * cal_ratio_error(noise) / cal_ratio_value(noise, 0);
}

cal_verdict cal_score_verdict(cal_score *score, size_t samples)
{
    const cal_metric_spec *spec = score->spec;
    double median = cal_median(score->noises, score->items);
    double plain = -1, rare = 0, worst = cal_median_loss(median);
    cal_verdict verdict = {.noise = worst};
    json_t *outputs = json_object();
    size_t scored = spec->output;
    for (size_t i = 0; i < spec->output_count; i++) {
        const cal_judged_output *output = &spec->outputs[i];
        const cal_error_sums *sums = &score->sums[i];
        cal_output_loss loss = cal_output_loss_of(output->kind, sums);
        json_object_set_new(outputs, output->name, describe_output(output, sums, &loss));
        if (!counts(spec, i))
            continue;
        if (loss.plain > plain && spec->any_output)
            scored = i;
        plain = fmax(plain, loss.plain);
        rare = fmax(rare, loss.rare);
        worst = fmax(worst, fmax(loss.worst, loss.hidden));
        if (output->kind != CAL_OUTPUT_LOGITS)
            verdict.sampling_error_db =
                fmax(verdict.sampling_error_db, fmax(error_db(&sums->figures[CAL_NOISE]),
                                                     error_db(&sums->figures[CAL_RARE_SCORES])));
        verdict.noise += loss.total + loss.hidden;
        verdict.values += output->kind == CAL_OUTPUT_LOGITS ? (size_t)sums->next_tokens.divergence.b
                                                            : sums->values;
    }
    verdict.quality_db = cal_noise_db(worst);
    verdict.sqnr_db = cal_noise_db(plain);
    verdict.rare_sqnr_db = cal_noise_db(rare);
    verdict.median_sqnr_db = cal_noise_db(median);
    apply_metric(score, scored, &verdict);
    json_object_set_new(verdict.details, "samples", json_integer((json_int_t)samples));
    set_number(verdict.details, "quality_db", verdict.quality_db);
    set_number(verdict.details, "sqnr_db", verdict.sqnr_db);
    set_number(verdict.details, "rare_sqnr_db", verdict.rare_sqnr_db);
    set_number(verdict.details, "median_sqnr_db", verdict.median_sqnr_db);
    json_object_set_new(verdict.details, "outputs", outputs);
    return verdict;
}
