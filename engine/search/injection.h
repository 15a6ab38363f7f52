/* Runs the float model with the errors of chosen roundings put in, so that one session can show
 * what any set of them does to the outputs. */
#pragma once

#include "engine/check/judge.h"
#include "engine/search/menu.h"

/* One rounding: of a layer as noise.h probes it, or of an activation. */
typedef struct {
    const cal_unit *unit;           /* NULL for an activation */
    const cal_value *value;         /* the activation, or the layer's result */
    const cal_quantizer *quantizer; /* NULL for a scale that is found at run time */
    double own; /* the error's power over the tensor's, as the first run shows it */
} cal_rounding_site;

typedef struct {
    const cal_context *context;
    const cal_judge *judge;
    size_t batches; /* of the judge's, for each run */
    const cal_plan *plan;
    cal_rounding_site *sites; /* those of one tensor follow each other */
    size_t site_count;
} cal_injection_request;

typedef struct cal_injection cal_injection;

/* Borrows all of the request, and fills in each site's `own`. */
cal_status cal_injection_create(const cal_injection_request *request, cal_injection **out,
                                cal_error *err);
void cal_injection_free(cal_injection *injection);
CAL_OWNED_TYPE(cal_injection)

/* The noise at the outputs with the sites from `first` to before `end`. */
cal_status cal_injection_measure(cal_injection *injection, size_t first, size_t end, double *noise,
                                 cal_error *err);
