/* A document of ranges.h in the forms that other tools read. */
#pragma once

#include <jansson.h>

/* A TensorRT calibration cache. `header` may be NULL. The caller frees the text. */
char *cal_export_tensorrt(const json_t *document, const char *header);

/* AIMET encodings, version 1.0.0. */
json_t *cal_export_aimet(const json_t *document);
