#include "server/jobs/housekeeping.h"

#include "engine/base/json.h"
#include "server/log.h"
#include "storage/files.h"
#include "storage/kept_files.h"
#include "storage/queue.h"
#include "storage/records.h"
#include "storage/replies.h"

#include <malloc.h>

enum { KEEP_REPLIES_SECONDS = 24 * 3600, LONGEST_INTERVAL_SECONDS = 60 };

/* Sets `expired` to the ids of what it deleted. */
static cal_status tidy(cal_store *store, const cal_config *config, bool thorough, json_t *expired,
                       cal_error *err)
{
    /* Holders come before what they hold. */
    const struct {
        const char *type;
        double seconds;
    } lives[] = {{"job", config->keep_jobs_seconds},
                 {"calibration", config->keep_unused_seconds},
                 {"model", config->keep_unused_seconds},
                 {"dataset", config->keep_unused_seconds}};
    json_array_clear(expired);
    cal_store_begin(store, CAL_DURABLE);
    CAL_EACH (life, lives, CAL_COUNT(lives))
        if (life->seconds > 0)
            json_array_extend(expired,
                              cal_records_expire(store, life->type, (int64_t)life->seconds));
    cal_replies_expire(store, KEEP_REPLIES_SECONDS);
    if (thorough) {
        cal_queue_clear_checkpoints(store);
        cal_files_suspect_unowned(store);
    }
    return cal_store_end(store, CAL_OK, err);
}

void cal_housekeeping_run(cal_store *store, const cal_config *config, bool thorough)
{
    json_auto_t *expired = json_array();
    cal_error err;
    cal_status status = tidy(store, config, thorough, expired, &err);
    if (status == CAL_NO_SPACE) {
        cal_store_set_reserve(store, false);
        status = tidy(store, config, thorough, expired, &err);
    }
    if (status != CAL_OK)
        cal_log(CAL_WARNING, "housekeeping_failed", "{s:o}", "detail", cal_json_text(err.detail));
    else if (json_array_size(expired))
        cal_log(CAL_INFO, "expired", "{s:O}", "ids", expired);
    if (thorough || json_array_size(expired))
        cal_kept_files_forget(store, NULL);
    cal_kept_files_trim(cal_store_folder(store), config->max_kept_bytes);
    cal_store_set_reserve(store, true);
    malloc_trim(0);
}

uint64_t cal_housekeeping_interval_ms(const cal_config *config)
{
    double seconds = LONGEST_INTERVAL_SECONDS;
    const double lives[] = {config->keep_jobs_seconds, config->keep_unused_seconds};
    CAL_EACH (life, lives, CAL_COUNT(lives))
        if (*life > 0)
            seconds = CAL_MIN(seconds, *life / 2);
    return (uint64_t)(seconds * 1000);
}
