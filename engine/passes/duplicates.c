/* An exporter prepares the mask and the positions again in every block. Once one node does it for
 * all, the passes that follow can share what they add to it too. */
#include "engine/passes/duplicates.h"

enum { SMALL_BYTES = 64, MOST_INPUTS = 16 };

static const char *append_bytes(cal_arena *arena, const char *key, const uint8_t *bytes,
                                size_t count)
{
    char *digits = cal_arena_alloc(arena, 2 * count + 1, 1);
    for (size_t i = 0; i < 2 * count; i++)
        digits[i] = (char)('a' + (bytes[i / 2] >> i % 2 * 4 & 15));
    return cal_arena_format(arena, "%s %s", key, digits);
}

const char *cal_edit_node_key(cal_editor *self, const cal_op *op)
{
    cal_arena *arena = self->model->arena;
    const cal_node *node = op->node;
    const char *key = cal_arena_format(arena, "%p %s %zu %zu", (void *)op->graph, node->op_type,
                                       node->n_output, node->n_attribute);
    CAL_EACH (attribute, node->attribute, node->n_attribute) {
        CAL_AUTO uint8_t *packed =
            cal_alloc(onnx__attribute_proto__get_packed_size(*attribute) + 1, 1);
        key = append_bytes(arena, key, packed, onnx__attribute_proto__pack(*attribute, packed));
    }
    CAL_EACH (name, node->input, node->n_input) {
        const cal_value *value = cal_index_find(self->index, *name);
        const ProtobufCBinaryData *bytes =
            value && value->constant ? &value->constant->raw_data : NULL;
        if (bytes && bytes->len && bytes->len <= SMALL_BYTES)
            key = append_bytes(arena,
                               cal_arena_format(arena, "%s %d%s", key, value->dtype,
                                                cal_shape_text(&value->shape).text),
                               bytes->data, bytes->len);
        else
            key = cal_arena_format(arena, "%s #%td", key, value ? value - self->index->values : -1);
    }
    return key;
}

/* No layer is among these, and no DequantizeLinear, of which each reader needs its own. */
static bool may_share(const cal_editor *self, const cal_op *op)
{
    return op->node->n_input <= MOST_INPUTS && op->node->n_output == 1 && op->outputs[0] &&
           !op->outputs[0]->is_output && cal_edit_may_change(self, op) &&
           cal_node_is_any(op->node, CAL_NAMES("Shape", "Slice", "Concat", "Squeeze", "Unsqueeze",
                                               "Reshape", "Expand", "Cast", "Where", "Not", "And",
                                               "Add", "Sub", "Mul", "QuantizeLinear"));
}

static cal_status run(cal_editor *self, cal_error *err)
{
    (void)err;
    CAL_EACH (op, self->index->ops, self->index->op_count) {
        if (!may_share(self, op))
            continue;
        const char *key = cal_edit_node_key(self, op);
        const cal_node *first = cal_map_get(&self->made, key);
        if (!first) {
            cal_map_put(&self->made, key, op->node);
            continue;
        }
        cal_edit_replace(self, op->outputs[0], first->output[0]);
        cal_edit_record(self, op->node, first);
        self->rewrites++;
    }
    return CAL_OK;
}

const cal_pass cal_pass_duplicates = {.refusal = cal_unless_attending, .run = run};
