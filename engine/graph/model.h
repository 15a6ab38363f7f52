/* An ONNX model in memory: protobuf-c messages in an arena, edited in place so that fields this
 * schema does not know survive. Many threads may read a model while none edits it.
 *
 * After loading, every numeric tensor of whole bytes holds its values in raw_data, which may point
 * into a read-only mapping. So bytes and strings are replaced, never written through. */
#pragma once

#include "engine/base/limits.h"
#include "engine/base/tensor.h"

#include <onnx.pb-c.h>

typedef Onnx__GraphProto cal_graph;
typedef Onnx__NodeProto cal_node;
typedef Onnx__TensorProto cal_initializer;

typedef struct cal_model {
    Onnx__ModelProto *proto;
    cal_arena *arena;
    struct cal_model_private *private; /* mappings and names in use */
} cal_model;

/* Reads an .onnx file. External data must lie in the file's own folder or below, and is refused
 * unless `external_data` is set. */
cal_status cal_model_load(const char *path, bool external_data, const cal_limits *limits,
                          cal_model **out, cal_error *err);

/* Copies the structure and shares bytes and strings, so `model` must outlive the copy. */
cal_model *cal_model_clone(const cal_model *model);
void cal_model_free(cal_model *model);
CAL_OWNED_TYPE(cal_model)

/* Writes standard ONNX. A model too large for one file keeps its weights in `data_path`, which it
 * refers to as "model.onnx.data", and sets *used_data_path. */
cal_status cal_model_save(const cal_model *model, const char *path, const char *data_path,
                          bool *used_data_path, cal_error *err);

/* The size of what cal_model_save() writes. */
size_t cal_model_size_bytes(const cal_model *model);

int cal_model_opset(const cal_model *model); /* of the default domain */

/* The inputs that a caller must feed, and the outputs. The caller frees the array only. */
cal_port *cal_model_inputs(const cal_model *model, size_t *count);
cal_port *cal_model_outputs(const cal_model *model, size_t *count);

/* A tensor or node name, as formatted or with a suffix, that nothing in the model has. */
char *cal_model_fresh_name(cal_model *model, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
