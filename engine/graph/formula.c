/* A backtracking search that reads the formula's text as it goes. A goal is a term and the tensor
 * that must match it. Each step takes the first goal, puts its operands' goals before the rest, and
 * undoes what it bound if the rest fails. The depth of recursion follows from the formula alone. */
#include "engine/graph/formula.h"

#include "engine/graph/edit.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MOST_OPERANDS = 12 };

typedef struct goal {
    const char *term;
    const cal_value *value; /* NULL for an input that is absent */
    const cal_op *reader;   /* NULL for the root */
    bool starred;
    const struct goal *next;
} goal;

typedef struct {
    const char *formula;
    cal_match_options options;
    cal_match match;
    size_t progress; /* the operators matched so far, starred ones too */
} search;

static bool solve(search *self, const goal *goals);

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " ");
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == '.')
        length++;
    return length;
}

static bool same_word(const char *a, const char *b)
{
    size_t length = word_length(a);
    return length == word_length(b) && !strncmp(a, b, length);
}

/* The first of these characters outside brackets, or the end of the text. */
static const char *find_outside(const char *text, const char *stops)
{
    for (int depth = 0; *text && (depth || !strchr(stops, *text)); text++)
        depth += (*text == '(' || *text == '{') - (*text == ')' || *text == '}');
    return text;
}

__attribute__((format(printf, 3, 4))) static bool miss(search *self, size_t closeness,
                                                       const char *format, ...)
{
    cal_miss *nearest = self->options.miss;
    if (!nearest || closeness <= nearest->closeness)
        return false;
    nearest->closeness = closeness;
    int length = snprintf(nearest->why, sizeof nearest->why, "at the node '%.100s', ",
                          self->match.root->node->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(nearest->why + length, sizeof nearest->why - (size_t)length, format, arguments);
    va_end(arguments);
    return false;
}

static bool miss_term(search *self, const goal *at, const char *term)
{
    const cal_value *value = at->value;
    const char *found = !value            ? "nothing"
                        : value->producer ? value->producer->node->op_type
                        : value->constant ? "a constant"
                                          : "an input";
    return at->reader && miss(self, self->progress, "%.40s reads %.40s where the formula has %.*s",
                              at->reader->node->op_type, found, (int)strcspn(term, "(,)|;"), term);
}

static bool is_number(const goal *at)
{
    const cal_value *value = at->value;
    if (!at->reader || !value || !value->constant || !cal_dtype_bytes(value->dtype) ||
        cal_shape_count(&value->shape) != 1)
        return false;
    int rank = 1;
    CAL_EACH (operand, at->reader->inputs, at->reader->node->n_input)
        if (*operand && *operand != value)
            rank = CAL_MAX(rank, (*operand)->shape.rank);
    return value->shape.rank <= rank;
}

static double number_of(const cal_value *value)
{
    cal_tensor tensor = cal_initializer_view(value->constant);
    return cal_tensor_at(&tensor, 0);
}

static bool is_about(double number, double wanted)
{
    return 2 * wanted == rint(2 * wanted) ? number == wanted
                                          : fabs(number - wanted) < 1e-3 * fabs(wanted);
}

/* An attribute's integers. They are in *single if there is just one, and NULL if it is absent. */
static const int64_t *integers_of(const cal_op *op, const char *name, int64_t *single,
                                  size_t *count)
{
    const Onnx__AttributeProto *attribute = cal_attr(op->node, name);
    const cal_value *axes = cal_equal(name, "axes") ? cal_op_input(op, 1) : NULL;
    if (attribute && attribute->n_ints) {
        *count = attribute->n_ints;
        return attribute->ints;
    }
    if (axes && axes->constant && axes->dtype == CAL_I64) {
        *count = cal_shape_count(&axes->shape);
        return cal_initializer_view(axes->constant).data;
    }
    bool on_last = cal_node_is_any(
        op->node, CAL_NAMES("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"));
    int64_t usual = cal_equal(name, "axis") ? -on_last : cal_equal(name, "keepdims");
    *single = attribute ? attribute->i : usual;
    *count = 1;
    return cal_equal(name, "axes") ? NULL : single;
}

/* `text` is the list after the opening brace. */
static bool has_attributes(const cal_op *op, const char *text)
{
    const cal_value *counted =
        cal_node_is(op->node, "Unsqueeze") ? op->outputs[0] : cal_op_input(op, 0);
    int rank = counted ? counted->shape.rank : -1;
    while (*(text = skip_spaces(text)) != '}') {
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)word_length(text), text);
        int64_t single = 0;
        size_t count = 0, at = 0;
        const int64_t *integers = integers_of(op, name, &single, &count);
        bool is_axis = rank > 0 && cal_is_one_of(name, CAL_NAMES("axis", "axes"));
        for (text += strlen(name); *text == '=' || *text == ','; at++) {
            char *end = NULL;
            int64_t wanted = strtoll(text + 1, &end, 10);
            text = end;
            if (!integers || at >= count ||
                (is_axis ? (integers[at] % rank - wanted) % rank != 0 : integers[at] != wanted))
                return false;
        }
        if (at != count)
            return false;
    }
    return true;
}

