/* The stored samples that a task replays: which, how many, and what is measured on them. */
#pragma once

#include "engine/search/workshop.h"

bool cal_replay_possible(const cal_workshop *shop);

/* Fills shop->samples and its views, once. `purpose` completes "<purpose> needs samples". */
cal_status cal_replay_load(cal_workshop *shop, const char *purpose, cal_error *err);

/* Fills shop->moments, once. */
cal_status cal_replay_moments(cal_workshop *shop, const char *purpose, cal_error *err);

/* Loads the data set of the recipe's accuracy budget. */
cal_status cal_replay_load_accuracy(cal_workshop *shop, cal_samples *out, cal_error *err);
