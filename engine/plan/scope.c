#include "engine/plan/scope.h"

#include "engine/base/json.h"
#include "engine/graph/edit.h"
#include "engine/graph/quantizers.h"
#include "engine/recipe/patterns.h"

/* A node that a rule can match: a live one, or one that preparation folded away. */
typedef struct {
    const char *name, *type;
    const cal_op *op; /* NULL when nothing took it in */
} candidate;

typedef struct {
    const cal_network *network;
    const char *field;
    bool validate;
    candidate *candidates;
    size_t count;
    bool *matched; /* by operator */
} matcher;

static void matcher_clear(matcher *self)
{
    free(self->candidates);
    free(self->matched);
}

static const cal_op *heir_of(const cal_network *network, const json_t *folded, const char *name)
{
    for (size_t hops = 0; name && hops <= json_object_size(folded); hops++) {
        const cal_op *op = cal_network_find_op(network, name);
        if (op)
            return op;
        name = cal_json_string_at(json_object_get(folded, name), "into");
    }
    return NULL;
}

static matcher matcher_open(const cal_network *network, const json_t *folded, const char *field)
{
    const cal_index *index = network->index;
    matcher self = {network, field, true, .matched = cal_alloc(index->op_count, sizeof(bool))};
    CAL_EACH (op, index->ops, index->op_count)
        CAL_PUSH(self.candidates, self.count, (candidate){op->node->name, op->node->op_type, op});
    const char *name;
    json_t *entry;
    json_object_foreach ((json_t *)folded, name, entry) {
        const char *type = cal_json_string_at(entry, "type");
        const cal_op *heir = heir_of(network, folded, cal_json_string_at(entry, "into"));
        CAL_PUSH(self.candidates, self.count, (candidate){name, type ? type : "", heir});
    }
    return self;
}

static cal_status unmatched(const matcher *self, const char *rule, const char *text, cal_error *err)
{
    if (!self->validate)
        return CAL_OK;
    CAL_AUTO const char **known = cal_alloc(self->count + 1, sizeof(char *));
    for (size_t i = 0; i < self->count; i++)
        known[i] = cal_equal(rule, "type") ? self->candidates[i].type : self->candidates[i].name;
    const char *nearest = cal_nearest_name(text, known);
    return cal_fail(err, CAL_INVALID, "scope_unmatched",
                    "the %s '%.300s' in %s matches no node%s%s%s; GET /v1/models/{id}/nodes lists "
                    "them",
                    rule, text, self->field, nearest ? " (the nearest is '" : "",
                    nearest ? nearest : "", nearest ? "')" : "");
}

/* Sets marks[op->id] for what one name, type or pattern matches. */
static cal_status match_rule(const matcher *self, const char *rule, const char *text, bool *marks,
                             cal_error *err)
{
    CAL_OWNED(cal_pattern) pattern = NULL;
    if (cal_equal(rule, "pattern")) {
        pattern = cal_pattern_compile(text, err);
        if (!pattern)
            return CAL_INVALID;
    }
    bool by_type = cal_equal(rule, "type"), any = false;
    CAL_EACH (node, self->candidates, self->count) {
        bool matches = cal_equal(text, by_type ? node->type : node->name);
        if (pattern)
            CAL_TRY(cal_pattern_match(pattern, node->name, &matches, err));
        any |= matches;
        /* A type means that operator alone, not the layers that took one in. */
        if (matches && node->op && (!by_type || cal_equal(text, node->op->node->op_type)))
            marks[node->op->id] = true;
    }
    return any ? CAL_OK : unmatched(self, rule, text, err);
}

static cal_status match_rules(const matcher *self, const char *rule, const json_t *texts,
                              bool *marks, cal_error *err)
{
    for (size_t i = 0; i < json_array_size(texts); i++)
        CAL_TRY(match_rule(self, rule, json_string_value(json_array_get(texts, i)), marks, err));
    return CAL_OK;
}