static bool has_type(const cal_node *node, const char *term)
{
    size_t length = cal_domain_is_default(node->domain) ? 0 : strlen(node->domain);
    if (length && (strncmp(term, node->domain, length) != 0 || term[length++] != '.'))
        return false;
    return node->op_type && word_length(term + length) == strlen(node->op_type) &&
           same_word(term + length, node->op_type);
}

static bool holds(const cal_match *match, const cal_op *op)
{
    CAL_EACH (own, match->ops, match->op_count)
        if (*own == op)
            return true;
    return false;
}

/* `term` is at the opening parenthesis. `settings` is how many more inputs the operator may have.
 */
static bool solve_operands(search *self, const goal *at, const char *term, size_t settings)
{
    const cal_op *op = at->value->producer;
    goal operands[MOST_OPERANDS];
    size_t count = 0;
    for (; *term != ')'; term = find_outside(term, ",)")) {
        term = skip_spaces(term + 1);
        assert(*term && count < MOST_OPERANDS);
        if (!strncmp(term, "...", 3)) {
            settings = op->node->n_input;
            continue;
        }
        operands[count] =
            (goal){term, cal_op_input(op, count), op, at->starred, &operands[count + 1]};
        count++;
    }
    assert(count);
    operands[count - 1].next = at->next;
    for (size_t slot = count + settings; slot < op->node->n_input; slot++)
        if (op->inputs[slot])
            return miss(self, self->progress, "%.40s has more inputs than in the formula",
                        op->node->op_type);
    if (solve(self, operands))
        return true;
    if (count != 2 || !cal_node_is_any(op->node, CAL_NAMES("Add", "Mul", "Sum", "Max", "Min", "And",
                                                           "Or", "Equal")))
        return false;
    operands[0].value = cal_op_input(op, 1);
    operands[1].value = cal_op_input(op, 0);
    return solve(self, operands);
}

static bool solve_operator(search *self, const goal *at, const char *term)
{
    const cal_op *op = at->value ? at->value->producer : NULL;
    const char *open = strchr(term, '('), *brace = memchr(term, '{', (size_t)(open - term));
    if (!op || op->outputs[0] != at->value || !has_type(op->node, term) ||
        (brace && !has_attributes(op, brace + 1)))
        return miss_term(self, at, term);
    size_t count = self->match.op_count;
    assert(count < CAL_MOST_MATCHED);
    if ((!at->starred || !at->reader) && !holds(&self->match, op))
        self->match.ops[self->match.op_count++] = op;
    self->progress++;
    if (solve_operands(self, at, open, brace && memmem(brace, (size_t)(open - brace), "axes", 4)))
        return true;
    self->progress--;
    self->match.op_count = count;
    return false;
}

static const char *definition_of(const search *self, const char *name)
{
    for (const char *clause = self->formula; (clause = strchr(clause, ';')); clause++)
        if (same_word(skip_spaces(clause + 1), name))
            return strchr(clause, '=') + 1;
    return NULL;
}

