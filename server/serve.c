/* `calibd serve`: starting, and stopping in good order. */
#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/version.h"
#include "engine/runtime/library.h"
#include "server/commands.h"
#include "server/http/frontend.h"
#include "server/http/listener.h"
#include "server/http/peer.h"
#include "server/log.h"

#include <malloc.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { SHUTDOWN_TICK_MS = 5, LAST_REPLIES_MS = 500, MAPPED_BLOCK_BYTES = 1 << 18 };

typedef struct {
    cal_config config;
    cal_access access;
    cal_address address;
    char *tls_cert, *tls_key;
    cal_metrics metrics;
    cal_store *store;
    cal_service *service;
    cal_frontend *frontend;
    uv_signal_t signals[2];
    uv_timer_t shutdown_timer;
    uint64_t deadline_ms;
} server;

static void server_clear(server *self)
{
    if (self->service)
        cal_service_stop(self->service);
    cal_frontend_free(self->frontend);
    if (self->store)
        cal_store_set_reserve(self->store, true); /* the next start may need it */
    cal_store_free(self->store);
    cal_access_clear(&self->access);
    free(self->tls_cert);
    free(self->tls_key);
}

static cal_status read_text(const char *path, char **out, cal_error *err)
{
    CAL_SCOPED(cal_mapping) file = {0};
    CAL_TRY(cal_mapping_open(path, &file, err));
    *out = memcpy(cal_alloc(file.size_bytes + 1, 1), file.bytes, file.size_bytes);
    return CAL_OK;
}

static cal_status read_tokens(server *self, cal_error *err)
{
    const char *path = self->config.token_file;
    const char *listed = getenv("CALIBD_TOKENS");
    if (listed && *listed)
        CAL_TRY(cal_access_add_tokens(&self->access, listed, "CALIBD_TOKENS", err));
    if (!path)
        return CAL_OK;
    CAL_AUTO char *text = NULL;
    CAL_TRY(read_text(path, &text, err));
    return cal_access_add_tokens(&self->access, text, path, err);
}

static cal_status set_up_access(server *self, cal_error *err)
{
    const cal_config *config = &self->config;
    CAL_TRY(cal_address_parse(config->listen, &self->address, err));
    CAL_TRY(read_tokens(self, err));
    self->access.loopback = cal_address_is_loopback(&self->address);
    self->access.more_hosts = config->allow_hosts;
    self->access.own_user_only = !self->access.token_count && !config->allow_anonymous;
    if (self->access.own_user_only && !self->access.loopback)
        return cal_fail(err, CAL_FORBIDDEN, "usage",
                        "%s is not a loopback address, so anyone who reaches it could use the "
                        "daemon; give tokens in --token-file or CALIBD_TOKENS, or pass "
                        "--allow-anonymous",
                        config->listen);
    if (!config->tls_cert != !config->tls_key)
        return cal_fail(err, CAL_INVALID, "usage", "--tls-cert and --tls-key go together");
    if (!config->tls_cert)
        return CAL_OK;
    CAL_TRY(read_text(config->tls_cert, &self->tls_cert, err));
    return read_text(config->tls_key, &self->tls_key, err);
}

static void continue_shutdown(uv_timer_t *timer)
{
    server *self = timer->data;
    uint64_t now = uv_now(timer->loop);
    bool busy = cal_frontend_active_requests(self->frontend) ||
                (self->service && self->metrics.jobs_running);
    if (busy && now < self->deadline_ms)
        return;
    if (self->service) {
        cal_frontend_detach(self->frontend);
        cal_service_stop(CAL_TAKE(self->service));
        self->deadline_ms = now + LAST_REPLIES_MS;
    } else if (!cal_frontend_suspended_requests(self->frontend)) {
        cal_frontend_close(self->frontend);
        uv_close((uv_handle_t *)timer, NULL);
    }
}

