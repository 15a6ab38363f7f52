/* The float model's outputs on the judged samples, which the calibration keeps for later jobs. */
#pragma once

#include "engine/builder/replay.h"
#include "engine/check/judge.h"

/* Creates the judge of the replay's judged samples, which must be loaded. */
cal_status cal_reference_judge(cal_replay *replay, cal_judge **out, cal_error *err);
