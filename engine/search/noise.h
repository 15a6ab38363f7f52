/* The error that each option adds to its layer's outputs, as estimated from the size of its steps
 * and the power of the layer's input. That is where a rotation shows its worth. */
#pragma once

#include "engine/search/menu.h"

/* Fills in each option's errors, and its noise, with a guess at how much of them reaches the
 * model's outputs. */
void cal_noise_estimate(cal_menu *menu);

/* The error that a measurement puts in for a unit: that of eight bits with a scale for each row,
 * under the rotation that the menu's plan has. If that plan rounds the input outside placement,
 * that error is added. */
typedef struct {
    double error;    /* on the scale of an option's errors */
    double relative; /* over the power of the outputs, if the inputs were independent */
} cal_probe_error;

/* `by_row` may be NULL, and otherwise gets the error's power in each of the layer's outputs. */
cal_probe_error cal_noise_of_probe(const cal_unit *unit, double *by_row);
