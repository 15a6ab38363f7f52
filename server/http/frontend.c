#include "server/http/frontend.h"

#include "api/problem.h"
#include "api/records/resource.h"
#include "engine/base/text.h"
#include "server/http/admission.h"
#include "server/http/hangups.h"
#include "server/http/intake.h"
#include "server/http/linger.h"
#include "server/http/respond.h"
#include "server/log.h"
#include "storage/kept_files.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum {
    CONNECTION_BYTES = 1 << 17,
    SPARE_CONNECTIONS = 64, /* accepted beyond the limit, in order to be refused */
    /* The library cannot reply in the middle of a body, so after a failure up to this much of the
     * rest is read and discarded. */
    MAX_DISCARDED_BYTES = 1 << 30,
    LARGE_BODY_BYTES = 1 << 20,
};

struct cal_frontend {
    cal_frontend_context context;
    uv_loop_t *loop;
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    uv_timer_t timer;
    uv_idle_t soon;
    cal_mailbox answers;
    cal_hangups hangups;
    int active, suspended, lingering;
};

typedef struct {
    cal_ticket ticket; /* first, so that a returned ticket is the request */
    cal_frontend *frontend;
    struct MHD_Connection *connection;
    char method[16];
    uint64_t started_ns, discarded_bytes;
    int64_t unreceived_bytes; /* negative for a chunked body */
    cal_intake *intake;
    cal_watched_client client; /* while the service has the ticket */
    bool suspended, refused_early, is_complete;
} request;

static void run_daemon(cal_frontend *frontend);

static void timer_fired(uv_timer_t *timer)
{
    run_daemon(timer->data);
}

static void run_soon(uv_idle_t *soon)
{
    run_daemon(soon->data);
}

static void socket_ready(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    run_daemon(poll->data);
}

/* A timer of zero would keep the loop from ever polling, so an idle handle stands in for it. */
static void run_daemon(cal_frontend *frontend)
{
    uv_idle_stop(&frontend->soon);
    uv_timer_stop(&frontend->timer);
    MHD_run(frontend->daemon);
    MHD_UNSIGNED_LONG_LONG delay_ms;
    if (MHD_get_timeout(frontend->daemon, &delay_ms) != MHD_YES)
        return;
    if (delay_ms)
        uv_timer_start(&frontend->timer, timer_fired, delay_ms, 0);
    else
        uv_idle_start(&frontend->soon, run_soon);
}

static enum MHD_Result suspend(request *self)
{
    if (!self->suspended) {
        self->suspended = true;
        self->frontend->suspended++;
        MHD_suspend_connection(self->connection);
    }
    return MHD_YES;
}

static void resume(void *user)
{
    request *self = user;
    if (!self->suspended)
        return;
    self->suspended = false;
    self->frontend->suspended--;
    MHD_resume_connection(self->connection);
    uv_idle_start(&self->frontend->soon, run_soon); /* resuming does not wake the library */
}

static void answer_received(void *user, void *ticket)
{
    cal_frontend *frontend = user;
    request *self = ticket;
    cal_hangups_forget(&frontend->hangups, &self->client);
    resume(self);
}

/* Behind a proxy, a client that has gone looks as if it had only closed its sending side. So once
 * half of the connections are in use, such a client's wait for a job is cut short. */
static void client_closed(void *user, bool is_gone)
{
    request *self = user;
    const cal_frontend_context *context = &self->frontend->context;
    bool crowded = 2 * context->metrics->connections > context->config->max_connections;
    if (!context->service || !(is_gone || crowded))
        return;
    self->ticket.client = is_gone ? CAL_CLIENT_GONE : CAL_CLIENT_HURRIED;
    cal_service_review(context->service);
}

