/* The whole of a quantize job short of writing it down: load, search, rewrite, confirm and check.
 */
#pragma once

#include "engine/search/finish.h"
#include "engine/search/search.h"

typedef struct cal_solution {
    cal_findings findings;
    cal_inputs *inputs;
    cal_builder *builder;
    cal_search search; /* its result is the plan */
    cal_model *model;
    json_t *passes;       /* the record of the float passes and of the finishing ones */
    cal_map dropped;      /* the finishing passes that changed the results */
    json_t *genai_config; /* NULL for other targets */
    bool *kernels;        /* by layer: the runtime runs it in integers */
    json_t *check;        /* NULL when there was none */
} cal_solution;

/* The solution borrows the context and the request. */
cal_status cal_solve(cal_context *context, const json_t *request, cal_solution **out,
                     cal_error *err);
void cal_solution_free(cal_solution *solution);
CAL_OWNED_TYPE(cal_solution)
