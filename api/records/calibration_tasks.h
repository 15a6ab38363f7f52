/* What tasks are told of a calibration; see engine/tasks/README.md. The transaction owns what
 * these return.
 *
 * A task that changes the statistics starts from the calibration's total and carries the revision
 * that it saw. The total that it writes may be kept only while that revision is still current. */
#pragma once

#include "api/records/calibrations.h"

/* A "calibration" with its total and no fits. */
json_t *cal_calibration_for_task(cal_api *api, const json_t *calibration);

/* A "calibration" for a valid recipe: with its model, the statistics that `last_fits` selects, and
 * the fits whose data may be replayed. `all_fits` lists the others too, for a report. */
json_t *cal_calibration_for_recipe(cal_api *api, const json_t *calibration, const json_t *recipe,
                                   bool all_fits);

/* A task that adds to the statistics, with `revision`, `prepared`, `total` and `max_batches`. */
json_t *cal_calibration_adding_task(cal_api *api, const json_t *calibration, const char *kind);

/* A `sum` task over all fits but `except`, which may be NULL. */
json_t *cal_calibration_sum_task(cal_api *api, const json_t *calibration, const char *except);

bool cal_calibration_moved_on(const json_t *calibration, const cal_outcome *outcome);
