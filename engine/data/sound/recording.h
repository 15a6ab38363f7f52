/* Recordings as one channel of floats, through libsndfile, libmpg123 and libsoxr. */
#pragma once

#include "engine/base/limits.h"
#include "engine/data/formats/extent.h"

enum { CAL_LEAST_RATE = 1000, CAL_MOST_RATE = 768000 };

typedef struct {
    int64_t rate, frames;
} cal_recording;

bool cal_mp3_sniff(const cal_file_head *head);

/* Reads the header, and checks the limits. */
cal_status cal_recording_describe(cal_extent file, const char *label, const cal_limits *limits,
                                  cal_recording *out, cal_error *err);

/* How many values it has at `rate`: at least one. */
size_t cal_recording_length(const cal_recording *recording, int64_t rate);

/* Gives exactly that many values, in blocks: the mean of the channels, resampled. */
typedef cal_status (*cal_sound_visit)(void *user, const float *values, size_t count,
                                      cal_error *err);
cal_status cal_recording_read(cal_extent file, const char *label, int64_t rate,
                              cal_sound_visit each, void *user, cal_error *err);