static void log_request(const request *self, int64_t microseconds)
{
    const cal_call *call = &self->ticket.call;
    unsigned status = call->reply.status;
    const json_t *problem = status >= 400 ? call->reply.json : NULL;
    bool is_probe = call->route && (call->route->is_public || cal_equal(call->path, "/metrics"));
    cal_log_level level = status >= 500 ? CAL_ERROR : is_probe && !problem ? CAL_DEBUG : CAL_INFO;
    cal_log(level, "request", "{s:s, s:o, s:o, s:i, s:f, s:s*, s:s*, s:s*, s:s*}", "request_id",
            self->ticket.request_id, "method", cal_json_text(self->method), "path",
            cal_json_format("%.300s", call->path), "status", (int)status, "ms",
            (double)microseconds / 1000, "caller", call->caller, "job_id", call->awaited_job,
            "code", cal_json_string_at(problem, "code"), "detail",
            status >= 500 ? cal_json_string_at(problem, "detail") : NULL);
}

static enum MHD_Result respond(request *self)
{
    cal_call *call = &self->ticket.call;
    enum MHD_Result result =
        cal_respond(self->connection, self->method, &call->reply, self->ticket.request_id);
    int64_t microseconds = (int64_t)(uv_hrtime() - self->started_ns) / 1000;
    cal_metrics_count_request(self->frontend->context.metrics, call->route, call->reply.status,
                              microseconds);
    log_request(self, microseconds);
    return result;
}

/* Kept files count as room, since writing the body evicts them when it must. */
static bool has_room(const char *folder, int64_t size_bytes)
{
    int64_t lacking_bytes = size_bytes - (int64_t)cal_disk_free_bytes(folder);
    return lacking_bytes <= 0 || lacking_bytes <= cal_kept_files_bytes(folder);
}

static cal_status open_intake(request *self, int64_t declared_bytes, cal_error *err)
{
    const cal_frontend_context *context = &self->frontend->context;
    CAL_AUTO char *prefix =
        cal_format("%s/uploads/%s", context->data_folder, self->ticket.request_id);
    CAL_OWNED(cal_body) body = NULL;
    CAL_TRY(cal_body_create(self->ticket.call.route->body,
                            cal_request_header(self->connection, "Content-Type"), declared_bytes,
                            prefix, context->config, &body, err));
    if (declared_bytes > LARGE_BODY_BYTES && !has_room(context->data_folder, declared_bytes))
        return cal_fail(err, CAL_NO_SPACE, "disk_full",
                        "the data folder's disk has no room for %" PRId64
                        " bytes; make room, or delete resources, and try again",
                        declared_bytes);
    self->intake = cal_intake_create(self->frontend->loop, CAL_TAKE(body), resume, self);
    return CAL_OK;
}

