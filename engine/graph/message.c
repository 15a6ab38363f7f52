#include "engine/graph/message.h"

#include "engine/base/text.h"

#include <limits.h>
#include <string.h>

/* Packed varints grow eightfold; a file made of empty messages would grow 140-fold. */
static const size_t GROWTH_FACTOR = 12, GROWTH_ALLOWANCE_BYTES = 256 << 20;

typedef struct {
    const ProtobufCMessageDescriptor *descriptor;
    size_t end;
} open_message;

typedef struct {
    uint64_t number;
    bool delimited;
    uint64_t payload_bytes; /* what is left of the field after its header */
} wire_field;

static bool read_varint(const uint8_t *bytes, size_t end, size_t *at, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = bytes[(*at)++];
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_field(const uint8_t *bytes, size_t end, size_t *at, wire_field *field)
{
    uint64_t key = 0;
    if (!read_varint(bytes, end, at, &key) || key < 8 || key > UINT32_MAX)
        return false;
    *field = (wire_field){.number = key >> 3};
    switch (key & 7) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return read_varint(bytes, end, at, &key);
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        field->payload_bytes = 8;
        return true;
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        field->payload_bytes = 4;
        return true;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        field->delimited = true;
        return read_varint(bytes, end, at, &field->payload_bytes);
    default:
        return false;
    }
}

static cal_status damaged(size_t offset, cal_error *err)
{
    return cal_fail(err, CAL_INVALID, "invalid_model",
                    "the file is not an ONNX model, or is damaged: it is not valid protobuf at "
                    "byte %zu. Upload the .onnx file itself, in binary form",
                    offset);
}

/* C strings would end at the NUL, and two names could become one. */
static bool is_name_with_nul(const ProtobufCFieldDescriptor *known, const uint8_t *text,
                             size_t size_bytes)
{
    return known->type == PROTOBUF_C_TYPE_STRING &&
           cal_is_one_of(known->name, CAL_NAMES("name", "input", "output", "op_type")) &&
           memchr(text, 0, size_bytes);
}

/* protobuf-c recurses without a limit, and does not say why it fails. */
static cal_status prescan(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                          size_t size_bytes, int max_depth, cal_error *err)
{
    CAL_AUTO open_message *stack = cal_alloc((size_t)max_depth + 1, sizeof *stack);
    stack[0] = (open_message){descriptor, size_bytes};
    size_t at = 0;
    for (int depth = 0; at < size_bytes;) {
        while (at == stack[depth].end)
            depth--;
        size_t start = at, end = stack[depth].end;
        wire_field field;
        if (!read_field(bytes, end, &at, &field))
            return damaged(start, err);
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(stack[depth].descriptor, field.number);
        if (field.payload_bytes > end - at && depth == 0 && known && field.delimited &&
            field.payload_bytes <= INT_MAX)
            return cal_fail(err, CAL_INVALID, "invalid_model",
                            "the ONNX model is truncated: its %s needs %zu bytes, but the file "
                            "ends after %zu. Copy or download it again",
                            known->name, at + (size_t)field.payload_bytes, size_bytes);
        if (field.payload_bytes > end - at)
            return damaged(start, err);
        if (known && is_name_with_nul(known, bytes + at, field.payload_bytes))
            return cal_fail(err, CAL_INVALID, "invalid_model",
                            "the name at byte %zu of the model holds a NUL character; rename it",
                            at);
        if (!known || !field.delimited || known->type != PROTOBUF_C_TYPE_MESSAGE) {
            at += field.payload_bytes;
            continue;
        }
        if (++depth >= max_depth)
            return cal_fail(err, CAL_TOO_LARGE, "model_too_deep",
                            "the model's protobuf messages nest more than %d deep; flatten its "
                            "subgraphs, or raise the limit on protobuf depth",
                            max_depth);
        stack[depth] = (open_message){known->descriptor, at + field.payload_bytes};
    }
    return CAL_OK;
}

typedef struct {
    cal_arena *arena;
    size_t left_bytes;
    cal_error *err;
} budget;

static void *allocate(void *user, size_t size_bytes)
{
    budget *memory = user;
    size_t cost = size_bytes + 16;
    if (cost > memory->left_bytes) {
        cal_error_set(memory->err, CAL_TOO_LARGE, "model_too_large",
                      "the model holds so many tiny messages that reading it would take over %zu "
                      "times its size in memory; export it again",
                      GROWTH_FACTOR);
        return NULL;
    }
    memory->left_bytes -= cost;
    return cal_arena_try_alloc(memory->arena, CAL_MAX(size_bytes, 1), 1, memory->err);
}

