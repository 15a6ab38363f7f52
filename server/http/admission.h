/* Reads a request's head and decides whether to go on with it. */
#pragma once

#include "server/http/access.h"
#include "server/http/body.h"

#include <microhttpd.h>

/* Fills in all of the call but its body, given its path, or else answers it with a problem. */
void cal_admit(struct MHD_Connection *connection, const char *method, const cal_access *access,
               cal_call *call);

int cal_descriptor_of(struct MHD_Connection *connection);

/* The declared size of the body: 0 when there is none, and -1 when it comes in chunks. */
int64_t cal_declared_bytes(struct MHD_Connection *connection);

/* For MHD_OPTION_UNESCAPE_CALLBACK. */
size_t cal_unescape(void *user, struct MHD_Connection *connection, char *text);
