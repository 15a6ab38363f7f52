/* Small graphs, and questions about lengths, that several passes need. */
#pragma once

#include "engine/passes/pass.h"

/* A float32 scalar, which the pass adds once for all who ask. */
const char *cal_edit_number(cal_editor *self, float value);

/* An int64 vector of one value: the tensor's length along the axis. */
const char *cal_edit_length(cal_editor *self, const char *tensor, int64_t axis);

/* How many of each sample's tokens a decoder's attention_mask leaves, as [samples, 1]. */
const char *cal_edit_count_tokens(cal_editor *self);

/* Makes a Shape node take its result from this vector, which holds the whole shape. */
void cal_edit_answer_shape(cal_editor *self, cal_node *node, const char *shape);

/* Concatenates vectors, as for a shape. */
const char *cal_edit_join(cal_editor *self, const char *const *vectors);

/* Adds a reduction of the last axis, which it keeps. */
cal_node *cal_edit_reduce(cal_editor *self, const char *op_type, const char *input);

/* Adds a node like this one, with another first input and a new output. */
cal_node *cal_edit_copy(cal_editor *self, const cal_node *node, const char *input);

/* Makes the tensor an output of this node, rather than of its producer. */
void cal_edit_take_output(cal_editor *self, const cal_value *value, cal_node *node, size_t slot);

/* `last` gives the output of the match from now on, and `heir` is recorded as doing its work. */
void cal_edit_succeed(cal_editor *self, const cal_match *match, cal_node *last,
                      const cal_node *heir);

/* How many times operators compute with the tensor, rather than ask for its shape. */
size_t cal_value_data_uses(const cal_value *value);

/* A tensor's length along an axis, which may count from the end. -1 if it varies or is unknown. */
int64_t cal_edit_fixed_length(cal_editor *self, const cal_value *value, int axis);

/* A text that two lengths share only if they are equal in every run. */
const char *cal_edit_length_key(cal_editor *self, const cal_value *value, int axis);
