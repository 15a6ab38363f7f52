/* Operations on any ONNX message, driven by protobuf-c's descriptors. Recursion is safe because
 * nesting is bounded when a message is parsed. */
#pragma once

#include "engine/base/memory.h"

#include <protobuf-c/protobuf-c.h>

/* Checks the wire format without recursion, then unpacks into the arena under a cap on memory. */
cal_status cal_message_parse(const ProtobufCMessageDescriptor *descriptor, const uint8_t *bytes,
                             size_t size_bytes, int max_depth, cal_arena *arena, void **out,
                             cal_error *err);

void *cal_message_create(cal_arena *arena, const ProtobufCMessageDescriptor *descriptor);
#define CAL_MESSAGE(model, kind) cal_message_create((model)->arena, &onnx__##kind##__descriptor)

/* A deep copy that shares strings and bytes. */
void *cal_message_clone(cal_arena *arena, const void *message);

/* Visits a message and then everything inside it, until a visit returns false. */
typedef bool (*cal_message_visitor)(void *user, ProtobufCMessage *message);
bool cal_message_walk(void *message, cal_message_visitor visit, void *user);

/* Every message of one kind, outer ones first. The caller frees the array. */
void *cal_message_collect(const void *message, const ProtobufCMessageDescriptor *descriptor,
                          size_t *count);

/* The payload of the nth length-delimited field with this number among those that the schema does
 * not know. Its data is NULL when there is none. */
ProtobufCBinaryData cal_message_unknown(const void *message, uint32_t number, size_t nth);
