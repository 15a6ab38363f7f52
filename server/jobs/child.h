/* The daemon's end of one worker process. For the service's loop. */
#pragma once

#include "server/config.h"

#include <uv.h>

typedef struct cal_child cal_child;

typedef struct {
    void (*on_frame)(void *user, json_t *frame); /* borrowed */
    /* The last call; the child frees itself afterwards. `reason` is what it was killed for, or
     * NULL if the daemon did not kill it. */
    void (*on_exit)(void *user, int64_t status, int signal, const cal_error *reason);
    void *user;
} cal_child_events;

cal_status cal_child_spawn(uv_loop_t *loop, const cal_config *config, const char *data_folder,
                           cal_child_events events, cal_child **out, cal_error *err);

/* A failure to send shows as the child's exit. */
void cal_child_send(cal_child *child, const json_t *frame);

/* No frames are delivered after this. */
void cal_child_kill(cal_child *child, const cal_error *reason);
bool cal_child_is_killed(const cal_child *child);

int cal_child_pid(const cal_child *child);
int64_t cal_child_memory_bytes(const cal_child *child); /* resident, less mapped files */

/* Whether it has a file of this folder mapped that was deleted, and so holds on to its space. */
bool cal_child_maps_deleted_file(const cal_child *child, const char *folder);