static void signal_received(uv_signal_t *handle, int number)
{
    server *self = handle->data;
    if (self->shutdown_timer.data) { /* a second signal cuts the drain short */
        self->deadline_ms = 0;
        return;
    }
    self->deadline_ms = uv_now(handle->loop) + (uint64_t)(self->config.drain_seconds * 1000);
    cal_frontend_quiesce(self->frontend);
    cal_service_drain(self->service);
    cal_log(CAL_INFO, "draining", "{s:s}", "signal", sigabbrev_np(number)); /* no job starts now */
    uv_timer_init(handle->loop, &self->shutdown_timer);
    self->shutdown_timer.data = self;
    uv_timer_start(&self->shutdown_timer, continue_shutdown, SHUTDOWN_TICK_MS, SHUTDOWN_TICK_MS);
}

static void watch_signals(server *self, uv_loop_t *loop)
{
    static const int numbers[CAL_COUNT(self->signals)] = {SIGTERM, SIGINT};
    for (size_t i = 0; i < CAL_COUNT(numbers); i++) {
        uv_signal_init(loop, &self->signals[i]);
        self->signals[i].data = self;
        uv_signal_start(&self->signals[i], signal_received, numbers[i]);
        uv_unref((uv_handle_t *)&self->signals[i]);
    }
}

static void announce(const server *self)
{
    CAL_AUTO char *address = cal_address_text(&self->address);
    CAL_AUTO char *url = cal_format("%s://%s", self->tls_cert ? "https" : "http", address);
    cal_log(CAL_INFO, "listening", "{s:s, s:s, s:s, s:s, s:I, s:I, s:I}", "url", url, "version",
            CAL_VERSION, "onnxruntime", cal_runtime_version(), "data_dir",
            cal_store_folder(self->store), "workers", (json_int_t)self->config.workers,
            "worker_memory", (json_int_t)self->config.worker_memory_bytes, "tokens",
            (json_int_t)self->access.token_count);
    printf("calibd listening on %s\n", url);
    fflush(stdout);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

static cal_status serve(server *self, cal_error *err)
{
    int listener = -1;
    uv_loop_t *loop = uv_default_loop();
    uv_disable_stdio_inheritance();
    raise_descriptor_limit();
    /* Left to adapt, the allocator would keep the buffers of the busiest moment in its heaps. */
    mallopt(M_MMAP_THRESHOLD, MAPPED_BLOCK_BYTES);
    setenv("UV_THREADPOOL_SIZE", "8", 0); /* uploads spend most of their time in syncs */
    CAL_TRY(cal_runtime_load(err));
    CAL_TRY(cal_store_open(self->config.data_dir, &self->store, err));
    CAL_TRY(cal_listen(&self->address, &listener, err));
    if (self->access.own_user_only)
        CAL_TRY(cal_peer_check_kernel(listener, err));
    CAL_TRY(cal_service_start(&self->config, self->store, &self->metrics, &self->service, err));
    cal_frontend_context context = {&self->config,  &self->access, cal_store_folder(self->store),
                                    self->tls_cert, self->tls_key, &self->metrics,
                                    self->service};
    CAL_TRY(cal_frontend_start(loop, listener, context, &self->frontend, err));
    watch_signals(self, loop);
    announce(self);
    uv_run(loop, UV_RUN_DEFAULT);
    cal_log(CAL_INFO, "stopped", "{}");
    return CAL_OK;
}

int cal_serve_command(int argc, char **argv)
{
    CAL_SCOPED(server) self = {0};
    cal_error err;
    cal_status status = cal_config_read(argc, argv, NULL, &self.config, NULL, &err);
    if (status == CAL_OK && self.config.help) {
        puts("Usage: calibd serve [OPTIONS]\n");
        cal_config_print_help(stdout, NULL);
        return EXIT_SUCCESS;
    }
    if (status != CAL_OK || cal_log_set_level(self.config.log_level, &err) != CAL_OK ||
        set_up_access(&self, &err) != CAL_OK)
        return cal_command_failed(&err, CAL_EXIT_USAGE);
    return serve(&self, &err) == CAL_OK ? EXIT_SUCCESS : cal_command_failed(&err, EXIT_FAILURE);
}
