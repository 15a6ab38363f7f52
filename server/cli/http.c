#include "server/cli/http.h"

#include "engine/base/json.h"
#include "engine/base/text.h"
#include "engine/base/version.h"
#include "server/cli/interrupt.h"
#include "server/cli/terminal.h"

#include <curl/curl.h>
#include <string.h>
#include <unistd.h>

enum { CONNECT_SECONDS = 15, NOTIFY_SECONDS = 5, RECONNECT_ATTEMPTS = 30 };

struct cal_http {
    CURL *curl;
    char *url;
    cal_http_target target;
};

/* One request and its answer. */
typedef struct {
    cal_http *http;
    const char *stage; /* for the progress bar; NULL for none */
    cal_upload_stream *upload;
    uint64_t upload_bytes;
    bool despite_interrupt;
    FILE *file; /* takes a successful answer, when set */
    char *body;
    size_t body_bytes;
    cal_error local; /* what went wrong on our side, inside a callback */
} exchange;

static void exchange_clear(exchange *call)
{
    free(call->body);
}

cal_status cal_http_open(const cal_http_target *target, cal_http **out, cal_error *err)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return cal_fail(err, CAL_INTERNAL, "internal_error", "cannot start libcurl");
    int length = (int)strlen(target->url);
    while (length > 0 && target->url[length - 1] == '/')
        length--;
    *out = cal_alloc(1, sizeof **out);
    **out = (cal_http){curl, cal_format("%.*s", length, target->url), *target};
    return CAL_OK;
}

void cal_http_free(cal_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    free(http->url);
    free(http);
}

char *cal_http_path(const char *route, const char *parameter, const char *value)
{
    if (!value)
        return cal_strdup(route);
    char *escaped = curl_easy_escape(NULL, value, 0);
    char *path = cal_format("%s%c%s=%s", route, strchr(route, '?') ? '&' : '?', parameter, escaped);
    curl_free(escaped);
    return path;
}

static long status_code(const cal_http *http)
{
    long code = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_answer(char *bytes, size_t unit, size_t count, void *user)
{
    exchange *call = user;
    if (call->file && status_code(call->http) == 200) {
        size_t written = fwrite(bytes, unit, count, call->file);
        if (written != count)
            cal_fail_errno(&call->local, "cannot write the download");
        return written;
    }
    call->body = cal_resize(call->body, call->body_bytes + count + 1, 1);
    memcpy(call->body + call->body_bytes, bytes, count);
    call->body_bytes += count;
    return count;
}

static size_t on_read(char *buffer, size_t unit, size_t capacity, void *user)
{
    exchange *call = user;
    size_t count = 0;
    cal_status status =
        cal_upload_stream_read(call->upload, buffer, unit * capacity, &count, &call->local);
    return status == CAL_OK ? count : CURL_READFUNC_ABORT;
}

static int on_progress(void *user, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_send;
    const exchange *call = user;
    if (call->stage && call->file)
        cal_show_progress(call->stage, (uint64_t)received, (uint64_t)to_receive);
    else if (call->stage)
        cal_show_progress(call->stage, (uint64_t)sent, call->upload_bytes);
    return cal_interrupted() && !call->despite_interrupt;
}

static CURL *begin(exchange *call, const char *path)
{
    const cal_http *http = call->http;
    CURL *curl = http->curl;
    CAL_AUTO char *url = cal_format("%s%s", http->url, path);
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "calibd/" CAL_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_answer);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, call);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    /* A proxy from the environment could not reach this machine's loopback. */
    if (strstr(url, "//127.0.0.1:") || strstr(url, "//localhost:"))
        curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    if (http->target.ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, http->target.ca_file);
    if (http->target.token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, http->target.token);
    }
    return curl;
}

cal_status cal_fail_problem(const json_t *problem, cal_error *err)
{
    const char *code = cal_json_string_at(problem, "code");
    const char *detail = cal_json_string_at(problem, "detail");
    bool needs_token = json_integer_value(json_object_get(problem, "status")) == 401;
    return cal_fail(err, CAL_INVALID, code ? code : "failed", "%s%s",
                    detail ? detail : "the daemon gave no reason",
                    needs_token ? " (set CALIBD_TOKEN, or use --token-file)" : "");
}

