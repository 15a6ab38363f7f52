#include "engine/graph/short_names.h"

#include "engine/base/digest.h"
#include "engine/graph/message.h"
#include "engine/graph/private.h"

#include <string.h>

enum { SHORT_LENGTH = 8, MOST_KEPT_LENGTH = 24 };

/* Every field of a model that holds the name of a node or a tensor. */
typedef struct {
    char ***items;
    size_t count;
} fields;

static void fields_clear(fields *self)
{
    free(self->items);
}

static void add_fields(fields *self, char **names, size_t count)
{
    CAL_EACH (name, names, count)
        if (*name)
            CAL_PUSH(self->items, self->count, name);
}

static bool visit(void *self, ProtobufCMessage *message)
{
    if (message->descriptor == &onnx__node_proto__descriptor) {
        cal_node *node = (cal_node *)message;
        add_fields(self, &node->name, 1);
        add_fields(self, node->input, node->n_input);
        add_fields(self, node->output, node->n_output);
    } else if (message->descriptor == &onnx__tensor_proto__descriptor) {
        add_fields(self, &((cal_initializer *)message)->name, 1);
    } else if (message->descriptor == &onnx__value_info_proto__descriptor) {
        add_fields(self, &((Onnx__ValueInfoProto *)message)->name, 1);
    }
    return true;
}

static fields fields_of(const cal_model *model)
{
    fields all = {0};
    cal_message_walk(model->proto->graph, visit, &all);
    return all;
}

static char *short_name(cal_arena *arena, const char *name)
{
    return cal_arena_format(arena, "%.*s", SHORT_LENGTH, cal_digest_bytes(name, strlen(name)).hex);
}

static void rename_all(cal_model *model, const fields *all, const cal_map *new_names)
{
    CAL_EACH (field, all->items, all->count) {
        const char *name = cal_map_get(new_names, **field);
        if (name)
            **field = cal_model_keep_name(model, name);
    }
}

size_t cal_names_shorten(cal_model *model, const cal_map *kept, size_t least_bytes)
{
    CAL_SCOPED(fields) all = fields_of(model);
    CAL_SCOPED(cal_map) taken = {0};
    CAL_SCOPED(cal_map) new_names = {0};
    size_t saved_bytes = 0;
    CAL_EACH (field, all.items, all.count) {
        cal_map_put(&taken, **field, NULL);
        if (strlen(**field) > MOST_KEPT_LENGTH && !cal_map_has(kept, **field)) {
            saved_bytes += strlen(**field) - SHORT_LENGTH;
            cal_map_put(&new_names, **field, NULL);
        }
    }
    if (saved_bytes < least_bytes)
        return 0;
    size_t count = 0;
    CAL_EACH (field, all.items, all.count) {
        if (!cal_map_has(&new_names, **field) || cal_map_get(&new_names, **field))
            continue;
        char *name = short_name(model->arena, **field);
        if (cal_map_has(&taken, name))
            continue;
        cal_map_put(&taken, name, NULL);
        cal_map_put(&new_names, **field, name);
        count++;
    }
    rename_all(model, &all, &new_names);
    return count;
}

void cal_names_restore(cal_model *model, const cal_model *original)
{
    CAL_SCOPED(fields) known = fields_of(original);
    CAL_SCOPED(fields) all = fields_of(model);
    CAL_SCOPED(cal_map) long_names = {0};
    CAL_EACH (field, known.items, known.count)
        if (strlen(**field) > MOST_KEPT_LENGTH)
            cal_map_put(&long_names, short_name(model->arena, **field), **field);
    rename_all(model, &all, &long_names);
}
