/* Drops what exporters write beside the graph and no loader reads: stack traces, which hold their
 * authors' paths, and the types and shapes of inner tensors, which runtimes infer again. The
 * model's own metadata and the descriptions of its inputs and outputs stay. */
#include "engine/passes/pass.h"

#include <string.h>

/* A key and its value, of which the key comes first, behind one byte each for its tag and size. */
static bool is_exporters_entry(ProtobufCBinaryData entry)
{
    for (const char *const *key = CAL_NAMES("pkg.", "namespace"); *key; key++)
        if (entry.len >= 2 + strlen(*key) && !memcmp(entry.data + 2, *key, strlen(*key)))
            return true;
    return false;
}

/* `number` is that of the field metadata_props, which is newer than calibd's schema. */
static void drop_metadata(cal_editor *self, void *message, uint32_t number)
{
    ProtobufCMessage *base = message;
    ProtobufCMessageUnknownField *kept =
        cal_arena_alloc(self->model->arena, base->n_unknown_fields, sizeof *kept);
    unsigned count = 0;
    size_t nth = 0;
    CAL_EACH (field, base->unknown_fields, base->n_unknown_fields)
        if (field->tag != number || !is_exporters_entry(cal_message_unknown(base, number, nth++)))
            kept[count++] = *field;
    self->rewrites += base->n_unknown_fields - count;
    base->unknown_fields = kept;
    base->n_unknown_fields = count;
}

static void drop_text(cal_editor *self, char **text)
{
    self->rewrites += *text && **text;
    *text = NULL;
}

static bool drop_notes(void *self, ProtobufCMessage *message)
{
    if (message->descriptor == &onnx__node_proto__descriptor) {
        drop_text(self, &((cal_node *)message)->doc_string);
        drop_metadata(self, message, 9);
    } else if (message->descriptor == &onnx__tensor_proto__descriptor) {
        drop_text(self, &((cal_initializer *)message)->doc_string);
        drop_metadata(self, message, 16);
    } else if (message->descriptor == &onnx__graph_proto__descriptor) {
        drop_metadata(self, message, 16);
    } else if (message->descriptor == &onnx__value_info_proto__descriptor) {
        drop_metadata(self, message, 4);
    }
    return true;
}

static cal_status drop_all_notes(cal_editor *self, cal_error *err)
{
    (void)err;
    cal_message_walk(self->model->proto->graph, drop_notes, self);
    return CAL_OK;
}

const cal_pass cal_pass_notes = {.run = drop_all_notes, .only_sheds = true};

/* A runtime may not know what an operator of another domain gives. */
static void drop_declarations(cal_editor *self, cal_graph *graph)
{
    size_t kept = 0;
    CAL_EACH (info, graph->value_info, graph->n_value_info) {
        const cal_value *value = cal_index_find(self->index, (*info)->name);
        if (value && value->producer && !cal_domain_is_default(value->producer->node->domain))
            graph->value_info[kept++] = *info;
    }
    self->rewrites += graph->n_value_info - kept;
    graph->n_value_info = kept;
}

static cal_status drop_all_declarations(cal_editor *self, cal_error *err)
{
    (void)err;
    size_t count = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(self->model, &count);
    CAL_EACH (graph, graphs, count)
        drop_declarations(self, *graph);
    return CAL_OK;
}

/* The runtime's own inference has faults that a declaration can hide, so this result is run. */
const cal_pass cal_pass_declarations = {.run = drop_all_declarations};