static cal_status fail_transfer(const exchange *call, CURLcode result, cal_error *err)
{
    if (call->local.status != CAL_OK) {
        *err = call->local;
        return err->status;
    }
    CAL_TRY(cal_interrupt_check(err));
    if (result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE)
        return cal_fail(err, CAL_FORBIDDEN, "untrusted_certificate",
                        "%s: %s; give its authority's certificate with --ca-file", call->http->url,
                        curl_easy_strerror(result));
    return cal_fail(err, CAL_BUSY, "unreachable", "%s: %s; check that calibd is serving there",
                    call->http->url, curl_easy_strerror(result));
}

/* Performs the request that begin() set up. `out` is NULL when no JSON is expected. */
static cal_status finish(exchange *call, json_t **out, cal_error *err)
{
    call->body_bytes = 0;
    CURLcode result = curl_easy_perform(call->http->curl);
    long code = status_code(call->http);
    json_t *answer = call->body ? json_loadb(call->body, call->body_bytes, 0, NULL) : NULL;

    cal_status status = CAL_OK;
    /* A refusal can cut an upload short, and then says more than the broken transfer does. */
    if (code >= 400 && cal_json_string_at(answer, "detail"))
        status = cal_fail_problem(answer, err);
    else if (result != CURLE_OK)
        status = fail_transfer(call, result, err);
    else if (code >= 300 || (out && !json_is_object(answer)))
        status = cal_fail(err, CAL_IO, "unexpected_answer",
                          "%s answered with HTTP %ld and not as calibd does; check --url",
                          call->http->url, code);
    else if (out)
        *out = json_incref(answer);
    json_decref(answer);
    return status;
}

cal_status cal_http_get(cal_http *http, const char *path, json_t **out, cal_error *err)
{
    CAL_SCOPED(exchange) call = {.http = http};
    begin(&call, path);
    for (int attempt = 1;; attempt++) {
        cal_status status = finish(&call, out, err);
        if (status != CAL_BUSY || !http->target.may_restart || attempt == RECONNECT_ATTEMPTS)
            return status;
        cal_show_progress("reconnecting", 0, 0);
        sleep(1);
    }
}

cal_status cal_http_download(cal_http *http, const char *path, const char *file, cal_error *err)
{
    CAL_SCOPED(exchange) call = {.http = http, .stage = "downloading", .file = fopen(file, "we")};
    if (!call.file)
        return cal_fail_errno(err, "cannot write '%s'", file);
    begin(&call, path);
    cal_status status = finish(&call, NULL, err);
    if (fclose(call.file) != 0 && status == CAL_OK)
        return cal_fail_errno(err, "cannot write the download");
    return status;
}

cal_status cal_http_post_json(cal_http *http, const char *path, const json_t *body, json_t **out,
                              cal_error *err)
{
    CAL_TRY(cal_interrupt_check(err));
    CAL_SCOPED(exchange) call = {.http = http, .despite_interrupt = true};
    CAL_AUTO char *text = json_dumps(body, JSON_COMPACT);
    curl_easy_setopt(begin(&call, path), CURLOPT_POSTFIELDS, text ? text : "");
    return finish(&call, out, err);
}

cal_status cal_http_notify(cal_http *http, const char *path, cal_error *err)
{
    CAL_SCOPED(exchange) call = {.http = http, .despite_interrupt = true};
    CURL *curl = begin(&call, path);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)NOTIFY_SECONDS);
    return finish(&call, NULL, err);
}

cal_status cal_http_upload(cal_http *http, const char *path, cal_upload_stream *stream,
                           json_t **out, cal_error *err)
{
    CAL_SCOPED(exchange) call = {.http = http, .stage = "uploading", .upload = stream};
    call.upload_bytes = cal_upload_stream_size_bytes(stream);
    CURL *curl = begin(&call, path);
    curl_easy_setopt(curl, CURLOPT_POST, 1L);
    /* A tar's size is not known beforehand, and -1 makes the upload chunked. */
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     cal_upload_stream_is_bare(stream) ? (curl_off_t)call.upload_bytes : -1);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(curl, CURLOPT_READDATA, &call);
    return finish(&call, out, err);
}
