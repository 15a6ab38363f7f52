#include "engine/data/formats/refusals.h"

#include "engine/data/formats/patterns.h"

enum { MOST_NAMED_COLUMNS = 8 };

/* The paths of some files, and of those that a pattern for them must not match. */
typedef struct {
    cal_path_list these, others;
} parting;

static void parting_clear(parting *paths)
{
    cal_path_list_clear(&paths->these);
    cal_path_list_clear(&paths->others);
}

static void add_paths(const cal_dataset *dataset, const cal_data_file *file, cal_path_list *to)
{
    const cal_table *table = cal_dataset_table(dataset, file);
    if (!table || table->path)
        CAL_PUSH(to->items, to->count, file->path);
    else
        CAL_EACH (column, table->columns, table->column_count)
            CAL_PUSH(to->items, to->count, column->path);
}

/* Adds to *err how to leave out the passed-over files that are like this one. */
static cal_status offer_to_leave_out(const cal_dataset *dataset, const cal_data_file *example,
                                     cal_error *err)
{
    CAL_SCOPED(parting) paths = {0};
    CAL_EACH (file, dataset->files, dataset->file_count) {
        if (file->state == CAL_FILE_CHOSEN)
            add_paths(dataset, file, &paths.others);
        else if (file->state == CAL_FILE_OPEN && file->contents == example->contents &&
                 !file->table == !example->table)
            add_paths(dataset, file, &paths.these);
    }
    CAL_AUTO char *option =
        cal_files_option_without(dataset->request.files, &paths.these, &paths.others);
    cal_error cause = *err;
    return cal_fail(err, cause.status, cause.code,
                    "%s; or leave out the %zu such file(s) with the fit option %s", cause.detail,
                    paths.these.count, option);
}

cal_status cal_refuse_unreadable(const cal_data_file *file, cal_error *err)
{
    if (!file->fault || file->bytes.size_bytes == 0)
        return cal_file_format_refuse(file->bytes, cal_path_text(file->path).text, err);
    *err = *file->fault;
    return err->status;
}

cal_status cal_refuse_unreadable_among(const cal_dataset *dataset, const cal_data_file *file,
                                       cal_error *err)
{
    cal_refuse_unreadable(file, err);
    return offer_to_leave_out(dataset, file, err);
}

cal_status cal_refuse_misfit(const cal_dataset *dataset, const cal_data_file *file,
                             const char *inputs, cal_error *err)
{
    const cal_table *table = cal_dataset_table(dataset, file);
    CAL_AUTO char *held = cal_strdup("");
    CAL_EACH (column, table->columns, CAL_MIN(table->column_count, MOST_NAMED_COLUMNS)) {
        cal_tensor array;
        cal_cell cell = {table, column, column->chunks->first_row, table->kind == CAL_TABLE_ARRAYS};
        cal_status status = cal_cell_describe(&cell, &array, err);
        if (status != CAL_OK && table->column_count == 1)
            return offer_to_leave_out(dataset, file, err);
        CAL_AUTO char *before = held;
        held = cal_format("%s%s%.40s%s%s", before, *before ? ", " : "", column->name,
                          *column->name && array.shape.rank ? " " : "",
                          array.shape.rank ? cal_shape_text(&array.shape).text : "");
    }
    cal_error_set(
        err, CAL_INVALID, "shape_mismatch",
        "%s does not fit the model as the files like it do: it holds %s%s, but %s; correct it",
        table->label, held, table->column_count > MOST_NAMED_COLUMNS ? " and more" : "", inputs);
    return offer_to_leave_out(dataset, file, err);
}

/* The option must keep out labels and files that were left out too, since it insists on what it
 * matches. */
static char *option_choosing(const cal_dataset *dataset, const cal_looks *looks, int look)
{
    CAL_SCOPED(parting) paths = {0};
    for (size_t i = 0; i < dataset->file_count; i++) {
        const cal_data_file *file = &dataset->files[i];
        if (looks->look_of[i] == look)
            add_paths(dataset, file, &paths.these);
        else if (file->state != CAL_FILE_GROUPED &&
                 (file->format || file->contents || file->state == CAL_FILE_LEFT_OUT))
            add_paths(dataset, file, &paths.others);
    }
    return cal_files_option_choosing(&paths.these, &paths.others);
}

cal_status cal_refuse_unlike(const cal_dataset *dataset, const cal_looks *looks, cal_error *err)
{
    CAL_AUTO char *choices = cal_strdup("");
    for (size_t i = 0; i < looks->count; i++) {
        const cal_look *look = &looks->looks[i];
        CAL_AUTO char *option = option_choosing(dataset, looks, (int)i);
        CAL_AUTO char *before = choices;
        choices = cal_format("%s%s for %zu file(s) of %s, such as '%.100s'; ", before, option,
                             look->file_count, look->description, look->example);
    }
    return cal_fail(err, CAL_INVALID, "files_required",
                    "the data set has groups of files that do not look alike, so say which are the "
                    "samples with a fit option: %sto mix groups, list the patterns of each",
                    choices);
}
