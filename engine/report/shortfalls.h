/* Warns of a result that is larger or slower than it might be, and says what to do about it. */
#pragma once

#include "engine/report/shares.h"

/* `asked` is the user's recipe, and `latency` the check's, or NULL. */
void cal_warn_of_shortfalls(json_t *warnings, const cal_quantized *outcome, const cal_recipe *asked,
                            const json_t *latency);
