/* What a recipe comes to for each operator, and the placement that follows from that. */
#pragma once

#include "engine/builder/inputs.h"
#include "engine/rewrite/forms/forms.h"

enum { CAL_DEFAULT_GROUP_SIZE = 32 };

/* Fills in the choices and the placement of a new plan. `unobserved` names the tensors, beyond
 * those that no fit reached, of which there are no statistics to be had. */
cal_status cal_choices_place(const cal_inputs *inputs, const cal_map *unobserved, cal_plan *plan,
                             cal_error *err);

/* Whether the layer, and with it every layer that reads its weight, can undo a rotation. */
bool cal_choices_can_rotate(const cal_recipe *recipe, const cal_network *network,
                            const cal_layer *layer);

/* The weights that a layer gets in a form, when the offer has what the recipe says of them. */
cal_settings cal_choices_weights(cal_form form, const cal_form_offer *given);

/* Why the target or the form cannot take the offer, or NULL. */
const char *cal_choices_refusal(cal_form form, const cal_form_offer *offer);

/* The form for an integer product without a stored scale. Unless the model generates text, that has
 * a scale for each row, so that a sample's answer does not depend on its batch. */
cal_form cal_choices_unscaled_form(bool generates, const cal_layer *layer);
