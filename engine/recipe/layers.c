#include "engine/recipe/layers.h"

#include "engine/base/text.h"
#include "engine/recipe/sides.h"

#define FORM_NAME(constant, name) #name,
const char *const cal_form_names[] = {"auto", CAL_FORMS(FORM_NAME) NULL};

cal_form cal_form_read(const cal_fields *fields, const cal_target *target)
{
    int form = CAL_FORM_AUTO;
    cal_field_choice(fields, "form", cal_form_names, &form);
    if (form != CAL_FORM_AUTO && !cal_target_has_form(target, (cal_form)form))
        cal_field_fail(fields, "form", "cannot be %s for the target %s", cal_form_names[form],
                       target->name);
    return (cal_form)form;
}

void cal_form_check(const cal_fields *fields, cal_form form, const cal_settings *activations)
{
    if (form == CAL_FORM_STATIC && activations->precision == CAL_PRECISION_DYNAMIC)
        cal_field_fail(fields, "form", "cannot be static when activations are dynamic");
    if ((form == CAL_FORM_DYNAMIC || form == CAL_FORM_ROWWISE) &&
        activations->precision == CAL_PRECISION_FLOAT)
        cal_field_fail(fields, "form", "cannot be %s when activations are float",
                       cal_form_names[form]);
}

static void read_rotation(const cal_fields *fields, cal_layer_entry *entry)
{
    const json_t *given = cal_field(fields, "rotate");
    json_int_t side = json_is_true(given) ? 64 : json_integer_value(given);
    entry->rotate = json_is_integer(given) ? CAL_YES : cal_choice_read(fields, "rotate");
    if (entry->rotate == CAL_YES && side != 1 && side != 16 && side != 32 && side != 64)
        cal_field_fail(fields, "rotate", "must be true, false, 1, 16, 32 or 64");
    entry->rotation = (size_t)side;
    if (side && entry->form == CAL_FORM_FLOAT)
        cal_field_fail(fields, "rotate", "does not apply to the form float");
    if (side && entry->activations.precision != CAL_PRECISION_DYNAMIC &&
        !cal_settings_are_open(&entry->activations) &&
        (entry->activations.precision != CAL_PRECISION_FLOAT || entry->form == CAL_FORM_STATIC))
        cal_field_fail(fields, "activations",
                       "cannot be set for a rotated input, whose stored scale is always of uint8");
}

cal_layer_entry cal_layer_entry_read(const cal_fields *layers, const char *node,
                                     const cal_target *target)
{
    cal_fields fields = cal_fields_enter(
        layers, node, CAL_NAMES("form", "weights", "activations", "smooth", "rotate"));
    cal_layer_entry entry = {
        .form = cal_form_read(&fields, target),
        .weights = cal_weights_side_read(&fields, &(cal_settings){0}, target),
        .activations = cal_activations_side_read(&fields, &(cal_settings){0}, target),
        .smooth = cal_choice_read(&fields, "smooth"),
    };
    cal_form_check(&fields, entry.form, &entry.activations);
    read_rotation(&fields, &entry);
    if (entry.weights.float16 || entry.activations.float16)
        cal_field_fail(&fields, entry.weights.float16 ? "weights" : "activations",
                       "can be float16 only for the whole model, where it applies to each layer "
                       "whose form is float");
    cal_precision precision = entry.activations.precision;
    if (entry.form == CAL_FORM_AUTO && precision == CAL_PRECISION_DYNAMIC)
        entry.form = CAL_FORM_DYNAMIC;
    if (precision == CAL_PRECISION_DYNAMIC || precision == CAL_PRECISION_FLOAT ||
        cal_settings_are_open(&entry.activations))
        return entry;
    if (entry.form > CAL_FORM_STATIC)
        cal_field_fail(&fields, "activations", "sets stored scales, which the form %s has not",
                       cal_form_names[entry.form]);
    entry.form = CAL_FORM_STATIC;
    return entry;
}
