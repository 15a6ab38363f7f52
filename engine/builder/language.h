/* What `auto` means for a language model. Each trial of one takes as long as a pass over its
 * samples, so these choices are made without any, as `make bench-language` has shown them to be
 * best. */
#pragma once

#include "engine/builder/inputs.h"

/* Whether it is a decoder without an encoder. */
bool cal_is_language_model(const cal_model *model);

/* Settles `rotate`, and with it the other refinements that the recipe leaves open. */
void cal_language_resolve(cal_inputs *inputs, cal_findings *findings);
