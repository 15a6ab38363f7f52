/* Regular expressions over node names, matched from the start of the name. */
#pragma once

#include "engine/base/memory.h"

typedef struct cal_pattern cal_pattern;

cal_pattern *cal_pattern_compile(const char *text, cal_error *err); /* NULL on failure */
void cal_pattern_free(cal_pattern *pattern);
CAL_OWNED_TYPE(cal_pattern)

/* Fails when the pattern backtracks too much. Not thread-safe. */
cal_status cal_pattern_match(cal_pattern *pattern, const char *name, bool *matches, cal_error *err);
