#include "server/http/admission.h"

#include "api/problem.h"
#include "api/query.h"
#include "engine/base/text.h"
#include "server/http/peer.h"
#include "server/http/respond.h"

#include <string.h>

enum { MAX_KEY_BYTES = 255 };

/* A NUL would cut the text short. As a byte that is never UTF-8, it is refused later. */
size_t cal_unescape(void *user, struct MHD_Connection *connection, char *text)
{
    (void)user, (void)connection;
    for (char *nul = text; (nul = strstr(nul, "%00"));)
        nul[1] = nul[2] = 'F';
    return MHD_http_unescape(text);
}

int cal_descriptor_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

int64_t cal_declared_bytes(struct MHD_Connection *connection)
{
    const char *length = cal_request_header(connection, "Content-Length");
    if (cal_request_header(connection, "Transfer-Encoding"))
        return -1;
    return length ? strtoll(length, NULL, 10) : 0;
}

/* On text that is not UTF-8 this drops the whole query. */
static enum MHD_Result add_parameter(void *user, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    (void)kind;
    json_t **query = user;
    if (!*name && !value)
        return MHD_YES;
    if (!json_object_get(*query, name))
        json_object_set_new(*query, name, json_array());
    if (json_array_append_new(json_object_get(*query, name), json_string(value ? value : "")) == 0)
        return MHD_YES;
    json_decref(cal_take_pointer(query));
    return MHD_NO;
}

static cal_status check_rights(const cal_token *token, cal_call *call, cal_error *err)
{
    const cal_route *route = call->route;
    call->caller = token->name;
    call->own_only = token->own_only;
    if (token->read_only && route && !cal_equal(route->method, "GET") && !route->only_reads)
        return cal_fail(err, CAL_FORBIDDEN, "forbidden",
                        "the token '%s' is read-only; use one that may make changes", token->name);
    if (token->own_only && route && route->shows_all)
        return cal_fail(err, CAL_FORBIDDEN, "forbidden",
                        "the token '%s' is limited to what it made, and %s is about everything",
                        token->name, route->path);
    return CAL_OK;
}

static cal_status check_access(struct MHD_Connection *connection, const cal_access *access,
                               cal_call *call, cal_error *err)
{
    const char *host = cal_request_header(connection, "Host");
    const char *origin = cal_request_header(connection, "Origin");
    bool is_public = call->route && call->route->is_public;
    CAL_TRY(cal_access_check_host(access, host, err));
    /* A link from another site may lead to the page. */
    const char *site = is_public ? NULL : cal_request_header(connection, "Sec-Fetch-Site");
    CAL_TRY(cal_access_check_origin(access, host, origin, site, err));
    if (is_public)
        return CAL_OK;
    if (access->own_user_only)
        return cal_peer_check_user(cal_descriptor_of(connection), err);
    const cal_token *token;
    CAL_TRY(cal_access_check_token(access, cal_request_header(connection, "Authorization"), &token,
                                   err));
    return token ? check_rights(token, call, err) : CAL_OK;
}

static cal_status read_parameters(struct MHD_Connection *connection, cal_call *call, cal_error *err)
{
    call->query = json_object();
    MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add_parameter, &call->query);
    if (!call->query)
        return cal_fail(err, CAL_MALFORMED, "invalid_query",
                        "the query must be percent-encoded UTF-8, without NUL");
    CAL_TRY(cal_query_check(call, err));

    const char *encoding = cal_request_header(connection, "Content-Encoding");
    if (encoding && !cal_equal(encoding, "identity"))
        return cal_fail(err, CAL_MALFORMED, "invalid_header",
                        "Content-Encoding is not supported; send the bytes as they are");
    /* Only downloads have an ETag, so no tag matches on a route that changes something. This is
     * checked here because the refusal must come before the change. */
    if (!cal_equal(call->route->method, "GET"))
        CAL_TRY(cal_check_if_match(connection, NULL, err));
    const char *key = cal_request_header(connection, "Idempotency-Key");
    if (!key || !cal_equal(call->route->method, "POST"))
        return CAL_OK;
    if (!*key || strlen(key) > MAX_KEY_BYTES)
        return cal_fail(err, CAL_MALFORMED, "invalid_header",
                        "an Idempotency-Key must have 1 to %d bytes", MAX_KEY_BYTES);
    call->idempotency_key = cal_strdup(key);
    return CAL_OK;
}

void cal_admit(struct MHD_Connection *connection, const char *method, const cal_access *access,
               cal_call *call)
{
    CAL_AUTO char *allowed = NULL;
    cal_error unrouted, err;
    cal_route_find(call, method, &allowed, &unrouted);
    if (check_access(connection, access, call, &err) != CAL_OK ||
        (call->route && read_parameters(connection, call, &err) != CAL_OK)) {
        cal_reply_problem(&call->reply, &err);
    } else if (!call->route) {
        cal_reply_problem(&call->reply, &unrouted);
        if (allowed)
            cal_reply_header(&call->reply, "Allow", "%s", allowed);
    }
}
