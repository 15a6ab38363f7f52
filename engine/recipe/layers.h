/* The recipe's `layers`: what it says of single nodes. */
#pragma once

#include "engine/recipe/forms.h"
#include "engine/recipe/targets.h"

typedef struct {
    cal_form form;
    cal_settings weights, activations;
    cal_choice smooth, rotate;
    size_t rotation; /* the side that `rotate` gives, or 0 */
} cal_layer_entry;

/* Reads the entry of one node. An error goes to layers->err. */
cal_layer_entry cal_layer_entry_read(const cal_fields *layers, const char *node,
                                     const cal_target *target);

/* Reads the field `form`, which the target must have. */
cal_form cal_form_read(const cal_fields *fields, const cal_target *target);

/* Fails if the form and the activations' type contradict each other. */
void cal_form_check(const cal_fields *fields, cal_form form, const cal_settings *activations);
