/* When a task fails for what happened to its worker, and what the error then advises. `kind` is the
 * task's. */
#pragma once

#include "server/config.h"

/* How often a task's worker has died. Zero is never. */
typedef struct {
    int crashes, kills;
} cal_faults;

char *cal_death_cause(int64_t status, int signal); /* the caller frees it */

/* Counts a death that the daemon did not cause. Sets *err unless the task should be tried again. */
void cal_faults_add_death(cal_faults *faults, const cal_config *config, const char *kind,
                          int64_t status, int signal, cal_error *err);

/* Fails with time_limit or memory_limit. */
cal_status cal_faults_check_limits(const cal_config *config, const char *kind, bool is_job,
                                   double seconds, int64_t memory_bytes, cal_error *err);
