#include "server/jobs/faults.h"

#include "engine/base/memory.h"
#include "engine/base/text.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

/* A worker's first crash may be due to an earlier task. A second, in a new worker, is this task's
 * fault. */
enum { MAX_CRASHES = 2 };

/* How to make a task need less memory, as the start of a list of remedies. */
static const char *ways_to_save_memory(const char *kind)
{
    static const struct {
        const char *kind, *ways;
    } rows[] = {
        {"dataset", "split the data set into smaller files, or "},
        {"observe", "send fewer activations in each call, or "},
        {"fit", "use a smaller batch_size or fewer --workers, or "},
        {"evaluate", "use a smaller fit.batch_size or fewer --workers, or "},
        {"generate", "use a smaller max_tokens or fewer --workers, or "},
        {"quantize", "use fewer --workers, or "},
        {"ranges", "use fewer --workers, or "},
    };
    CAL_EACH (row, rows, CAL_COUNT(rows))
        if (cal_equal(row->kind, kind))
            return row->ways;
    return "";
}

char *cal_death_cause(int64_t status, int signal)
{
    const char *name = signal ? sigabbrev_np(signal) : NULL;
    return name ? cal_format("SIG%s (%s)", name, sigdescr_np(signal))
                : cal_format("exit status %" PRId64, signal ? 128 + signal : status);
}

void cal_faults_add_death(cal_faults *faults, const cal_config *config, const char *kind,
                          int64_t status, int signal, cal_error *err)
{
    if (!signal && status == CAL_EXIT_NO_MEMORY) {
        cal_error_set(err, CAL_NO_MEMORY, "out_of_memory",
                      "the worker ran out of memory; %sgive the daemon more memory",
                      ways_to_save_memory(kind));
    } else if (signal == SIGKILL) {
        if (++faults->kills >= config->max_attempts)
            cal_error_set(err, CAL_INVALID, "worker_killed",
                          "the worker was killed by SIGKILL %d times, perhaps by the system for "
                          "want of memory; %sgive the daemon more memory",
                          faults->kills, ways_to_save_memory(kind));
    } else if (++faults->crashes >= MAX_CRASHES) {
        CAL_AUTO char *cause = cal_death_cause(status, signal);
        bool runs_model =
            cal_is_one_of(kind, CAL_NAMES("model", "fit", "quantize", "evaluate", "generate"));
        cal_error_set(err, CAL_INVALID, "worker_crashed",
                      "%s: the worker died of %s, twice. Nothing stored was changed; %s",
                      runs_model ? "the model crashed the runtime" : "the input crashed the worker",
                      cause,
                      runs_model ? "check that the model runs on this data in ONNX Runtime itself"
                                 : "check that the file is intact");
    }
}

cal_status cal_faults_check_limits(const cal_config *config, const char *kind, bool is_job,
                                   double seconds, int64_t memory_bytes, cal_error *err)
{
    double allowed = is_job ? config->job_seconds : config->task_seconds;
    if (seconds > allowed)
        return cal_fail(err, CAL_TOO_LARGE, "time_limit",
                        "the work took longer than the limit of %g s; ask for less, or raise %s",
                        allowed, is_job ? "--job-timeout" : "--task-timeout");
    if (memory_bytes > config->worker_memory_bytes)
        return cal_fail(err, CAL_TOO_LARGE, "memory_limit",
                        "the worker needed more memory than the limit of %" PRId64
                        " MiB; %sraise --worker-memory",
                        config->worker_memory_bytes >> 20, ways_to_save_memory(kind));
    return CAL_OK;
}
