#include "engine/check/rows.h"

#include "engine/base/text.h"
#include "engine/check/values.h"
#include "engine/graph/edit.h"
#include "engine/graph/index.h"

#include <math.h>

/* What is known of a tensor's rows: their number, or one of these. */
enum { NO_ROWS = 0, SOME_ROWS = -1, SUPPRESSED_ROWS = -2 };

enum {
    LEAST_ROWS = 10,   /* a shorter TopK picks experts or classes, whose order matters */
    MOST_COLUMNS = 32, /* of one output. A wider row is a mask or a descriptor, and finds nothing */
};

/* Two rows are one thing if whole numbers are equal, scores are this close, and other values are
 * within this share of their column's largest. */
static const double SCORE_TOLERANCE = 0.05, VALUE_TOLERANCE = 0.025;

/* Losing a share of the rows counts as an error of half that share, so a fifth is 20 dB. */
static const double LOST_WEIGHT = 0.5;

static int64_t merge_rows(int64_t a, int64_t b)
{
    return a == NO_ROWS || b == NO_ROWS ? a + b : CAL_MIN(a, b);
}

/* The reference of an evaluation has not been prepared, so it may still have Constant nodes. */
static int64_t top_count(const cal_op *op)
{
    const cal_value *count = cal_op_input(op, 1);
    const cal_initializer *constant = count ? count->constant : NULL;
    if (count && count->producer && cal_node_is(count->producer->node, "Constant") &&
        cal_attr(count->producer->node, "value"))
        constant = cal_attr(count->producer->node, "value")->t;
    cal_tensor view = constant ? cal_initializer_view(constant) : (cal_tensor){0};
    return view.data && cal_shape_count(&view.shape) == 1 ? (int64_t)cal_tensor_at(&view, 0)
                                                          : cal_attr_int(op->node, "k", SOME_ROWS);
}

static int64_t rows_after(const cal_op *op, int64_t rows)
{
    const char *type = op->node->op_type;
    if (cal_equal(type, "NonMaxSuppression"))
        return SUPPRESSED_ROWS;
    if (cal_equal(type, "TopK") && rows != SUPPRESSED_ROWS) {
        int64_t count = top_count(op);
        return count == SOME_ROWS || count >= LEAST_ROWS ? count : rows;
    }
    if (cal_is_one_of(type, CAL_NAMES("NonZero", "Compress")) && rows > 0)
        return SOME_ROWS;
    /* An exporter also sorts a batch by length before a recurrent layer, and restores it after. */
    if (rows == SOME_ROWS &&
        cal_is_one_of(type, CAL_NAMES("MatMul", "Gemm", "Conv", "LSTM", "GRU")))
        return NO_ROWS;
    bool forgets_order =
        cal_is_one_of(type, CAL_NAMES("Shape", "Size", "OneHot", "ReduceSum", "ReduceMean"));
    return forgets_order ? NO_ROWS : rows;
}

/* By value. The caller frees it. */
static int64_t *trace_rows(const cal_index *index)
{
    int64_t *rows = cal_alloc(index->value_count + 1, sizeof *rows), nested = NO_ROWS;
    CAL_EACH (op, index->ops, index->op_count) {
        bool has_body = cal_is_one_of(op->node->op_type, CAL_NAMES("If", "Loop"));
        int64_t given = has_body ? nested : NO_ROWS;
        CAL_EACH (input, op->inputs, op->node->n_input)
            given = *input ? merge_rows(given, rows[(*input)->id]) : given;
        given = rows_after(op, given);
        CAL_EACH (output, op->outputs, op->node->n_output)
            if (*output)
                rows[(*output)->id] = given;
        bool in_body = op->graph != index->ops[index->op_count - 1].graph;
        nested = in_body ? merge_rows(nested, given) : NO_ROWS;
    }
    return rows;
}

static bool has_rows_like(const cal_shape *shape, const cal_shape *other, int axis)
{
    return shape->rank > axis && shape->dims[0] == other->dims[0] &&
           shape->dims[axis] == other->dims[axis];
}

