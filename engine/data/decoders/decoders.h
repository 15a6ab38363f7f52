/* The table of decoders. Each makes a model's inputs of items that are not yet arrays for it, and
 * one item may feed several inputs. Whatever can wait is done when a sample is read. */
#pragma once

#include "engine/data/feed/sample_input.h"

typedef struct cal_decoder {
    /* Whether it would take samples from this table. Columns have been matched by name. */
    bool (*suits)(const cal_binding *binding, const cal_bound_table *part);

    /* Fills the sources that it feeds. If samples are not the table's rows, it counts them. */
    cal_status (*bind)(cal_binding *binding, cal_bound_table *part, cal_error *err);

    /* For the sources that name the decoder. Both are thread-safe. The shape has no batch axis, and
     * the values have the slot's type. */
    cal_status (*describe)(const cal_binding *binding, const cal_sample_input *piece,
                           cal_shape *out, cal_error *err);
    cal_status (*read)(const cal_binding *binding, const cal_sample_input *piece, void *out,
                       cal_error *err);

    const char *remedy; /* for a shape that the input does not take */
} cal_decoder;

extern const cal_decoder cal_raw_decoder, cal_image_decoder, cal_sound_decoder, cal_text_decoder,
    cal_fields_decoder;

const cal_decoder *cal_decoder_for(const cal_binding *binding,
                                   const cal_bound_table *part); /* or NULL */

/* Whether a file of so many bytes is whole samples of the input. */
bool cal_raw_fills(const cal_port *input, size_t size_bytes);

/* Whether the table has the columns that the lone input takes, rather than just any. */
bool cal_fields_fill(const cal_binding *binding, const cal_bound_table *part);

/* Writes `count` values as the slot's type. */
cal_status cal_decoder_write(const cal_sample_input *piece, cal_dtype dtype, const void *values,
                             size_t count, void *out, cal_error *err);

/* The columns that the fit option `columns` names, in the binding's arena. */
cal_status cal_decoder_named_columns(cal_binding *binding, const cal_bound_table *part,
                                     const cal_column ***out, size_t *count, cal_error *err);

/* "a, b, c", cut short if there are many. The caller frees it. */
char *cal_decoder_list_columns(const cal_column *const *columns, size_t count);

/* The text of a table, as rows of one or two texts. */
typedef struct {
    const cal_column **columns;
    size_t count;
} cal_text_columns;

/* With `any_number`, the columns are to be joined rather than paired. */
cal_status cal_text_columns_choose(cal_binding *binding, const cal_bound_table *part,
                                   size_t ids_slot, bool any_number, cal_text_columns *out,
                                   cal_error *err);