static cal_status match_subgraph(matcher *self, const json_t *subgraph, cal_error *err)
{
    const cal_index *index = self->network->index;
    CAL_AUTO bool *after = cal_alloc(index->op_count, sizeof *after);
    CAL_AUTO bool *before = cal_alloc(index->op_count, sizeof *before);
    CAL_TRY(match_rules(self, "name", json_object_get(subgraph, "inputs"), after, err));
    CAL_TRY(match_rules(self, "name", json_object_get(subgraph, "outputs"), before, err));
    for (size_t id = 0; id < index->op_count; id++)
        CAL_EACH (input, index->ops[id].inputs, index->ops[id].node->n_input)
            if (*input && (*input)->producer)
                after[id] |= after[(*input)->producer->id];
    bool any = false;
    for (size_t id = index->op_count; id-- > 0;) {
        CAL_EACH (input, index->ops[id].inputs, index->ops[id].node->n_input)
            if (*input && (*input)->producer)
                before[(*input)->producer->id] |= before[id];
        self->matched[id] |= after[id] && before[id];
        any |= after[id] && before[id];
    }
    if (any || !self->validate)
        return CAL_OK;
    CAL_AUTO char *text = json_dumps(subgraph, 0);
    return cal_fail(err, CAL_INVALID, "scope_unmatched",
                    "the subgraph %.600s in %s holds no node: no path leads from its inputs to its "
                    "outputs",
                    text ? text : "", self->field);
}

static cal_status match_scope(matcher *self, const json_t *scope, cal_error *err)
{
    self->validate = !json_is_false(json_object_get(scope, "validate"));
    CAL_TRY(match_rules(self, "name", json_object_get(scope, "names"), self->matched, err));
    CAL_TRY(match_rules(self, "type", json_object_get(scope, "types"), self->matched, err));
    CAL_TRY(match_rules(self, "pattern", json_object_get(scope, "patterns"), self->matched, err));
    const json_t *subgraphs = json_object_get(scope, "subgraphs");
    for (size_t i = 0; i < json_array_size(subgraphs); i++)
        CAL_TRY(match_subgraph(self, json_array_get(subgraphs, i), err));
    return CAL_OK;
}

/* An operator that only joins layers is within only_scope when the layers are. */
static bool is_outside(const cal_network *network, const cal_op *op, const bool *matched)
{
    return !matched[op->id] &&
           (network->layer_of[op->id] || cal_role_computes(network->roles[op->id]));
}

/* A trained quantizer, or an operator that has one on each of its activations. */
static bool has_trained_quantizers(const cal_network *network, const cal_op *op)
{
    if (cal_node_quantizes(op->node) || cal_node_dequantizes(op->node))
        return true;
    if (network->layer_of[op->id])
        return network->layer_of[op->id]->trained;
    bool any = false;
    CAL_EACH (input, op->inputs, op->node->n_input) {
        if (cal_is_activation(*input) && !cal_dequantizer_of(*input))
            return false;
        any |= cal_is_activation(*input);
    }
    return any;
}

cal_status cal_scope_exclude(const cal_network *network, const json_t *folded,
                             const cal_recipe *recipe, cal_map *reasons, cal_error *err)
{
    const struct {
        const char *field;
        char *reason;
        const json_t *scope;
        bool inverted;
    } scopes[] = {
        {"only_scope", "it is outside only_scope", recipe->only_scope, true},
        {"ignored_scope", "it is in ignored_scope", recipe->ignored_scope, false},
    };
    CAL_EACH (op, network->index->ops, network->index->op_count)
        if (has_trained_quantizers(network, op))
            cal_map_put(reasons, op->node->name,
                        "it keeps the quantizers that it was trained with");
    for (size_t i = 0; i < CAL_COUNT(scopes); i++) {
        if (!scopes[i].scope)
            continue;
        CAL_SCOPED(matcher) self = matcher_open(network, folded, scopes[i].field);
        CAL_TRY(match_scope(&self, scopes[i].scope, err));
        CAL_EACH (op, network->index->ops, network->index->op_count)
            if (scopes[i].inverted ? is_outside(network, op, self.matched) : self.matched[op->id])
                cal_map_put(reasons, op->node->name, scopes[i].reason);
    }
    return CAL_OK;
}

cal_status cal_scope_find_node(const cal_network *network, const json_t *folded, const char *field,
                               const char *name, const cal_op **out, cal_error *err)
{
    *out = heir_of(network, folded, name);
    if (*out || json_object_get(folded, name))
        return CAL_OK;
    CAL_SCOPED(matcher) self = matcher_open(network, folded, field);
    return unmatched(&self, "name", name, err);
}
