/* How to write a pass: define `const cal_pass cal_pass_NAME`, and add ROW(NAME) to table.h.
 *
 * A pass sees the model through an index from before its first edit. It need not delete anything:
 * what no output depends on is dropped when it ends. A tensor may keep its name only if it keeps
 * its values, because statistics and sensitivity go by those names. */
#pragma once

#include "engine/graph/edit.h"
#include "engine/graph/formula.h"
#include "engine/graph/sizes.h"
#include "engine/passes/passes.h"

typedef struct {
    const cal_pass_job *job;
    cal_model *model;
    const cal_index *index;
    cal_graph *graph; /* where new nodes go: the root's, or else the main one */
    /* The least that the new nodes need. Spell all else for the model's present opset, from which
     * it is raised when the pass ends. */
    int opset;
    /* A pass without a formula counts its own rewrites, or says why there were none. */
    size_t rewrites;
    const char *reason;
    json_t *details; /* more members for its entry in the record, or NULL */

    cal_size_facts *sizes; /* made on demand */
    cal_map constants;     /* the names of shared ones, by their values */
    cal_map made;          /* for the pass: whatever else it makes once, by keys of its own */
    json_t *became;
} cal_editor;

typedef struct {
    /* Why the job does not want the pass, or NULL if it does. NULL for a pass that always runs. */
    const char *(*refusal)(const cal_pass_job *job);

    /* `rewrite` gets each match of the formula (engine/graph/formula.h) that overlaps no earlier
     * one. It returns NULL when it has edited the model. Or, before any edit, it returns why it
     * leaves this match alone. The match's nodes that die are recorded as becoming the root, or
     * the new node that makes the root's output. */
    const char *formula;
    const char *(*rewrite)(cal_editor *self, const cal_match *match);

    /* In place of those two, for a pass over the whole model. An error fails the job. */
    cal_status (*run)(cal_editor *self, cal_error *err);

    /* It changes nothing that the runtime computes, so its result need not be run to be trusted. */
    bool only_sheds;

    /* The recipe asks for what it changes in the results, so trials have it and it is never
     * dropped. */
    bool is_in_trials;
} cal_pass;

/* Refusals that several passes have. */
const char *cal_unless_simplifying(const cal_pass_job *job);

/* Adds a node with one output, and gives both short new names. `inputs` is a CAL_NAMES() list. */
cal_node *cal_edit_node(cal_editor *self, const char *op_type, const char *const *inputs);
/* The same, for its output's name. */
const char *cal_edit_apply(cal_editor *self, const char *op_type, const char *const *inputs);

/* Makes a node another operator with these inputs and no attributes. It keeps its name and outputs.
 * Here and above, a type may have a domain, as in "com.microsoft.Gelu", and an input may be "". */
cal_node *cal_edit_become(cal_editor *self, cal_node *node, const char *op_type,
                          const char *const *inputs);

/* Gives the readers of a tensor another one that has the same values. */
void cal_edit_replace(cal_editor *self, const cal_value *value, const char *name);

/* Whether no scope keeps the operator as it is. */
bool cal_edit_may_change(const cal_editor *self, const cal_op *op);

/* Gives the tensor another name at its producer. Its readers are left as they are. */
void cal_edit_rename_output(cal_editor *self, const cal_value *value, const char *name);

/* Declares a tensor of self->graph, in place of any earlier declaration. */
void cal_edit_declare(cal_editor *self, const char *name, cal_dtype dtype, const cal_shape *shape);

/* Records that `heir` does the work of `node` from now on. */
void cal_edit_record(cal_editor *self, const cal_node *node, const cal_node *heir);

/* A fresh name for a float32 tensor, after the operator's output. It is declared with this shape
 * or, for NULL, with none. */
const char *cal_edit_tensor(cal_editor *self, const cal_op *op, const char *suffix,
                            const cal_shape *shape);

/* Adds a float32 constant that is named after the operator, and copies its values. */
const char *cal_edit_floats(cal_editor *self, const cal_op *op, const char *suffix, cal_shape shape,
                            const float *values);

/* An int64 vector, which the pass adds once for all who ask: cal_edit_ints(self, CAL_INTS(0, -1)).
 */
const char *cal_edit_ints(cal_editor *self, const int64_t *values, size_t count);
#define CAL_INTS(...) ((const int64_t[]){__VA_ARGS__}), CAL_COUNT(((const int64_t[]){__VA_ARGS__}))

/* The same for an int64 without axes. */
const char *cal_edit_scalar(cal_editor *self, int64_t value);

/* What is known of a tensor's sizes, and of its values if they are sizes. */
const cal_size_facts *cal_edit_sizes(cal_editor *self, const cal_value *value);
