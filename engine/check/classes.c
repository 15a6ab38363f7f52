#include "engine/check/classes.h"

#include <math.h>

/* An output with no class axis holds the class itself. `allowed` may rule classes out. */
static double class_at(const float *values, cal_axis_layout around, size_t position,
                       const float *allowed)
{
    if (around.size == 1)
        return values[position];
    values += position / around.inner * around.size * around.inner + position % around.inner;
    size_t best = 0;
    float highest = -INFINITY;
    for (size_t i = 0; i < around.size; i++)
        if (values[i * around.inner] > highest && !(allowed && allowed[i] == 0)) {
            highest = values[i * around.inner];
            best = i;
        }
    return (double)best;
}

static cal_status check_label(double label, cal_axis_layout around, const cal_comparison *pair,
                              cal_error *err)
{
    if (label == floor(label) && (around.size == 1 || label < (double)around.size))
        return CAL_OK;
    return cal_fail(err, CAL_INVALID, "invalid_labels",
                    "the label %g is not one of the %zu classes of output '%s'; labels are class "
                    "numbers from 0, and negative ones are passed over",
                    label, around.size, pair->expected->name);
}

/* Labels are a class for each position, or one-hot with the output's own shape. */
static cal_status lay_out_labels(const cal_comparison *pair, cal_axis_layout classes, size_t real,
                                 cal_axis_layout *out, cal_error *err)
{
    const cal_tensor *labels = &pair->batch->labels.items[0];
    size_t count = cal_shape_count(&labels->shape), positions = classes.outer * classes.inner;
    *out = count == real * positions ? (cal_axis_layout){1, 1, positions} : classes;
    if (count == real * positions * out->size)
        return CAL_OK;
    return cal_fail(err, CAL_INVALID, "invalid_labels",
                    "labels of shape %s do not fit output '%s' of shape %s; give one class number "
                    "for each prediction, or name another `output`",
                    cal_shape_text(&labels->shape).text, pair->expected->name,
                    cal_shape_text(&pair->expected->shape).text);
}

cal_status cal_add_classes(cal_error_sums *sums, const cal_comparison *pair, cal_value_pair values,
                           cal_axis_layout classes, size_t row, size_t rows, cal_error *err)
{
    cal_axis_layout of_labels = {0};
    CAL_AUTO float *labels = NULL;
    if (pair->labelled) {
        CAL_TRY(lay_out_labels(pair, classes, rows, &of_labels, err));
        cal_tensor own = pair->batch->labels.items[0];
        size_t count = of_labels.outer * of_labels.size * of_labels.inner;
        own.data = (uint8_t *)own.data + row * count * cal_dtype_bytes(own.dtype);
        labels = cal_values_as_floats(&own, count, err);
        if (!labels)
            return CAL_NO_MEMORY;
    }
    /* With two axes the tokens are the classes, as for a span's start. */
    const float *allowed = pair->expected->shape.rank == 2 ? values.mask : NULL;
    double compared = 0, same = 0, labelled = 0, correct = 0, reference_correct = 0;
    for (size_t i = 0; i < classes.outer * classes.inner; i++) {
        if (values.mask && !allowed && classes.size > 1 && values.mask[i] == 0)
            continue;
        double expected = class_at(values.expected, classes, i, allowed);
        double actual = class_at(values.actual, classes, i, allowed);
        compared++;
        same += expected == actual;
        cal_ratio_add(&sums->figures[CAL_ANSWER], expected, 1);
        double label = labels ? class_at(labels, of_labels, i, NULL) : -1;
        if (label < 0)
            continue;
        CAL_TRY(check_label(label, classes, pair, err));
        labelled++;
        correct += actual == label;
        reference_correct += expected == label;
    }
    cal_ratio_add(&sums->figures[CAL_SAME_CLASS], same, compared);
    if (labels) {
        cal_ratio_add(&sums->figures[CAL_GUESSED],
                      classes.size > 1 ? labelled / (double)classes.size : 0, labelled);
        cal_ratio_add(&sums->figures[CAL_CORRECT], correct, labelled);
        cal_ratio_add(&sums->figures[CAL_REFERENCE_CORRECT], reference_correct, labelled);
        cal_ratio_add(&sums->figures[CAL_CORRECT_LOST], reference_correct - correct, labelled);
    }
    return CAL_OK;
}