int cal_rows_find(const cal_model *model, const cal_tensors *outputs, bool *listed)
{
    CAL_OWNED(cal_index) index = cal_index_create(model);
    CAL_AUTO int64_t *traced = trace_rows(index);
    const cal_shape *widest = NULL;
    int64_t rows = NO_ROWS;
    for (size_t i = 0; i < outputs->count; i++) {
        const cal_value *value = cal_index_find(index, outputs->items[i].name);
        const cal_shape *shape = &outputs->items[i].shape;
        listed[i] = value && traced[value->id] != NO_ROWS;
        if (listed[i] && shape->rank <= 3 && shape->rank > (widest ? widest->rank : 0)) {
            widest = shape;
            rows = traced[value->id];
        }
    }
    int axis =
        widest && (widest->rank == 3 || (widest->rank == 2 && widest->dims[1] == rows && rows > 0));
    if (!widest || (rows > 0 && widest->dims[axis] != rows))
        axis = -1;
    for (size_t i = 0; i < outputs->count; i++)
        listed[i] = listed[i] && axis >= 0 && has_rows_like(&outputs->items[i].shape, widest, axis);
    return axis;
}

/* One model's rows for one sample, with the narrow outputs side by side. */
typedef struct {
    float *values;
    size_t rows, columns;
} table;

static void table_clear(table *self)
{
    free(self->values);
}

static size_t row_width(const cal_shape *shape, int axis)
{
    size_t width = 1;
    for (int i = axis + 1; i < shape->rank; i++)
        width *= (size_t)shape->dims[i];
    return width;
}

static cal_status read_table(const cal_row_source *sources, size_t count, bool actual, int axis,
                             size_t sample, table *out, cal_error *err)
{
    out->rows = (size_t)(actual ? sources->actual : sources->expected)->shape.dims[axis];
    CAL_EACH (source, sources, count) {
        size_t width = row_width(&source->expected->shape, axis);
        out->columns += width <= MOST_COLUMNS ? width : 0;
    }
    out->values = cal_try_alloc(out->rows * out->columns + 1, sizeof *out->values, err);
    if (!out->values)
        return CAL_NO_MEMORY;
    float *next = out->values;
    for (size_t row = sample * out->rows; row < (sample + 1) * out->rows; row++)
        CAL_EACH (source, sources, count) {
            size_t width = row_width(&source->expected->shape, axis);
            for (size_t i = 0; width <= MOST_COLUMNS && i < width; i++)
                *next++ = (float)cal_tensor_at(actual ? source->actual : source->expected,
                                               row * width + i);
        }
    return CAL_OK;
}

/* Fills in each column's tolerance. Returns the column of scores that the rows are sorted by, or
 * `columns` if there is none. */
static size_t survey_columns(const table *rows, double *tolerances)
{
    size_t scores = rows->columns;
    for (size_t column = rows->columns; column-- > 0;) {
        bool whole = true, is_score = true, falls = true;
        double peak = 0, before = INFINITY;
        for (size_t row = 0; row < rows->rows; row++) {
            double value = rows->values[row * rows->columns + column];
            whole &= value == floor(value);
            is_score &= cal_is_score(value);
            falls &= value <= before;
            peak = fmax(peak, fabs(value));
            before = value;
        }
        tolerances[column] = whole ? 0.5 : is_score ? SCORE_TOLERANCE : VALUE_TOLERANCE * peak;
        scores = is_score && falls && !whole && rows->rows >= LEAST_ROWS ? column : scores;
    }
    return scores;
}

/* The nearest row that is within the tolerances and not taken, or `others->rows`. */
static size_t find_row(const float *row, const table *others, const double *tolerances,
                       const bool *taken)
{
    size_t best = others->rows;
    double least = INFINITY;
    for (size_t other = 0; other < others->rows; other++) {
        const float *values = others->values + other * others->columns;
        double distance = taken[other] ? INFINITY : 0;
        for (size_t i = 0; i < others->columns && distance < least; i++) {
            double apart = fabs((double)row[i] - values[i]) / tolerances[i];
            distance += apart <= 1 ? apart * apart : INFINITY;
        }
        best = distance < least ? other : best;
        least = fmin(least, distance);
    }
    return best;
}

