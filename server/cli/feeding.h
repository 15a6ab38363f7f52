/* Decides what each model of a run is calibrated on, from the names of their inputs and outputs.
 *
 * - The decoders of an encoder get what the float models generate from the encoder's data.
 * - A model that takes another's output, such as `inputs_embeds`, gets that model's outputs.
 * - One that takes all the inputs of a model for text and of another model, as CLIP's whole model
 *   does, gets their samples in pairs.
 * - Any other gets the files of DATA that are of its kind. */
#pragma once

#include "server/cli/quantization.h"

/* Sets `fit` for each uploaded model that the daemon has not refused. */
cal_status cal_feed_models(cal_quantization *run, cal_error *err);
