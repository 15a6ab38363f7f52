#include "api/problem.h"

#include "engine/base/json.h"
#include "engine/base/text.h"

typedef struct {
    int status;
    const char *title;
} http_status;

static const http_status by_class[] = {
    [CAL_OK] = {500, "Internal Server Error"},
    [CAL_MALFORMED] = {400, "Bad Request"},
    [CAL_INVALID] = {422, "Unprocessable Content"},
    [CAL_UNAUTHORIZED] = {401, "Unauthorized"},
    [CAL_FORBIDDEN] = {403, "Forbidden"},
    [CAL_NOT_FOUND] = {404, "Not Found"},
    [CAL_CONFLICT] = {409, "Conflict"},
    [CAL_TOO_LARGE] = {413, "Content Too Large"},
    [CAL_BUSY] = {429, "Too Many Requests"},
    [CAL_NO_SPACE] = {507, "Insufficient Storage"},
    [CAL_NO_MEMORY] = {413, "Content Too Large"},
    [CAL_IO] = {500, "Internal Server Error"},
    [CAL_INTERNAL] = {500, "Internal Server Error"},
};

static const struct {
    const char *code;
    http_status http;
} by_code[] = {
    {"method_not_allowed", {405, "Method Not Allowed"}},
    {"precondition_failed", {412, "Precondition Failed"}},
    {"range_not_satisfiable", {416, "Range Not Satisfiable"}},
    {"client_gone", {499, "Client Closed Request"}}, /* only the log shows it */
    {"shutting_down", {503, "Service Unavailable"}},
    {"not_ready", {503, "Service Unavailable"}},
};

static http_status status_of(const cal_error *err)
{
    CAL_EACH (row, by_code, CAL_COUNT(by_code))
        if (cal_equal(row->code, err->code))
            return row->http;
    return by_class[err->status];
}

json_t *cal_problem(const cal_error *err)
{
    http_status http = status_of(err);
    return json_pack("{s:s, s:s, s:i, s:o, s:o}", "type", "about:blank", "title", http.title,
                     "status", http.status, "code", cal_json_text(err->code), "detail",
                     cal_json_text(err->detail));
}

void cal_reply_problem(cal_reply *reply, const cal_error *err)
{
    json_auto_t *problem = cal_problem(err);
    cal_reply_clear(reply);
    cal_reply_json(reply, (unsigned)status_of(err).status, problem);
    reply->content_type = "application/problem+json";
    if (err->status == CAL_BUSY)
        cal_reply_header(reply, "Retry-After", "1");
    if (err->status == CAL_UNAUTHORIZED)
        cal_reply_header(reply, "WWW-Authenticate", "Bearer realm=\"calibd\"");
}
