/* The ways in which a layer can be written. Each row has a file in engine/rewrite/forms. */
#pragma once

#define CAL_FORMS(ROW)                                                                             \
    ROW(STATIC, static)                                                                            \
    ROW(DYNAMIC, dynamic)                                                                          \
    ROW(ROWWISE, rowwise)                                                                          \
    ROW(BLOCKED, blocked)                                                                          \
    ROW(STORED, stored)                                                                            \
    ROW(TABLE, table)                                                                              \
    ROW(FLOAT, float)

#define CAL_FORM_CONSTANT(constant, name) CAL_FORM_##constant,
typedef enum { CAL_FORM_AUTO, CAL_FORMS(CAL_FORM_CONSTANT) CAL_FORM_COUNT } cal_form;

extern const char *const cal_form_names[]; /* in the enum's order; ends with NULL */

#define CAL_FORM_BIT(name) (1U << CAL_FORM_##name)
