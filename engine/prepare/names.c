#include "engine/base/json.h"
#include "engine/prepare/passes.h"

typedef struct scope {
    const struct scope *outer;
    cal_map names; /* as written to as renamed */
} scope;

typedef struct {
    cal_model *model;
    cal_map tensors; /* every name given out so far */
    cal_error *err;
} namer;

static void scope_clear(scope *inner)
{
    cal_map_clear(&inner->names);
}

/* The name itself if it is valid UTF-8 and not in `taken`, else a fresh one like it. */
static char *claim(cal_model *model, cal_map *taken, char *name)
{
    json_auto_t *text = cal_json_text(name);
    if (!cal_equal(json_string_value(text), name) || cal_map_has(taken, name))
        name = cal_model_fresh_name(model, "%s", json_string_value(text));
    cal_map_put(taken, name, NULL);
    return name;
}

static cal_status define(namer *work, scope *inner, char **name)
{
    if (!**name)
        return CAL_OK;
    if (cal_map_has(&inner->names, *name))
        return cal_fail(work->err, CAL_INVALID, "invalid_model",
                        "the model defines the tensor '%s' twice; export it again", *name);
    char *unique = claim(work->model, &work->tensors, *name);
    cal_map_put(&inner->names, *name, unique);
    *name = unique;
    return CAL_OK;
}

static void resolve(const scope *inner, char **name)
{
    for (; inner; inner = inner->outer)
        if (cal_map_has(&inner->names, *name)) {
            *name = cal_map_get(&inner->names, *name);
            return;
        }
}

static cal_status name_tensors(namer *work, cal_graph *graph, const scope *outer)
{
    CAL_SCOPED(scope) inner = {.outer = outer};
    CAL_SCOPED(cal_map) inputs = {0};
    CAL_EACH (input, graph->input, graph->n_input) {
        cal_map_put(&inputs, (*input)->name, NULL);
        CAL_TRY(define(work, &inner, &(*input)->name));
    }
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        if (!cal_map_has(&inputs, (*initializer)->name)) /* else it is that input's default */
            CAL_TRY(define(work, &inner, &(*initializer)->name));
    CAL_EACH (node, graph->node, graph->n_node)
        CAL_EACH (output, (*node)->output, (*node)->n_output)
            CAL_TRY(define(work, &inner, output));

    CAL_EACH (output, graph->output, graph->n_output)
        resolve(&inner, &(*output)->name);
    CAL_EACH (info, graph->value_info, graph->n_value_info)
        resolve(&inner, &(*info)->name);
    CAL_EACH (node, graph->node, graph->n_node) {
        CAL_EACH (input, (*node)->input, (*node)->n_input)
            resolve(&inner, input);
        CAL_EACH (attribute, (*node)->attribute, (*node)->n_attribute)
            if ((*attribute)->g)
                CAL_TRY(name_tensors(work, (*attribute)->g, &inner));
    }
    return CAL_OK;
}

static void name_nodes(cal_model *model)
{
    size_t graph_count = 0, number = 0;
    CAL_AUTO cal_graph **graphs = cal_model_graphs(model, &graph_count);
    CAL_SCOPED(cal_map) taken = {0};
    CAL_EACH (graph, graphs, graph_count) {
        if (!(*graph)->name || !*(*graph)->name)
            (*graph)->name = "graph";
        CAL_EACH (item, (*graph)->node, (*graph)->n_node) {
            cal_node *node = *item;
            if (!node->name || !*node->name)
                node->name = cal_model_fresh_name(model, "%s_%zu", node->op_type, number);
            node->name = claim(model, &taken, node->name);
            if (cal_domain_is_default(node->domain))
                node->domain = NULL;
            number++;
        }
    }
}

static cal_status check_ports(Onnx__ValueInfoProto **ports, size_t count, cal_error *err)
{
    CAL_EACH (port, ports, count) {
        json_auto_t *text = cal_json_text((*port)->name);
        if (!cal_equal(json_string_value(text), (*port)->name))
            return cal_fail(err, CAL_INVALID, "unsupported_model",
                            "the name of the model's input or output '%s' is not valid UTF-8; "
                            "rename it",
                            json_string_value(text));
    }
    return CAL_OK;
}

cal_status cal_name_everything(cal_model *model, cal_error *err)
{
    cal_graph *graph = model->proto->graph;
    CAL_TRY(check_ports(graph->input, graph->n_input, err));
    CAL_TRY(check_ports(graph->output, graph->n_output, err));
    name_nodes(model);
    namer work = {.model = model, .err = err};
    cal_status status = name_tensors(&work, graph, NULL);
    cal_map_clear(&work.tensors);
    if (status == CAL_OK)
        cal_model_tidy(model);
    return status;
}
