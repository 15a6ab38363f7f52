/* The daemon's settings: flags over CALIBD_* variables over defaults. Constant once read. */
#pragma once

#include "engine/base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Strings point into the arguments or the environment; NULL where there is no default. */
typedef struct {
    const char *listen, *data_dir, *log_level;
    const char *token_file, *allow_hosts, *tls_cert, *tls_key;
    bool allow_anonymous, no_sandbox, help;
    int64_t workers, jobs, max_attempts;
    int64_t max_upload_bytes, max_json_bytes, max_expanded_bytes, max_image_pixels;
    int64_t max_protobuf_depth, max_json_depth, max_queue, max_connections;
    int64_t total_memory_bytes, worker_memory_bytes, max_kept_bytes;
    double idle_seconds, task_seconds, job_seconds, warm_seconds, checkpoint_seconds;
    double drain_seconds, head_start_seconds, keep_jobs_seconds, keep_unused_seconds;
} cal_config;

/* `only` limits the flags to those listed, unless it is NULL. Arguments that are not flags are
 * refused, except that one goes to `operand` if that is not NULL. */
cal_status cal_config_read(int argc, char **argv, const char *const *only, cal_config *out,
                           const char **operand, cal_error *err);

void cal_config_print_help(FILE *stream, const char *const *only);
