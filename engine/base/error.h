/* How every layer reports a failure: a class, a stable code and a sentence for the user. */
#pragma once

#include <jansson.h>

typedef enum {
    CAL_OK,
    CAL_MALFORMED,    /* a request that cannot be parsed */
    CAL_INVALID,      /* a field, model or data set that cannot be used */
    CAL_UNAUTHORIZED, /* no valid token */
    CAL_FORBIDDEN,
    CAL_NOT_FOUND,
    CAL_CONFLICT,  /* valid, but not in the present state */
    CAL_TOO_LARGE, /* over a limit */
    CAL_BUSY,      /* may succeed later */
    CAL_NO_SPACE,
    CAL_NO_MEMORY,
    CAL_IO,
    CAL_INTERNAL,
} cal_status;

typedef struct {
    cal_status status;
    char code[48];     /* snake_case; programs rely on it */
    char detail[1536]; /* names the object, the value and the remedy */
} cal_error;

/* Fills *err. The arguments may point into *err, to add context to its detail. */
void cal_error_set(cal_error *err, cal_status status, const char *code, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* Fills *err and yields the status. A macro, so that analysers see that it is not CAL_OK. */
#define cal_fail(err, status, ...) (cal_error_set((err), (status), __VA_ARGS__), (status))

/* Fails with errno's text appended: CAL_NO_SPACE for a full disk or quota, else CAL_IO. */
cal_status cal_fail_errno(cal_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* {class, code, detail}: the form in which an error crosses a process boundary. */
json_t *cal_error_to_json(const cal_error *err);
cal_status cal_error_from_json(const json_t *json, cal_error *err);

/* Returns from the calling function unless the expression gives CAL_OK. */
#define CAL_TRY(expression)                                                                        \
    do {                                                                                           \
        cal_status try_status = (expression);                                                      \
        if (try_status != CAL_OK)                                                                  \
            return try_status;                                                                     \
    } while (0)
