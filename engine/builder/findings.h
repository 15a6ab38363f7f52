/* What a task has to tell its user besides its result. */
#pragma once

#include <jansson.h>

typedef struct {
    json_t *warnings, *decisions;
} cal_findings;

cal_findings cal_findings_create(void);
void cal_findings_clear(cal_findings *findings);

/* Records what `auto` chose for a field, and why. Takes over `choice`. */
void cal_findings_decide(cal_findings *findings, const char *field, json_t *choice,
                         const char *format, ...) __attribute__((format(printf, 4, 5)));
