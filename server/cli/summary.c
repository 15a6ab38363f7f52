#include "server/cli/summary.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "server/cli/terminal.h"

enum { MOST_OUTPUTS = 4 };

static double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void print_size(const json_t *result)
{
    double size = number_at(result, "size_bytes");
    double float_size = number_at(result, "float_size_bytes");
    double unit = float_size < 1e6 ? 1e3 : 1e6;
    const char *unit_name = float_size < 1e6 ? "kB" : "MB";
    cal_print_line(stdout, "  size     %.1f %s -> %.1f %s (%.0f%%)", float_size / unit, unit_name,
                   size / unit, unit_name, 100 * size / float_size);
}

/* An SQNR is printed with its output, so only another metric has a line of its own. */
static void print_metric(const json_t *check)
{
    const char *metric = cal_json_string_at(check, "metric");
    const json_t *output =
        json_object_get(json_object_get(check, "outputs"), cal_json_string_at(check, "output"));
    double score = number_at(check, "score");
    if (cal_equal(metric, "top1"))
        cal_print_line(stdout,
                       "  check    the top class agrees with float in %.1f%% of predictions",
                       100 * score);
    else if (cal_equal(metric, "threshold_agreement"))
        cal_print_line(
            stdout,
            "  check    scores over %g agree with float in %.1f%% (%.0f found, %.0f by float)",
            number_at(check, "threshold"), 100 * score, number_at(check, "hits"),
            number_at(check, "reference_hits"));
    else if (cal_equal(metric, "cosine") || cal_equal(metric, "pooled_cosine"))
        cal_print_line(stdout, "  check    embeddings have a cosine of %.4f with float's", score);
    else if (cal_equal(metric, "spectral"))
        cal_print_line(stdout, "  check    the sound's spectrum is within %.1f dB of float's",
                       score);
    else if (cal_equal(metric, "kl") && json_object_get(output, "perplexity"))
        cal_print_line(stdout, "  check    KL divergence %.3g, perplexity %.4g -> %.4g", score,
                       number_at(output, "reference_perplexity"), number_at(output, "perplexity"));
    else if (cal_equal(metric, "kl"))
        cal_print_line(stdout, "  check    KL divergence %.3g", score);
}

static void print_output(const char *name, const json_t *figures)
{
    char agreement[48] = "";
    if (json_is_number(json_object_get(figures, "top1_agreement")))
        snprintf(agreement, sizeof agreement, ", top-1 agreement %.1f%%",
                 100 * number_at(figures, "top1_agreement"));
    if (json_is_number(json_object_get(figures, "sqnr_db")))
        cal_print_line(stdout, "  output   %s: SQNR %.1f dB, cosine %.4f%s", name,
                       number_at(figures, "sqnr_db"), number_at(figures, "cosine"), agreement);
    const char *kind;
    json_t *part;
    json_object_foreach (json_object_get(figures, "parts"), kind, part)
        cal_print_line(stdout, "           %.0f channels of %s%s: SQNR %.1f dB",
                       number_at(part, "channels"), kind,
                       cal_equal(kind, "scores") ? "" : " values", number_at(part, "sqnr_db"));
}

static void print_latency(const char *label, const json_t *latency)
{
    if (json_is_object(latency))
        cal_print_line(
            stdout,
            "  %-8s %.3g ms -> %.3g ms (%.2f times as fast, spread %.2f; CPU time on %.0f thread)",
            label, number_at(latency, "float_ms"), number_at(latency, "quantized_ms"),
            number_at(latency, "speedup"), number_at(latency, "spread"),
            number_at(latency, "threads"));
}

static void print_check(const json_t *check)
{
    if (!json_is_object(check))
        return;
    print_metric(check);
    json_t *outputs = json_object_get(check, "outputs");
    size_t shown = 0;
    const char *name;
    json_t *figures;
    json_object_foreach (outputs, name, figures)
        if (shown++ < MOST_OUTPUTS)
            print_output(name, figures);
    if (shown > MOST_OUTPUTS)
        cal_print_line(stdout, "           and %zu more; SQNR %.1f dB in all", shown - MOST_OUTPUTS,
                       number_at(check, "sqnr_db"));

    const json_t *latency = json_object_get(check, "latency");
    const json_t *decode = json_object_get(latency, "decode");
    print_latency(decode ? "prefill" : "latency", latency);
    print_latency("decode", decode);
}

static void print_budget(const json_t *accuracy)
{
    if (!json_is_object(accuracy))
        return;
    char of_float[48] = "";
    if (json_is_number(json_object_get(accuracy, "reference_score")))
        snprintf(of_float, sizeof of_float, "%.4g for float, ",
                 number_at(accuracy, "reference_score"));
    cal_print_line(
        stdout,
        "  budget   %s on %.0f samples: %s%.4g quantized; it drops by %.3g, and %g is allowed",
        cal_json_string_at(accuracy, "metric"), number_at(accuracy, "samples"), of_float,
        number_at(accuracy, "score"), number_at(accuracy, "drop"), number_at(accuracy, "max_drop"));
}

static void print_frontier(const json_t *points)
{
    if (json_array_size(points))
        cal_print_line(stdout, "  frontier %12s %8s %8s", "bytes", "speedup", "SQNR dB");
    for (size_t i = 0; i < json_array_size(points); i++) {
        const json_t *point = json_array_get(points, i);
        cal_print_line(stdout, "           %12.0f %8.2f %8.1f  %s", number_at(point, "size_bytes"),
                       number_at(point, "speedup"), number_at(point, "sqnr_db"),
                       json_is_true(json_object_get(point, "estimated")) ? "estimated"
                                                                         : "measured");
    }
}

void cal_print_summary(const char *output, const json_t *result)
{
    const json_t *layers = json_object_get(result, "layers");
    cal_print_line(stdout, "Wrote %s", output);
    print_size(result);
    cal_print_line(stdout,
                   "  layers   %.0f of %.0f quantized, with %.0f%% of the weights; %.0f%% of "
                   "multiply-adds run in integers",
                   number_at(layers, "quantized"), number_at(layers, "total"),
                   100 * number_at(result, "weight_share"),
                   100 * number_at(result, "integer_kernel_share"));
    print_check(json_object_get(result, "check"));
    print_budget(json_object_get(result, "accuracy"));
    print_frontier(json_object_get(result, "frontier"));
    cal_print_warnings(json_object_get(result, "warnings"));
}
