/* Reads a call's query parameters. Each reader leaves *out alone when its parameter is absent. */
#pragma once

#include "api/call.h"

/* Refuses a parameter that the route does not list, suggesting the nearest. */
cal_status cal_query_check(const cal_call *call, cal_error *err);

const char *cal_query_text(const cal_call *call, const char *name); /* the last; NULL if absent */
cal_status cal_query_bool(const cal_call *call, const char *name, bool *out, cal_error *err);
cal_status cal_query_integer(const cal_call *call, const char *name, int64_t least, int64_t most,
                             int64_t *out, cal_error *err);
cal_status cal_query_seconds(const cal_call *call, const char *name, double *out, cal_error *err);

/* Every `label` as {key: value}, with null where there is no "=". The caller owns it. */
json_t *cal_query_labels(const cal_call *call);

/* The call's path and query with another `cursor`. The caller owns it. */
json_t *cal_query_page_link(const cal_call *call, int64_t cursor);
