/* Mends the files that a backup or check has found damaged, one at a time, without waiting for a
 * task to need them. One that cannot be mended stays marked as damaged. For the service's loop. */
#pragma once

#include "server/jobs/pool.h"

/* Set the first two fields, and leave the others zero. */
typedef struct {
    cal_api *api;
    cal_pool *pool;
    cal_digest file;
    cal_work *work; /* NULL while there is nothing to mend */
} cal_mender;

void cal_mender_resume(cal_mender *mender); /* looks for new findings */
void cal_mender_stop(cal_mender *mender);
