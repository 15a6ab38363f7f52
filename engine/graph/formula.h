/* Finds the places where a graph computes a formula, such as
 *
 *     "Div(Mul(x, gate), 6) | Mul(x, Div(gate, 6)); gate = Clip(Add(x, 3), 0, 6)"
 *
 * Op(a, b)       The first output of that operator. Operands that commute match in either order.
 *                Other domains are spelled out, as in com.microsoft.Gelu(x).
 * Op(a, ...)     The operator may have more inputs.
 * Op?(a, b)      The same, or just `a`.
 * Op{axis=-1}(a) The operator has these integer attributes, as in {perm=0,2,1 keepdims=1}. Defaults
 *                count, an axis may be counted from either end, and `axes` may be an input.
 * *Op(a)         Others may read it and all inside it, so it stays in the graph.
 * name           Any tensor, and the same one wherever the name recurs. `_` is any tensor.
 * ; name = ...   What that tensor must be.
 * constant(name) An initializer.
 * number(name)   An initializer of one value, which does not raise the rank of the result.
 * 0.5            Such a number. A multiple of a half must be exact, and any other may be a
 *                thousandth off, as it is in a model that was float16.
 * a | b          Either. The first that fits wins.
 *
 * The operators of a match are the root and, unless they are starred, those inside it. They lie in
 * one graph, none of them is kept, and nothing else reads the inner ones. So an edit that replaces
 * the root leaves them all dead. */
#pragma once

#include "engine/graph/index.h"

enum { CAL_MOST_MATCHED = 48 };

typedef struct {
    const cal_op *root;
    const cal_op *ops[CAL_MOST_MATCHED]; /* the root is the first */
    size_t op_count;
    struct {
        const char *name; /* in the formula, so it has no terminator */
        const cal_value *value;
    } names[CAL_MOST_MATCHED];
    size_t name_count;
} cal_match;

/* NULL if the name is in an alternative that was not taken. */
const cal_value *cal_match_value(const cal_match *match, const char *name);
/* The same tensor's name, and its producer. */
const char *cal_match_name(const cal_match *match, const char *name);
const cal_op *cal_match_op(const cal_match *match, const char *name);
double cal_match_number(const cal_match *match, const char *name, double fallback);

/* The attempt that came nearest to a match, over any number of calls. Zero is none. */
typedef struct {
    size_t closeness;
    char why[320];
} cal_miss;

/* All may be NULL. */
typedef struct {
    const cal_map *kept; /* by name: nodes that no match may hold */
    /* Returns NULL to take a match. Or it returns why not, and other ways to match are tried. */
    const char *(*accept)(void *user, const cal_match *match);
    void *user;
    cal_miss *miss;
} cal_match_options;

/* Whether the operator is the root of a match. `options` and `out` may be NULL. */
bool cal_formula_match(const char *formula, const cal_op *root, const cal_match_options *options,
                       cal_match *out);

/* The same for a tensor, which may be NULL, and with no options. */
bool cal_formula_gives(const char *formula, const cal_value *value, cal_match *out);
