/* The parts of loading and saving that other file formats and the runtime build on. */
#pragma once

#include "engine/base/file.h"
#include "engine/graph/model.h"

#include <stdio.h>
#include <sys/types.h>

/* A mapped file of external data. */
typedef struct {
    cal_mapping mapping;
    const char *path; /* absolute and without links */
    ino_t inode;
} cal_weight_file;

/* The file that these bytes of a model's lie in, if any, and if it is still there. */
const cal_weight_file *cal_model_file_of(const cal_model *model, const uint8_t *bytes);

/* Where external data lies. With neither field it is refused. */
typedef struct {
    const char *folder;
    const char *file; /* what every location means, whatever it says */
} cal_weight_source;

cal_status cal_model_parse(const uint8_t *bytes, size_t size_bytes, const cal_weight_source *source,
                           const cal_limits *limits, cal_model **out, cal_error *err);

/* Gives a message that was parsed apart from the model the checks and the form that loading does.
 */
cal_status cal_model_admit(cal_model *model, void *message, cal_error *err);

/* Of any numeric ONNX type; 0 for the others. */
size_t cal_dtype_bits(int dtype);

/* The bytes that the model has mapped from files of external data. */
size_t cal_model_mapped_bytes(const cal_model *model);

/* Replaces a tensor's values by a reference to external data. */
void cal_initializer_refer(cal_model *model, cal_initializer *tensor, const char *location,
                           size_t offset);

/* Appends the large tensors to a stream, aligned, and leaves references in their place. A failure
 * shows in the stream's error flag. */
void cal_model_write_weights(cal_model *model, FILE *stream, const char *location);
void cal_model_write_proto(const cal_model *model, FILE *stream);

cal_status cal_stream_create(const char *path, FILE **out, cal_error *err);
cal_status cal_stream_close(FILE *stream, const char *path, cal_error *err);

/* What protobuf can hold in one message. */
enum { CAL_PROTOBUF_MAX_BYTES = INT32_MAX - (1 << 20) };
