#include "server/config.h"

#include "engine/base/memory.h"
#include "engine/base/text.h"
#include "server/quota.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

typedef enum { TEXT, SWITCH, COUNT, BYTES, SECONDS } value_kind;

typedef struct {
    const char *name;
    const char *placeholder;
    size_t offset;
    const char *fallback;
    const char *help;
    value_kind kind;
    double least, most; /* a `most` of 0 means no bound */
} setting;

#define AT(field) offsetof(cal_config, field)

// clang-format off
static const setting settings[] = {
    {"listen", "HOST:PORT", AT(listen), "127.0.0.1:8417", "address; port 0 picks a free one",
     .kind = TEXT},
    {"data-dir", "DIR", AT(data_dir), "calibd-data", "where everything is stored", .kind = TEXT},
    {"workers", "N", AT(workers), NULL, "threads for each job (all cores)", COUNT, 1, 1000},
    {"jobs", "N", AT(jobs), "3", "long jobs that may run at once", COUNT, 1, 64},
    {"head-start", "TIME", AT(head_start_seconds), "2s", "how long a job runs before the next joins",
     .kind = SECONDS},
    {"log-level", "LEVEL", AT(log_level), "info", "debug, info, warning, error or off",
     .kind = TEXT},

    {"token-file", "FILE", AT(token_file), NULL, "lines of NAME:TOKEN (or set CALIBD_TOKENS)",
     .kind = TEXT},
    {"allow-anonymous", "", AT(allow_anonymous), NULL, "serve anyone who connects, without tokens",
     .kind = SWITCH},
    {"allow-hosts", "A,B", AT(allow_hosts), NULL, "more names to accept in Host and Origin",
     .kind = TEXT},
    {"tls-cert", "FILE", AT(tls_cert), NULL, "certificate chain, in PEM", .kind = TEXT},
    {"tls-key", "FILE", AT(tls_key), NULL, "its private key, in PEM", .kind = TEXT},
    {"no-sandbox", "", AT(no_sandbox), NULL, "do not confine the workers", .kind = SWITCH},

    {"max-upload", "SIZE", AT(max_upload_bytes), "64G", "of a request's body", BYTES, 1, 0},
    {"max-json", "SIZE", AT(max_json_bytes), "16M", "of a recipe or other JSON body", BYTES, 2, 0},
    {"max-expanded", "SIZE", AT(max_expanded_bytes), "256G", "of an archive, expanded", BYTES, 1, 0},
    {"max-image-pixels", "N", AT(max_image_pixels), "200000000", "of one image", COUNT, 1, 0},
    {"max-protobuf-depth", "N", AT(max_protobuf_depth), "100", "nesting in a model", COUNT, 1, 1000},
    {"max-json-depth", "N", AT(max_json_depth), "64", "nesting in JSON", COUNT, 1, 1000},
    {"max-queue", "N", AT(max_queue), "1000", "unfinished jobs", COUNT, 1, 0},
    {"max-connections", "N", AT(max_connections), "512", "open connections", COUNT, 1, 100000},
    {"idle-timeout", "TIME", AT(idle_seconds), "60s", "of a silent connection", SECONDS, 1, 86400},
    {"total-memory", "SIZE", AT(total_memory_bytes), NULL, "of all workers (80% of memory)",
     BYTES, 1, 0},
    {"worker-memory", "SIZE", AT(worker_memory_bytes), NULL, "of one worker (--total-memory)",
     BYTES, 1, 0},
    {"max-kept", "SIZE", AT(max_kept_bytes), "4G", "on disk, to speed up later jobs", BYTES, 0, 0},
    {"task-timeout", "TIME", AT(task_seconds), "30m", "of reading an upload, or compute_ranges",
     SECONDS, 0.001, 0},
    {"job-timeout", "TIME", AT(job_seconds), "24h", "of one step of a job", SECONDS, 0.001, 0},
    {"max-attempts", "N", AT(max_attempts), "8", "of a task whose worker is killed", COUNT, 1, 0},

    {"checkpoint-interval", "TIME", AT(checkpoint_seconds), "30s", "between a fit's checkpoints",
     SECONDS, 0.001, 0},
    {"keep-warm", "TIME", AT(warm_seconds), "5m", "an idle worker's life", .kind = SECONDS},
    {"drain-timeout", "TIME", AT(drain_seconds), "5s", "to finish work after SIGTERM",
     .kind = SECONDS},
    {"keep-jobs", "TIME", AT(keep_jobs_seconds), NULL, "finished jobs (for ever)", SECONDS, 1, 0},
    {"keep-unused", "TIME", AT(keep_unused_seconds), NULL, "other unused resources (for ever)",
     SECONDS, 1, 0},
};
// clang-format on

/* What a number's suffix multiplies it by; 0 for one that makes no sense. */
static double unit_of(value_kind kind, const char *suffix)
{
    static const char sizes[] = "KMGT", times[] = "smhd";
    static const double seconds[] = {1, 60, 3600, 86400};
    if (!*suffix)
        return 1;
    const char *size = strchr(sizes, toupper((unsigned char)*suffix));
    if (kind == BYTES && size && cal_is_one_of(suffix + 1, CAL_NAMES("", "B", "i", "iB")))
        return ldexp(1, 10 * (int)(size - sizes + 1));
    const char *time = strchr(times, *suffix);
    return kind == SECONDS && time && !suffix[1] ? seconds[time - times] : 0;
}

