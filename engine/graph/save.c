#include "engine/graph/edit.h"
#include "engine/graph/store.h"

/* Shape inference reads small tensors and cannot follow references, so they stay in the graph. */
enum { LARGE_TENSOR_BYTES = 4096, WEIGHT_ALIGNMENT = 64 };

static void add_entry(cal_model *model, cal_initializer *tensor, char *key, char *value)
{
    Onnx__StringStringEntryProto *entry = CAL_MESSAGE(model, string_string_entry_proto);
    entry->key = key;
    entry->value = value;
    CAL_APPEND(model, tensor, external_data, entry);
}

void cal_initializer_refer(cal_model *model, cal_initializer *tensor, const char *location,
                           size_t offset)
{
    tensor->n_external_data = 0;
    add_entry(model, tensor, "location", cal_arena_format(model->arena, "%s", location));
    add_entry(model, tensor, "offset", cal_arena_format(model->arena, "%zu", offset));
    add_entry(model, tensor, "length", cal_arena_format(model->arena, "%zu", tensor->raw_data.len));
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    tensor->has_raw_data = false;
    tensor->raw_data = (ProtobufCBinaryData){0};
}

void cal_model_write_weights(cal_model *model, FILE *stream, const char *location)
{
    static const char padding[WEIGHT_ALIGNMENT];
    size_t count = 0, offset = (size_t)ftello(stream);
    CAL_AUTO cal_initializer **tensors =
        cal_message_collect(model->proto, &onnx__tensor_proto__descriptor, &count);
    CAL_EACH (tensor, tensors, count) {
        ProtobufCBinaryData values = (*tensor)->raw_data;
        if (values.len < LARGE_TENSOR_BYTES)
            continue;
        offset += fwrite(padding, 1, -offset % WEIGHT_ALIGNMENT, stream);
        cal_initializer_refer(model, *tensor, location, offset);
        offset += fwrite(values.data, 1, values.len, stream);
    }
}

typedef struct {
    ProtobufCBuffer base;
    FILE *stream;
} stream_buffer;

static void append_to_stream(ProtobufCBuffer *buffer, size_t size_bytes, const uint8_t *bytes)
{
    if (size_bytes)
        (void)fwrite(bytes, 1, size_bytes, ((stream_buffer *)buffer)->stream);
}

void cal_model_write_proto(const cal_model *model, FILE *stream)
{
    stream_buffer buffer = {{append_to_stream}, stream};
    onnx__model_proto__pack_to_buffer(model->proto, &buffer.base);
}

cal_status cal_stream_create(const char *path, FILE **out, cal_error *err)
{
    *out = fopen(path, "wbe");
    return *out ? CAL_OK : cal_fail_errno(err, "cannot create %s", path);
}

cal_status cal_stream_close(FILE *stream, const char *path, cal_error *err)
{
    bool failed = ferror(stream);
    if (fclose(stream) != 0 || failed)
        return cal_fail_errno(err, "cannot write %s", path);
    return CAL_OK;
}

static cal_status save_proto(const cal_model *model, const char *path, cal_error *err)
{
    FILE *stream = NULL;
    CAL_TRY(cal_stream_create(path, &stream, err));
    cal_model_write_proto(model, stream);
    return cal_stream_close(stream, path, err);
}

cal_status cal_model_save(const cal_model *model, const char *path, const char *data_path,
                          bool *used_data_path, cal_error *err)
{
    bool split = cal_model_size_bytes(model) > CAL_PROTOBUF_MAX_BYTES;
    if (used_data_path)
        *used_data_path = split;
    if (!split)
        return save_proto(model, path, err);
    if (!data_path)
        return cal_fail(err, CAL_TOO_LARGE, "model_too_large",
                        "the model is over 2 GiB and needs a file for external data");
    return cal_model_save_apart(model, path, data_path, err);
}

cal_status cal_model_save_apart(const cal_model *model, const char *path, const char *data_path,
                                cal_error *err)
{
    CAL_OWNED(cal_model) skeleton = cal_model_clone(model);
    FILE *stream = NULL;
    CAL_TRY(cal_stream_create(data_path, &stream, err));
    cal_model_write_weights(skeleton, stream, "model.onnx.data");
    CAL_TRY(cal_stream_close(stream, data_path, err));
    return save_proto(skeleton, path, err);
}

size_t cal_model_size_bytes(const cal_model *model)
{
    return onnx__model_proto__get_packed_size(model->proto);
}
