/* What is found out about a model before it is narrowed. A job writes the same model several times,
 * to weigh it, to score it and to hand it over, so a plan keeps this for each graph that it gives.
 */
#pragma once

#include "engine/base/digest.h"
#include "engine/half/magnitudes.h"

typedef struct cal_half_survey {
    cal_digest graph;
    cal_port *types; /* by value, as are the next two */
    cal_magnitude *magnitudes;
    void **halves; /* each constant once it is narrowed, in the plan's arena; NULL to keep none */
    struct cal_half_survey *next;
} cal_half_survey;

/* What a plan with float16 holds, in its arena. */
struct cal_half_job {
    const cal_context *context;
    const cal_samples *samples; /* NULL if only weights are to change */
    cal_half_survey *surveys;
};

/* Also gives the index the types and shapes of the tensors that the model does not declare. */
cal_status cal_half_survey_model(const cal_plan *plan, const cal_model *model, cal_index *index,
                                 const cal_half_survey **out, cal_error *err);
