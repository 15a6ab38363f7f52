/* What a recipe comes to for each operator, and the placement that follows from that. */
#pragma once

#include "engine/builder/inputs.h"
#include "engine/rewrite/forms/forms.h"

/* Fills in the choices and the placement of a new plan. `unobserved` names the tensors, beyond
 * those that no fit reached, of which there are no statistics to be had. */
cal_status cal_choices_place(const cal_inputs *inputs, const cal_map *unobserved, cal_plan *plan,
                             cal_error *err);

/* The weights that a layer gets in a form, when the recipe says `given` of them. */
cal_settings cal_choices_weights(const cal_recipe *recipe, const cal_layer *layer, cal_form form,
                                 cal_settings given);

/* Why the target or the form cannot take the offer, or NULL. */
const char *cal_choices_refusal(cal_form form, const cal_form_offer *offer);