static cal_status set_number(const setting *row, const char *source, const char *text, void *field,
                             cal_error *err)
{
    static const char *const expected[] = {[COUNT] = "a whole number",
                                           [BYTES] = "a size such as 4096, 500M or 2G",
                                           [SECONDS] = "a time such as 30s, 5m, 2h or 7d"};
    char *suffix;
    double number = strtod(text, &suffix);
    double unit = unit_of(row->kind, suffix);
    double most = row->most ? row->most : 0x1p52;
    number *= unit;
    if (suffix == text || !unit || isnan(number) || (row->kind == COUNT && number != floor(number)))
        return cal_fail(err, CAL_INVALID, "usage", "%s must be %s, not '%s'", source,
                        expected[row->kind], text);
    if (number < row->least || number > most)
        return cal_fail(err, CAL_INVALID, "usage", "%s must be at %s %.16g, not '%s'", source,
                        number > most ? "most" : "least", number > most ? most : row->least, text);
    if (row->kind == SECONDS)
        *(double *)field = number;
    else
        *(int64_t *)field = (int64_t)number;
    return CAL_OK;
}

static cal_status set_value(cal_config *config, const setting *row, const char *source,
                            const char *text, cal_error *err)
{
    void *field = (char *)config + row->offset;
    if (row->kind == TEXT) {
        *(const char **)field = text;
        return *text ? CAL_OK : cal_fail(err, CAL_INVALID, "usage", "%s is empty", source);
    }
    if (row->kind != SWITCH)
        return set_number(row, source, text, field, err);
    bool on = cal_is_one_of(text, CAL_NAMES("1", "true", "yes"));
    if (!on && !cal_is_one_of(text, CAL_NAMES("0", "false", "no")))
        return cal_fail(err, CAL_INVALID, "usage", "%s must be true or false, not '%s'", source,
                        text);
    *(bool *)field = on;
    return CAL_OK;
}

static bool is_offered(const setting *row, const char *const *only)
{
    return !only || cal_is_one_of(row->name, only);
}

static cal_status read_environment(cal_config *config, const char *const *only, cal_error *err)
{
    CAL_EACH (row, settings, CAL_COUNT(settings)) {
        CAL_AUTO char *variable = cal_format("CALIBD_%s", row->name);
        for (char *c = variable; *c; c++)
            *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
        const char *given = is_offered(row, only) ? getenv(variable) : NULL;
        const char *text = given && *given ? given : row->fallback;
        if (text)
            CAL_TRY(set_value(config, row, variable, text, err));
    }
    return CAL_OK;
}

static cal_status find_setting(const char *name, const char *const *only, const setting **out,
                               cal_error *err)
{
    const char *names[CAL_COUNT(settings) + 1] = {0};
    size_t count = 0;
    CAL_EACH (row, settings, CAL_COUNT(settings)) {
        if (!is_offered(row, only))
            continue;
        *out = row;
        if (cal_equal(row->name, name))
            return CAL_OK;
        names[count++] = row->name;
    }
    const char *nearest = cal_nearest_name(name, names);
    return cal_fail(err, CAL_INVALID, "usage", "there is no flag --%s; %s--%s%s", name,
                    nearest ? "did you mean " : "see ", nearest ? nearest : "help",
                    nearest ? "?" : "");
}

/* Reads the flag at **cursor, and steps over its value if that is the next argument. */
static cal_status read_flag(cal_config *config, char ***cursor, const char *const *only,
                            cal_error *err)
{
    const char *argument = **cursor;
    size_t length = strcspn(argument, "=");
    CAL_AUTO char *flag = cal_format("%.*s", (int)length, argument);
    const setting *row;
    CAL_TRY(find_setting(flag + 2, only, &row, err));
    const char *text = argument[length]      ? argument + length + 1
                       : row->kind == SWITCH ? "true"
                                             : *++*cursor;
    if (!text)
        return cal_fail(err, CAL_INVALID, "usage", "%s needs a value", flag);
    return set_value(config, row, flag, text, err);
}

cal_status cal_config_read(int argc, char **argv, const char *const *only, cal_config *out,
                           const char **operand, cal_error *err)
{
    cal_quota quota = cal_quota_of_process();
    *out = (cal_config){.workers = quota.cores, .total_memory_bytes = quota.memory_bytes / 5 * 4};
    CAL_TRY(read_environment(out, only, err));
    for (char **cursor = argv + 1; cursor < argv + argc; cursor++) {
        if (cal_is_one_of(*cursor, CAL_NAMES("--help", "-h")))
            out->help = true;
        else if (strncmp(*cursor, "--", 2) == 0)
            CAL_TRY(read_flag(out, &cursor, only, err));
        else if (operand && !*operand)
            *operand = *cursor;
        else
            return cal_fail(err, CAL_INVALID, "usage", "'%s' is not expected; see --help", *cursor);
    }
    if (!out->worker_memory_bytes)
        out->worker_memory_bytes = out->total_memory_bytes;
    return CAL_OK;
}

void cal_config_print_help(FILE *stream, const char *const *only)
{
    CAL_EACH (row, settings, CAL_COUNT(settings)) {
        if (!is_offered(row, only))
            continue;
        CAL_AUTO char *flag = cal_format("--%s %s", row->name, row->placeholder);
        fprintf(stream, "  %-28s%s", flag, row->help);
        if (row->fallback)
            fprintf(stream, " (%s)", row->fallback);
        fputc('\n', stream);
    }
    fputs("\nEach flag has a variable too: --data-dir is CALIBD_DATA_DIR.\n", stream);
}
