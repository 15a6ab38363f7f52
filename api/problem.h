/* Errors as RFC 9457 problem documents. */
#pragma once

#include "api/call.h"

json_t *cal_problem(const cal_error *err); /* the caller owns it */

/* Replaces whatever the reply held. */
void cal_reply_problem(cal_reply *reply, const cal_error *err);