/* A list of fixed length is filled up with rows that nobody reads, so each counts by its score. */
static double weight_of(const table *rows, size_t row, size_t scores)
{
    return scores < rows->columns ? fmin(fmax(rows->values[row * rows->columns + scores], 0), 1)
                                  : 1;
}

/* Gives each expected row its partner, or `actual->rows`. Returns the share that was lost. */
static double pair_rows(const table *expected, const table *actual, size_t *partners,
                        cal_ratio *found)
{
    CAL_AUTO double *tolerances = cal_alloc(expected->columns + 1, sizeof *tolerances);
    CAL_AUTO bool *taken = cal_alloc(actual->rows + 1, sizeof *taken);
    size_t scores = survey_columns(expected, tolerances);
    double both = 0, lost = 0, invented = 0;
    for (size_t row = 0; row < expected->rows; row++) {
        partners[row] =
            find_row(expected->values + row * expected->columns, actual, tolerances, taken);
        taken[partners[row]] = true;
        *(partners[row] < actual->rows ? &both : &lost) += weight_of(expected, row, scores);
    }
    for (size_t row = 0; row < actual->rows; row++)
        invented += taken[row] ? 0 : weight_of(actual, row, scores);
    double all = both + fmax(lost, invented);
    cal_ratio_add(found, both, all);
    return all > 0 ? 1 - both / all : 0;
}

static void write_rows(const cal_row_source *source, int axis, size_t sample,
                       const size_t *partners, double lost, float *out)
{
    size_t width = row_width(&source->expected->shape, axis);
    size_t rows = (size_t)source->expected->shape.dims[axis],
           others = (size_t)source->actual->shape.dims[axis];
    bool is_float = cal_dtype_is_float(source->expected->dtype);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0, at = (sample * rows + row) * width; i < width; i++, at++) {
            double expected = cal_tensor_at(source->expected, at), value = expected + !is_float;
            if (partners[row] < others)
                value =
                    cal_tensor_at(source->actual, (sample * others + partners[row]) * width + i);
            out[at] = (float)(is_float ? value - LOST_WEIGHT * lost * expected : value);
        }
}

static cal_status check_shapes(const cal_row_source *sources, size_t count, int axis,
                               cal_error *err)
{
    CAL_EACH (source, sources, count) {
        const cal_shape *expected = &source->expected->shape, *actual = &source->actual->shape;
        if (!has_rows_like(expected, &sources->expected->shape, axis) ||
            !has_rows_like(actual, &sources->actual->shape, axis) ||
            row_width(expected, axis) != row_width(actual, axis) ||
            (axis && expected->dims[0] != actual->dims[0]))
            return cal_fail(
                err, CAL_INVALID, "models_differ",
                "the output '%s' is %s in the reference and %s in the model, and its rows "
                "cannot be paired with those of '%s'; choose another metric",
                source->expected->name, cal_shape_text(expected).text, cal_shape_text(actual).text,
                sources->expected->name);
    }
    return CAL_OK;
}

cal_status cal_rows_match(const cal_row_source *sources, size_t count, int axis, size_t samples,
                          cal_tensors *ordered, cal_ratio *found, cal_error *err)
{
    CAL_TRY(check_shapes(sources, count, axis, err));
    CAL_EACH (source, sources, count)
        CAL_TRY(cal_tensors_add(ordered, source->expected->name, CAL_F32, &source->expected->shape,
                                NULL, err));
    size_t lists = axis ? (size_t)sources->expected->shape.dims[0] : 1;
    for (size_t sample = 0; sample < lists; sample++) {
        CAL_SCOPED(table) expected = {0};
        CAL_SCOPED(table) actual = {0};
        CAL_TRY(read_table(sources, count, false, axis, sample, &expected, err));
        CAL_TRY(read_table(sources, count, true, axis, sample, &actual, err));
        CAL_AUTO size_t *partners = cal_alloc(expected.rows + 1, sizeof *partners);
        cal_ratio repeated = {0};
        double lost = pair_rows(&expected, &actual, partners, sample < samples ? found : &repeated);
        for (size_t i = 0; i < count; i++)
            write_rows(&sources[i], axis, sample, partners, lost, ordered->items[i].data);
    }
    return CAL_OK;
}
