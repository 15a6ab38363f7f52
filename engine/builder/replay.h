/* The stored samples that a task replays: which, how many, and what is measured on them. */
#pragma once

#include "engine/builder/inputs.h"
#include "engine/refine/study.h"

/* Zero but for the inputs to start with. The rest is filled in when it is first needed. */
typedef struct {
    const cal_inputs *inputs;
    cal_samples samples;
    cal_samples judged, training; /* views of it; they overlap only when samples are very few */
    cal_study *study;
} cal_replay;

void cal_replay_clear(cal_replay *replay);

/* Fills the samples and their views. `purpose` completes "<purpose> needs samples". */
cal_status cal_replay_load(cal_replay *replay, const char *purpose, cal_error *err);
/* Fills the study too. */
cal_status cal_replay_study(cal_replay *replay, const char *purpose, cal_error *err);

/* Loads the data set of the recipe's accuracy budget. */
cal_status cal_replay_load_accuracy(const cal_inputs *inputs, json_t *warnings, cal_samples *out,
                                    cal_error *err);
