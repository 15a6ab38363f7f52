#include "api/summary.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_OUTPUTS = 4, MOST_TIME_SHARES = 4, MOST_LAYERS = 5, LINE_BYTES = 1024 };

/* A smaller ratio is within what the same model varies by from one timing to the next. */
static const double LEAST_GAIN = 1.05;

typedef struct {
    char *chars;
    size_t length;
} text;

/* Control characters are blanked, since a line may quote names from a model. */
__attribute__((format(printf, 3, 4))) static void add_line(text *out, const char *label,
                                                           const char *format, ...)
{
    char line[LINE_BYTES];
    int indent = snprintf(line, sizeof line, "  %-8s ", label);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + indent, sizeof line - (size_t)indent, format, arguments);
    va_end(arguments);
    for (const char *at = line; *at; at++)
        CAL_PUSH(out->chars, out->length, iscntrl((unsigned char)*at) ? ' ' : *at);
    CAL_PUSH(out->chars, out->length, '\n');
}

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static bool has_number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

/* In the unit that suits the float model's size. */
static char *size_text(double size, double float_size)
{
    return float_size < 1e6 ? cal_format("%.1f kB", size / 1e3) : cal_format("%.1f MB", size / 1e6);
}

static void add_size(text *out, double float_size, double size)
{
    CAL_AUTO char *before = size_text(float_size, float_size), *after = size_text(size, float_size);
    add_line(out, "size", "%s -> %s (%.0f%%)", before, after, 100 * size / float_size);
}

/* What the check found, in the terms of the model's task; NULL if it has only an SQNR. */
static char *figure_of(const json_t *check)
{
    const char *metric = cal_json_string_at(check, "metric");
    const json_t *output =
        json_object_get(json_object_get(check, "outputs"), cal_json_string_at(check, "output"));
    double score = number_at(check, "score");
    if (cal_equal(metric, "top1") && json_is_true(json_object_get(check, "labelled")))
        return cal_format("accuracy %.1f%% -> %.1f%% on the labels (a drop of %.1f +- %.1f points)",
                          100 * number_at(check, "reference_score"), 100 * score,
                          100 * number_at(check, "drop"),
                          100 * number_at(check, "drop_standard_error"));
    if (cal_equal(metric, "top1"))
        return cal_format("the top class agrees with float in %.1f%% of predictions", 100 * score);
    if (cal_equal(metric, "threshold_agreement"))
        return cal_format("scores over %g agree with float in %.1f%% (%.0f found, %.0f by float)",
                          number_at(check, "threshold"), 100 * score, number_at(check, "hits"),
                          number_at(check, "reference_hits"));
    if (cal_equal(metric, "cosine") || cal_equal(metric, "pooled_cosine"))
        return cal_format("embeddings have a cosine of %.4f with float's", score);
    if (cal_equal(metric, "row_agreement"))
        return cal_format("%.1f%% of the listed rows agree with float's", 100 * score);
    if (cal_equal(metric, "rank_agreement"))
        return cal_format("%.1f%% of pairs of samples are in float's order", 100 * score);
    if (cal_equal(metric, "transcript_agreement"))
        return cal_format("%.1f%% of the transcripts' letters agree with float's", 100 * score);
    if (cal_equal(metric, "spectral"))
        return cal_format("the sound's spectrum is within %.1f dB of float's", score);
    if (cal_equal(metric, "perplexity"))
        return cal_format("perplexity %.4g -> %.4g", number_at(check, "reference_score"), score);
    if (cal_equal(metric, "kl") && json_object_get(output, "perplexity"))
        return cal_format("KL divergence %.3g, perplexity %.4g -> %.4g", score,
                          number_at(output, "reference_perplexity"),
                          number_at(output, "perplexity"));
    if (cal_equal(metric, "kl"))
        return cal_format("KL divergence %.3g", score);
    return NULL;
}

static void add_output(text *out, const char *name, const json_t *figures)
{
    char agreement[48] = "";
    if (has_number(figures, "top1_agreement"))
        snprintf(agreement, sizeof agreement, ", top-1 agreement %.1f%%",
                 100 * number_at(figures, "top1_agreement"));
    if (has_number(figures, "sqnr_db"))
        add_line(out, "output", "%s: SQNR %.1f dB, cosine %.4f%s", name,
                 number_at(figures, "sqnr_db"), number_at(figures, "cosine"), agreement);
    const char *kind;
    json_t *part;
    json_object_foreach (json_object_get(figures, "parts"), kind, part)
        add_line(out, "", "%.0f channels of %s%s: SQNR %.1f dB", number_at(part, "channels"), kind,
                 cal_equal(kind, "scores") ? "" : " values", number_at(part, "sqnr_db"));
}

/* A gain counts only if three quarters of the timed rounds showed one. */
static void add_speed(text *out, const char *label, const json_t *latency)
{
    if (!json_is_object(latency))
        return;
    double speedup = number_at(latency, "speedup");
    bool gains = speedup >= LEAST_GAIN && speedup - number_at(latency, "spread") / 2 > 1;
    CAL_AUTO char *verdict = gains ? cal_format("%.2f times as fast", speedup)
                             : speedup * LEAST_GAIN < 1
                                 ? cal_format("no faster, but %.2f times as slow", 1 / speedup)
                                 : cal_strdup("no faster");
    add_line(out, label, "%s (%.3g ms -> %.3g ms on one thread)", verdict,
             number_at(latency, "float_ms"), number_at(latency, "quantized_ms"));
}

