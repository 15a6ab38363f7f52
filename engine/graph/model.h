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

/* A model with an empty graph, and the IR version and operator sets of `like`, which must outlive
 * it. */
cal_model *cal_model_create_like(const cal_model *like);

/* Copies the structure and shares bytes and strings, so `model` must outlive the copy. */
cal_model *cal_model_clone(const cal_model *model);
void cal_model_free(cal_model *model);
CAL_OWNED_TYPE(cal_model)

/* Writes standard ONNX. A model too large for one file keeps its weights in `data_path`, which it
 * refers to as "model.onnx.data", and sets *used_data_path. */
cal_status cal_model_save(const cal_model *model, const char *path, const char *data_path,
                          bool *used_data_path, cal_error *err);

/* The same with the weights in `data_path`, whatever their size. */
cal_status cal_model_save_apart(const cal_model *model, const char *path, const char *data_path,
                                cal_error *err);

/* The size of what cal_model_save() writes. */
size_t cal_model_size_bytes(const cal_model *model);

/* Whether its weights, or those of the model that it was made from, lie in files so large that
 * memory should hold only one copy of them at a time. */
bool cal_model_is_large(const cal_model *model);

/* Lets a large model's weights leave memory. They come back from their files when they are read.
 * Thread-safe. */
void cal_model_page_out(const cal_model *model);

int cal_model_opset(const cal_model *model); /* of the default domain */

/* Imports a domain at this version, unless it is imported already. */
void cal_model_import(cal_model *model, const char *domain, int version);
bool cal_domain_is_default(const char *domain);

/* The domain of calibd's own operators, which never reach a saved model. */
#define CAL_DOMAIN "calibd"

/* The main graph and all that nest in it, outer ones first. The caller frees the array only. */
cal_graph **cal_model_graphs(const cal_model *model, size_t *count);

cal_port cal_port_of(const Onnx__ValueInfoProto *info);

/* The inputs that a caller must feed, and the outputs. The caller frees the array only. */
cal_port *cal_model_inputs(const cal_model *model, size_t *count);
cal_port *cal_model_outputs(const cal_model *model, size_t *count);

/* A tensor or node name, as formatted or with a suffix, that nothing in the model has. */
char *cal_model_fresh_name(cal_model *model, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Hands over a heap block, to be freed with the model. */
void cal_model_adopt(cal_model *model, void *block);

/* Appends to a repeated field of pointers: `CAL_APPEND(model, graph, value_info, info)`. */
void *cal_model_grow(cal_model *model, void *items, size_t count);
#define CAL_APPEND(model, message, field, item)                                                    \
    do {                                                                                           \
        (message)->field = cal_model_grow((model), (message)->field, (message)->n_##field);        \
        (message)->field[(message)->n_##field] = (item);                                           \
        (message)->n_##field++;                                                                    \
    } while (0)
