#include "server/jobs/mender.h"

#include "api/records/repair.h"
#include "server/log.h"
#include "storage/damage.h"

static void task_done(void *user, const cal_outcome *outcome);

/* Starts the file's next task, or else is done with the file. Says whether to go on to another. */
static bool advance(cal_mender *self, const cal_outcome *outcome)
{
    cal_store *store = self->api->store;
    json_t *task = NULL;
    cal_error err;
    cal_store_begin(store, CAL_DURABLE);
    cal_status status = cal_store_end(
        store, cal_repair_advance(self->api, self->file.hex, outcome, &task, &err), &err);
    if (status == CAL_OK && task) {
        cal_order order = {json_incref(task), "mending", false, NULL, task_done, self};
        self->work = cal_work_start(self->pool, order);
        return false;
    }
    if (status != CAL_OK)
        cal_log(CAL_WARNING, "mending_failed", "{s:o}", "detail", cal_json_text(err.detail));
    /* On a full disk the note stays, for the next round. */
    return status != CAL_NO_SPACE && cal_damage_clear_note(store, self->file.hex);
}

static void task_done(void *user, const cal_outcome *outcome)
{
    cal_mender *self = user;
    self->work = NULL;
    if (advance(self, outcome))
        cal_mender_resume(self);
}

void cal_mender_resume(cal_mender *mender)
{
    while (!mender->work && cal_damage_next_note(mender->api->store, &mender->file) &&
           advance(mender, NULL))
        continue;
}

void cal_mender_stop(cal_mender *mender)
{
    if (mender->work)
        cal_work_cancel(CAL_TAKE(mender->work));
}