static void add_check(text *out, const json_t *check)
{
    if (!json_is_object(check))
        return;
    CAL_AUTO char *figure = figure_of(check);
    if (figure)
        add_line(out, "check", "%s", figure);
    json_t *outputs = json_object_get(check, "outputs");
    size_t shown = 0;
    const char *name;
    json_t *figures;
    json_object_foreach (outputs, name, figures)
        if (shown++ < MOST_OUTPUTS)
            add_output(out, name, figures);
    if (shown > MOST_OUTPUTS)
        add_line(out, "", "and %zu more; SQNR %.1f dB in all", shown - MOST_OUTPUTS,
                 number_at(check, "sqnr_db"));

    const json_t *latency = json_object_get(check, "latency");
    const json_t *decode = json_object_get(latency, "decode");
    add_speed(out, decode ? "prefill" : "speed", latency);
    add_speed(out, "decode", decode);
}

static void add_time_shares(text *out, const json_t *shares)
{
    CAL_OWNED(cal_arena) arena = cal_arena_create();
    const char *parts[MOST_TIME_SHARES + 1] = {NULL};
    for (size_t i = 0; i < CAL_MIN(json_array_size(shares), (size_t)MOST_TIME_SHARES); i++) {
        const json_t *part = json_array_get(shares, i);
        if (number_at(part, "share") >= 0.01)
            parts[i] = cal_arena_format(arena, "%.0f%% %s", 100 * number_at(part, "share"),
                                        cal_json_string_at(part, "what"));
    }
    CAL_AUTO char *joined = cal_join_names(parts);
    if (*parts)
        add_line(out, "time", "what remains is about %s", joined);
}

static void add_budget(text *out, const json_t *accuracy)
{
    if (!json_is_object(accuracy))
        return;
    char of_float[48] = "";
    if (has_number(accuracy, "reference_score"))
        snprintf(of_float, sizeof of_float, "%.4g for float, ",
                 number_at(accuracy, "reference_score"));
    add_line(
        out, "budget", "%s on %.0f samples: %s%.4g quantized; it drops by %.3g, and %g is allowed",
        cal_json_string_at(accuracy, "metric"), number_at(accuracy, "samples"), of_float,
        number_at(accuracy, "score"), number_at(accuracy, "drop"), number_at(accuracy, "max_drop"));
}

static void add_frontier(text *out, const json_t *points)
{
    if (json_array_size(points))
        add_line(out, "frontier", "%12s %8s %8s", "bytes", "speedup", "SQNR dB");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        char speedup[32] = "-";
        if (has_number(point, "speedup"))
            snprintf(speedup, sizeof speedup, "%.2f", number_at(point, "speedup"));
        add_line(out, "", "%12.0f %8s %8.1f  %s", number_at(point, "size_bytes"), speedup,
                 number_at(point, "sqnr_db"),
                 json_is_true(json_object_get(point, "estimated")) ? "estimated" : "measured");
    }
}

static void add_quantized(text *out, const json_t *result)
{
    const json_t *layers = json_object_get(result, "layers");
    add_size(out, number_at(result, "float_size_bytes"), number_at(result, "size_bytes"));
    const json_t *half = json_object_get(result, "float16");
    if (!half || number_at(layers, "quantized") > 0)
        add_line(
            out, "layers",
            "%.0f of %.0f quantized, with %.0f%% of the weights; %.0f%% of multiply-adds run in "
            "integers",
            number_at(layers, "quantized"), number_at(layers, "total"),
            100 * number_at(result, "weight_share"),
            100 * number_at(result, "integer_kernel_share"));
    if (half)
        add_line(out, "float16",
                 "%.0f of %.0f products, %.0f of them rescaled; %.0f operators need float32 for "
                 "their values",
                 number_at(half, "float16_products"), number_at(half, "products"),
                 number_at(half, "rescaled"), number_at(half, "float32"));
    add_check(out, json_object_get(result, "check"));
    add_time_shares(out, json_object_get(result, "time_shares"));
    add_budget(out, json_object_get(result, "accuracy"));
    add_frontier(out, json_object_get(result, "frontier"));
}

static void add_evaluation(text *out, const json_t *result)
{
    const json_t *layers = json_object_get(result, "sensitivity");
    add_line(out, "samples", "%.0f", number_at(result, "samples"));
    add_size(out, number_at(result, "reference_size_bytes"), number_at(result, "size_bytes"));
    add_check(out, result);
    for (size_t i = 0; i < CAL_MIN(json_array_size(layers), (size_t)MOST_LAYERS); i++) {
        const json_t *layer = json_array_get(layers, i);
        add_line(out, i ? "" : "noisiest", "%s: SQNR %.1f dB when only it is quantized",
                 cal_json_string_at(layer, "node"), number_at(layer, "sqnr_db"));
    }
}

char *cal_summary_text(const json_t *result)
{
    text out = {0};
    if (json_object_get(result, "reference_size_bytes"))
        add_evaluation(&out, result);
    else
        add_quantized(&out, result);
    CAL_PUSH(out.chars, out.length, '\0');
    return out.chars;
}

char *cal_summary_row(const json_t *result)
{
    const json_t *check = json_object_get(result, "check");
    double size = number_at(result, "size_bytes");
    double float_size = number_at(result, "float_size_bytes");
    CAL_AUTO char *bytes = size_text(size, float_size), *figure = figure_of(check);
    if (!has_number(check, "sqnr_db"))
        return cal_format("%9s %4.0f%%  %s", bytes, 100 * size / float_size,
                          json_object_get(result, "layers") ? "not checked" : "the original");
    return cal_format("%9s %4.0f%%  SQNR %5.1f dB%s%s", bytes, 100 * size / float_size,
                      number_at(check, "sqnr_db"), figure ? "; " : "", figure ? figure : "");
}
