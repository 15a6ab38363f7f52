/* Dead code removal and ordering. Each graph is handled alone, by name, so names need not be unique
 * across graphs. A cycle is left for the runtime to report. */
#include "engine/base/map.h"
#include "engine/graph/edit.h"

typedef struct {
    const char **items;
    size_t count;
} name_list;

typedef struct {
    cal_node *node;
    name_list reads;
    size_t next_read;
    bool live, seen;
} entry;

typedef struct {
    entry *entries;
    size_t count;
    cal_map producers; /* tensor name to entry */
    cal_map needed;    /* the names that live nodes and outputs read */
    entry **stack;
} worklist;

static void add_reads(const cal_node *node, name_list *reads)
{
    CAL_EACH (input, node->input, node->n_input)
        if (**input)
            CAL_PUSH(reads->items, reads->count, *input);
    CAL_EACH (attribute, node->attribute, node->n_attribute) {
        const cal_graph *body = (*attribute)->g;
        if (!body)
            continue;
        CAL_EACH (inner, body->node, body->n_node)
            add_reads(*inner, reads);
        CAL_EACH (output, body->output, body->n_output)
            CAL_PUSH(reads->items, reads->count, (*output)->name);
    }
}

static void worklist_fill(worklist *work, const cal_graph *graph)
{
    work->count = graph->n_node;
    work->entries = cal_alloc(work->count + 1, sizeof *work->entries);
    work->stack = cal_alloc(work->count + 1, sizeof(entry *));
    for (size_t i = 0; i < work->count; i++) {
        entry *item = &work->entries[i];
        item->node = graph->node[i];
        add_reads(item->node, &item->reads);
        CAL_EACH (output, item->node->output, item->node->n_output)
            cal_map_put(&work->producers, *output, item);
    }
}

static void worklist_clear(worklist *work)
{
    CAL_EACH (item, work->entries, work->count)
        free(item->reads.items);
    free(work->entries);
    free(work->stack);
    cal_map_clear(&work->producers);
    cal_map_clear(&work->needed);
}

static void make_live(worklist *work, entry *item, size_t *depth)
{
    if (item && !item->live) {
        item->live = true;
        work->stack[(*depth)++] = item;
    }
}

static void need(worklist *work, const char *name, size_t *depth)
{
    cal_map_put(&work->needed, name, NULL);
    make_live(work, cal_map_get(&work->producers, name), depth);
}

static void mark_live(worklist *work, const cal_graph *graph)
{
    size_t depth = 0;
    CAL_EACH (output, graph->output, graph->n_output)
        need(work, (*output)->name, &depth);
    CAL_EACH (input, graph->input, graph->n_input)
        need(work, (*input)->name, &depth);
    CAL_EACH (item, work->entries, work->count)
        if (cal_equal(item->node->domain, CAL_DOMAIN))
            make_live(work, item, &depth);
    while (depth) {
        const entry *item = work->stack[--depth];
        CAL_EACH (name, item->reads.items, item->reads.count)
            need(work, *name, &depth);
    }
}

/* Appends a node to the graph after whatever it depends on that is not there yet. */
static void emit(worklist *work, entry *root, cal_graph *graph)
{
    size_t depth = 0;
    work->stack[depth++] = root;
    root->seen = true;
    while (depth) {
        entry *item = work->stack[depth - 1];
        if (item->next_read == item->reads.count) {
            graph->node[graph->n_node++] = item->node;
            depth--;
            continue;
        }
        entry *producer = cal_map_get(&work->producers, item->reads.items[item->next_read++]);
        if (producer && !producer->seen) {
            producer->seen = true;
            work->stack[depth++] = producer;
        }
    }
}

static void drop_unused_declarations(const worklist *work, cal_graph *graph)
{
    size_t kept = 0;
    CAL_EACH (initializer, graph->initializer, graph->n_initializer)
        if (cal_map_has(&work->needed, (*initializer)->name))
            graph->initializer[kept++] = *initializer;
    graph->n_initializer = kept;
    kept = 0;
    CAL_EACH (info, graph->value_info, graph->n_value_info) {
        const entry *producer = cal_map_get(&work->producers, (*info)->name);
        if (producer && producer->live)
            graph->value_info[kept++] = *info;
    }
    graph->n_value_info = kept;
}

static void tidy_graph(cal_graph *graph)
{
    CAL_EACH (node, graph->node, graph->n_node)
        CAL_EACH (attribute, (*node)->attribute, (*node)->n_attribute)
            if ((*attribute)->g)
                tidy_graph((*attribute)->g);
    CAL_SCOPED(worklist) work = {0};
    worklist_fill(&work, graph);
    mark_live(&work, graph);
    graph->n_node = 0;
    CAL_EACH (item, work.entries, work.count)
        if (item->live && !item->seen)
            emit(&work, item, graph);
    drop_unused_declarations(&work, graph);
}

void cal_model_tidy(cal_model *model)
{
    tidy_graph(model->proto->graph);
}