static bool solve_name(search *self, const goal *at, const char *name)
{
    cal_match *match = &self->match;
    const cal_value *bound = cal_match_value(match, name);
    if (!at->value || (bound && bound != at->value))
        return miss_term(self, at, name);
    if (bound || same_word(name, "_"))
        return solve(self, at->next);
    assert(match->name_count < CAL_MOST_MATCHED);
    match->names[match->name_count].name = name;
    match->names[match->name_count++].value = at->value;
    goal defined = *at;
    defined.term = definition_of(self, name);
    if (solve(self, defined.term ? &defined : at->next))
        return true;
    match->name_count--;
    return false;
}

static bool solve_alternative(search *self, goal at, const char *term)
{
    at.starred |= *term == '*';
    term += *term == '*';
    const char *after = term + word_length(term);
    if (isdigit((unsigned char)*term) || *term == '-')
        return is_number(&at) && is_about(number_of(at.value), strtod(term, NULL))
                   ? solve(self, at.next)
                   : miss_term(self, &at, term);
    if (same_word(term, "number") || same_word(term, "constant"))
        return (*term == 'n' ? is_number(&at) : at.value && at.value->constant)
                   ? solve_name(self, &at, after + 1)
                   : miss_term(self, &at, term);
    if (!*after || !strchr("({?", *after))
        return solve_name(self, &at, term);
    if (solve_operator(self, &at, term))
        return true;
    at.term = strchr(term, '(') + 1;
    return *after == '?' && solve(self, &at);
}

/* Why the match may not have this operator, to follow its name. */
static const char *objection(const search *self, const cal_op *op)
{
    if (self->options.kept && cal_map_has(self->options.kept, op->node->name))
        return "is to be left as it is";
    if (op->graph != self->match.root->graph)
        return "lies in another graph";
    CAL_EACH (output, op->outputs, op == self->match.root ? 0 : op->node->n_output) {
        if (*output && (*output)->is_output)
            return "gives an output of the graph";
        CAL_EACH (use, *output ? (*output)->uses : NULL, (*output)->use_count)
            if (!holds(&self->match, use->op))
                return "has other readers";
    }
    return NULL;
}

/* A match that is turned down is nearer than any that is incomplete. */
static bool conclude(search *self)
{
    CAL_EACH (op, self->match.ops, self->match.op_count) {
        const char *why = objection(self, *op);
        if (why)
            return miss(self, SIZE_MAX - 1, "the node '%.100s' %s", (*op)->node->name, why);
    }
    const cal_match_options *options = &self->options;
    const char *why = options->accept ? options->accept(options->user, &self->match) : NULL;
    return !why || miss(self, SIZE_MAX, "%s", why);
}

static bool solve(search *self, const goal *goals)
{
    if (!goals)
        return self->match.op_count && conclude(self);
    for (const char *term = goals->term;; term++) {
        if (solve_alternative(self, *goals, skip_spaces(term)))
            return true;
        term = find_outside(term, "|,);");
        if (*term != '|')
            return false;
    }
}

bool cal_formula_match(const char *formula, const cal_op *root, const cal_match_options *options,
                       cal_match *out)
{
    search self = {formula, options ? *options : (cal_match_options){0}, .match.root = root};
    if (!root->outputs[0] || !solve(&self, &(goal){.term = formula, .value = root->outputs[0]}))
        return false;
    if (out)
        *out = self.match;
    return true;
}

bool cal_formula_gives(const char *formula, const cal_value *value, cal_match *out)
{
    return value && value->producer && value->producer->outputs[0] == value &&
           cal_formula_match(formula, value->producer, NULL, out);
}

const cal_value *cal_match_value(const cal_match *match, const char *name)
{
    CAL_EACH (bound, match->names, match->name_count)
        if (same_word(bound->name, name))
            return bound->value;
    return NULL;
}

const char *cal_match_name(const cal_match *match, const char *name)
{
    const cal_value *value = cal_match_value(match, name);
    return value ? value->name : NULL;
}

const cal_op *cal_match_op(const cal_match *match, const char *name)
{
    const cal_value *value = cal_match_value(match, name);
    return value ? value->producer : NULL;
}

double cal_match_number(const cal_match *match, const char *name, double fallback)
{
    const cal_value *value = cal_match_value(match, name);
    return value ? number_of(value) : fallback;
}
