/* Private to the pool: what pool.c, which has the workers, and work.c, which has the files, share.
 */
#pragma once

#include "engine/base/json.h"
#include "server/jobs/faults.h"
#include "server/jobs/pool.h"
#include "storage/damage.h"

#include <sys/queue.h>

struct cal_pool {
    uv_loop_t *loop;
    const cal_config *config;
    cal_api *api;
    uv_timer_t timer;
    LIST_HEAD(, worker) workers;
    TAILQ_HEAD(, cal_work) works; /* those that have had a worker and are not over, oldest first */
    json_t *sandbox_missing;      /* as the newest worker reported it */
};

struct cal_work {
    TAILQ_ENTRY(cal_work) link;
    cal_pool *pool;
    cal_order order;
    char *scratch;
    char *kept_prefix;     /* NULL unless the task may keep products */
    struct worker *worker; /* NULL while it waits for memory, and once the task is over */
    cal_faults faults;
    bool is_listed, needs_new_worker, cancelled, replayed;
    bool met_full_disk, kept_any;
    cal_verification verification;
    json_t *last_frame;
    cal_outcome outcome;
    uv_work_t hashing; /* of its inputs before the task, and of its outputs too afterwards */
};

static inline const char *folder_of(const cal_pool *pool)
{
    return cal_store_folder(pool->api->store);
}

static inline const char *kind_of(const cal_work *work)
{
    return cal_json_string_at(work->order.task, "kind");
}

/* pool.c */
void cal_pool_attempt(cal_work *work); /* gives the task to a worker */
void cal_pool_retire_workers(cal_pool *pool);

/* work.c */
void cal_work_offer_keeping(const cal_work *work);        /* tells the task about kept products */
bool cal_work_take_result(cal_work *work, json_t *frame); /* false if the task must run again */
void cal_work_conclude(cal_work *work); /* reports the outcome later, and frees the work */
