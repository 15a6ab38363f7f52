/* The route table. api/openapi.json is held equal to it by a test. */
#pragma once

#include "api/api.h"

typedef enum {
    CAL_BODY_NONE,
    CAL_BODY_JSON,
    CAL_BODY_FILE,      /* streamed to disk and sealed */
    CAL_BODY_TEMPORARY, /* streamed to disk, but read once and so never synced */
    CAL_BODY_FORM,      /* multipart: sealed files, and the JSON fields `recipe` and `fit` */
} cal_body_kind;

/* Short tasks run beside the jobs, and queue only behind others in their lane. */
typedef enum { CAL_LANE_STATISTICS, CAL_LANE_UPLOADS, CAL_LANE_DOWNLOADS, CAL_LANE_COUNT } cal_lane;

typedef cal_status cal_handler(cal_api *api, cal_call *call, cal_error *err);
typedef cal_status cal_finisher(cal_api *api, cal_call *call, const cal_outcome *outcome,
                                cal_error *err);

struct cal_route {
    const char *method;
    const char *path;               /* a segment in braces matches any one segment */
    void (*answer)(cal_reply *out); /* on the server's loop, for routes that need no store */
    cal_handler *handle;            /* otherwise */
    cal_finisher *finish;           /* for handlers that set a task, after it has succeeded */
    const char *const *query;       /* the parameters that it takes, or NULL for none */
    const char *type;               /* of the record, for handlers that serve several */
    double wait_seconds;            /* the default of ?wait= */
    cal_body_kind body;
    cal_lane lane;
    bool is_public;   /* needs no token, and ignores its query */
    bool only_reads;  /* though it is no GET, so a read-only token may use it */
    bool shows_all;   /* so a token that is limited to what it made may not use it */
    bool frees_space; /* so it works on a full disk, and is finished even if its task fails */
};

extern const cal_route cal_routes[];
extern const size_t cal_route_count;

/* Sets the call's route and ids from its path. HEAD finds the GET route. For a path that has only
 * other methods, *allowed gets their list, which the caller frees. */
cal_status cal_route_find(cal_call *call, const char *method, char **allowed, cal_error *err);