static bool is_admitted(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static enum MHD_Result begin_request(request *self)
{
    const cal_frontend_context *context = &self->frontend->context;
    cal_call *call = &self->ticket.call;
    cal_error err;
    /* A busy daemon is still alive, and must not be restarted for failing its probe. */
    if (!is_admitted(self->connection) && !cal_equal(call->path, "/healthz")) {
        cal_error_set(&err, CAL_BUSY, "too_many_connections",
                      "the daemon has its limit of %" PRId64
                      " connections; try again later, or raise --max-connections",
                      context->config->max_connections);
        cal_reply_problem(&call->reply, &err);
    } else {
        cal_admit(self->connection, self->method, context->access, call);
    }
    if (!is_admitted(self->connection))
        cal_reply_header(&call->reply, "Connection", "close");
    int64_t declared_bytes = cal_declared_bytes(self->connection);
    self->unreceived_bytes = declared_bytes;
    if (!call->reply.status && call->route->body != CAL_BODY_NONE &&
        open_intake(self, declared_bytes, &err) != CAL_OK)
        cal_reply_problem(&call->reply, &err);
    /* A reply to the head alone closes the connection, which spares the client its upload. */
    self->refused_early = call->reply.status && (declared_bytes || !is_admitted(self->connection));
    return self->refused_early ? respond(self) : MHD_YES;
}

static void note_failure(request *self)
{
    const cal_error *failure = self->intake ? cal_intake_failure(self->intake) : NULL;
    if (failure) {
        cal_reply_problem(&self->ticket.call.reply, failure);
        cal_intake_free(CAL_TAKE(self->intake));
    }
}

/* The library polls for edges, and so misses a hang-up that came together with the last bytes.
 * Shutting the reading side, which has ended anyway, makes another edge. */
static bool notice_hang_up(struct MHD_Connection *connection)
{
    char byte;
    bool ended = recv(cal_descriptor_of(connection), &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
    if (ended)
        shutdown(cal_descriptor_of(connection), SHUT_RD);
    return ended;
}

static enum MHD_Result receive(request *self, const char *bytes, size_t size_bytes)
{
    self->frontend->context.metrics->upload_bytes += (int64_t)size_bytes;
    self->unreceived_bytes -= (int64_t)size_bytes;
    bool is_last = notice_hang_up(self->connection) || !self->unreceived_bytes;
    note_failure(self);
    if (self->intake)
        return cal_intake_push(self->intake, bytes, size_bytes) || is_last ? MHD_YES
                                                                           : suspend(self);
    self->discarded_bytes += size_bytes;
    return self->discarded_bytes > MAX_DISCARDED_BYTES ? MHD_NO : MHD_YES;
}

/* Called once the body is in, and again after each suspension. */
static enum MHD_Result complete_request(request *self)
{
    cal_call *call = &self->ticket.call;
    note_failure(self);
    if (!call->reply.status && call->route->answer)
        call->route->answer(&call->reply);
    if (call->reply.status) {
        notice_hang_up(self->connection);
        return respond(self);
    }
    if (!self->frontend->context.service)
        return MHD_NO;
    /* A connection that is suspended while the library is still reading is read again when it
     * resumes, and is then dropped if the client has closed its sending side. Left without a reply,
     * the library stops reading and calls again at once. */
    if (!self->is_complete) {
        self->is_complete = true;
        return MHD_YES;
    }
    if (self->intake) {
        cal_body *body = cal_intake_end(self->intake);
        if (!body)
            return suspend(self);
        cal_body_deliver(body, call);
    }
    suspend(self);
    self->client = (cal_watched_client){.fd = cal_descriptor_of(self->connection), .user = self};
    cal_hangups_watch(&self->frontend->hangups, &self->client);
    cal_service_submit(self->frontend->context.service, &self->ticket);
    return MHD_YES;
}

static enum MHD_Result handle(void *user, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *bytes,
                              size_t *size_bytes, void **state)
{
    (void)version;
    cal_frontend *frontend = user;
    request *self = *state;
    if (self && *size_bytes) {
        size_t count = *size_bytes;
        *size_bytes = 0;
        return frontend->context.service ? receive(self, bytes, count) : MHD_NO;
    }
    if (self)
        return complete_request(self);

    self = cal_alloc(1, sizeof *self);
    *self = (request){.ticket = {.call.path = cal_strdup(path), .return_to = &frontend->answers},
                      .frontend = frontend,
                      .connection = connection,
                      .started_ns = uv_hrtime()};
    snprintf(self->method, sizeof self->method, "%s", method);
    snprintf(self->ticket.request_id, sizeof self->ticket.request_id, "%.20s",
             cal_id_random("req").text);
    frontend->active++;
    *state = self;
    return begin_request(self);
}

static void request_ended(void *user, struct MHD_Connection *connection, void **state,
                          enum MHD_RequestTerminationCode how)
{
    cal_frontend *frontend = user;
    request *self = cal_take_pointer(state);
    if (!self)
        return;
    if (self->refused_early && how == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        cal_linger(frontend->loop, cal_descriptor_of(connection), &frontend->lingering);
    cal_call_clear(&self->ticket.call);
    cal_intake_free(self->intake);
    frontend->active--;
    free(self);
}

/* A connection's context is non-NULL if it came within the limit. */
static void connection_changed(void *user, struct MHD_Connection *connection, void **context,
                               enum MHD_ConnectionNotificationCode change)
{
    (void)connection;
    cal_frontend *frontend = user;
    cal_counter *open = &frontend->context.metrics->connections;
    if (change == MHD_CONNECTION_NOTIFY_CLOSED && *context) {
        --*open;
    } else if (change == MHD_CONNECTION_NOTIFY_STARTED &&
               *open < frontend->context.config->max_connections) {
        ++*open;
        *context = frontend;
    }
}

static struct MHD_Daemon *start_daemon(cal_frontend *frontend, int listener)
{
    const cal_frontend_context *context = &frontend->context;
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)context->tls_cert},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)context->tls_key},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"},
        {MHD_OPTION_END, 0, NULL}};
    unsigned flags =
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (context->tls_cert ? MHD_USE_TLS : 0);
    // clang-format off
    return MHD_start_daemon(flags, 0, NULL, NULL, handle, frontend,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_NOTIFY_COMPLETED, request_ended, frontend,
        MHD_OPTION_NOTIFY_CONNECTION, connection_changed, frontend,
        MHD_OPTION_UNESCAPE_CALLBACK, cal_unescape, NULL,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)context->config->max_connections + SPARE_CONNECTIONS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_BYTES,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)context->config->idle_seconds,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_ARRAY, context->tls_cert ? tls : &tls[CAL_COUNT(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
}

cal_status cal_frontend_start(uv_loop_t *loop, int listener, cal_frontend_context context,
                              cal_frontend **out, cal_error *err)
{
    CAL_AUTO cal_frontend *frontend = cal_alloc(1, sizeof *frontend);
    frontend->context = context;
    frontend->loop = loop;
    CAL_TRY(cal_hangups_open(&frontend->hangups, loop, client_closed, err));
    frontend->daemon = start_daemon(frontend, listener);
    if (!frontend->daemon)
        return cal_fail(err, CAL_IO, "io_error", "cannot start the HTTP server%s",
                        context.tls_cert ? "; check that --tls-cert and --tls-key are a matching "
                                           "pair in PEM, with no passphrase"
                                         : "");
    uv_poll_init(loop, &frontend->poll,
                 MHD_get_daemon_info(frontend->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_timer_init(loop, &frontend->timer);
    uv_idle_init(loop, &frontend->soon);
    frontend->poll.data = frontend->timer.data = frontend->soon.data = frontend;
    uv_poll_start(&frontend->poll, UV_READABLE, socket_ready);
    uv_idle_start(&frontend->soon, run_soon);
    cal_mailbox_open(&frontend->answers, loop, answer_received, frontend);
    *out = CAL_TAKE(frontend);
    return CAL_OK;
}

void cal_frontend_quiesce(cal_frontend *frontend)
{
    int listener = MHD_quiesce_daemon(frontend->daemon);
    if (listener >= 0)
        close(listener);
}

void cal_frontend_detach(cal_frontend *frontend)
{
    frontend->context.service = NULL;
}

void cal_frontend_close(cal_frontend *frontend)
{
    uv_close((uv_handle_t *)&frontend->poll, NULL);
    uv_close((uv_handle_t *)&frontend->timer, NULL);
    uv_close((uv_handle_t *)&frontend->soon, NULL);
    cal_mailbox_close(&frontend->answers);
    cal_hangups_close(&frontend->hangups);
    MHD_run(frontend->daemon); /* it cannot stop until it has seen the last resumptions */
    MHD_stop_daemon(frontend->daemon);
}

void cal_frontend_free(cal_frontend *frontend)
{
    free(frontend);
}

int cal_frontend_active_requests(const cal_frontend *frontend)
{
    return frontend->active;
}

int cal_frontend_suspended_requests(const cal_frontend *frontend)
{
    return frontend->suspended;
}
