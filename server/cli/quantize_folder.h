/* `calibd quantize` with a folder as its output: a copy of MODEL's with the models quantized. */
#pragma once

#include "server/cli/model_folder.h"
#include "server/cli/output.h"
#include "server/cli/quantization.h"
#include "server/cli/variants.h"

typedef struct {
    cal_quantization *run; /* it has one model for each of `folder`'s, and they are uploaded */
    const cal_model_folder *folder;
    const cal_variants *variants; /* with none, each model is quantized under its own name */
    cal_output_folder *output;
} cal_folder_request;

/* Publishes the folder, and prints what it holds. */
cal_status cal_quantize_folder(const cal_folder_request *request, cal_error *err);