static void leave_to_arena(void *user, void *block)
{
    (void)user;
    (void)block;
}

cal_status cal_message_parse(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                             size_t size_bytes, int max_depth, cal_arena *arena, void **out,
                             cal_error *err)
{
    CAL_TRY(prescan(descriptor, bytes, size_bytes, max_depth, err));
    cal_error_set(err, CAL_INVALID, "invalid_model",
                  "the file is not an ONNX model: its protobuf fields have other types than "
                  "ONNX's. Export the model to ONNX first");
    budget memory = {arena, GROWTH_ALLOWANCE_BYTES + GROWTH_FACTOR * size_bytes, err};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &memory};
    *out = protobuf_c_message_unpack(descriptor, &allocator, size_bytes, bytes);
    if (!*out)
        return err->status;
    *err = (cal_error){0};
    return CAL_OK;
}

void *cal_message_create(cal_arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = cal_arena_alloc(arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void *member(ProtobufCMessage *message, unsigned offset)
{
    return (char *)message + offset;
}

/* The messages that one field holds. */
static ProtobufCMessage **children(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                                   size_t *count)
{
    *count = 0;
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return NULL;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        *count = *(size_t *)member(message, field->quantifier_offset);
        return *(ProtobufCMessage ***)member(message, field->offset);
    }
    if ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
        *(uint32_t *)member(message, field->quantifier_offset) != field->id)
        return NULL;
    ProtobufCMessage **only = (ProtobufCMessage **)member(message, field->offset);
    *count = *only != NULL;
    return only;
}

static size_t element_bytes(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return 8;
    default:
        return 4;
    }
}

void *cal_message_clone(cal_arena *arena, const void *message)
{
    const ProtobufCMessageDescriptor *descriptor = ((const ProtobufCMessage *)message)->descriptor;
    ProtobufCMessage *copy = cal_arena_copy(arena, message, 1, descriptor->sizeof_message);
    CAL_EACH (field, descriptor->fields, descriptor->n_fields) {
        size_t count = 0;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            void **items = (void **)member(copy, field->offset);
            count = *(size_t *)member(copy, field->quantifier_offset);
            *items =
                count ? cal_arena_copy(arena, *items, count, element_bytes(field->type)) : NULL;
        }
        ProtobufCMessage **inner = children(copy, field, &count);
        for (size_t i = 0; i < count; i++)
            inner[i] = cal_message_clone(arena, inner[i]);
    }
    return copy;
}

bool cal_message_walk(void *message, cal_message_visitor visit, void *user)
{
    const ProtobufCMessageDescriptor *descriptor = ((ProtobufCMessage *)message)->descriptor;
    if (!visit(user, message))
        return false;
    CAL_EACH (field, descriptor->fields, descriptor->n_fields) {
        size_t count = 0;
        ProtobufCMessage **inner = children(message, field, &count);
        for (size_t i = 0; i < count; i++)
            if (!cal_message_walk(inner[i], visit, user))
                return false;
    }
    return true;
}

typedef struct {
    const ProtobufCMessageDescriptor *descriptor;
    ProtobufCMessage **items;
    size_t count;
} collection;

static bool collect(void *user, ProtobufCMessage *message)
{
    collection *found = user;
    if (message->descriptor == found->descriptor)
        CAL_PUSH(found->items, found->count, message);
    return true;
}

void *cal_message_collect(const void *message, const ProtobufCMessageDescriptor *descriptor,
                          size_t *count)
{
    collection found = {.descriptor = descriptor};
    cal_message_walk((void *)message, collect, &found);
    *count = found.count;
    return (void *)found.items;
}

ProtobufCBinaryData cal_message_unknown(const void *message, uint32_t number, size_t nth)
{
    const ProtobufCMessage *base = message;
    CAL_EACH (field, base->unknown_fields, base->n_unknown_fields) {
        if (field->tag != number || field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED ||
            nth-- > 0)
            continue;
        size_t at = 0;
        uint64_t size_bytes = 0;
        read_varint(field->data, field->len, &at, &size_bytes);
        return (ProtobufCBinaryData){field->len - at, field->data + at};
    }
    return (ProtobufCBinaryData){0};
}
