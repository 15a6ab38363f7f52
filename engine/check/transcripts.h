/* Readers of text and speech that were trained with CTC. Their answer is the top class of each
 * frame, less repeats and blanks, so a letter that moves by a frame is no error. */
#pragma once

#include "engine/check/ratio.h"
#include "engine/check/values.h"

/* The blank of an output with frames of classes: the first class or the last, whichever more
 * frames have on top. *share gets the part of the frames that do. */
size_t cal_transcript_blank(const cal_tensor *output, double *share);

/* Adds one sample's letters that need no edit, over the length of the longer transcript. */
void cal_transcript_add(cal_ratio *same, cal_value_pair values, size_t classes, size_t blank);
