#include "server/jobs/child.h"

#include "engine/base/json.h"
#include "server/jobs/frames.h"
#include "server/log.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LOGGED_BYTES = 4096 };

struct cal_child {
    uv_process_t process;
    uv_pipe_t channel, errors;
    int open_handles;
    cal_child_events events;
    cal_frames frames;
    cal_error kill_reason;
    char block[65536];
};

static void handle_closed(uv_handle_t *handle)
{
    cal_child *child = handle->data;
    if (--child->open_handles)
        return;
    cal_frames_clear(&child->frames);
    free(child);
}

static void close_handles(cal_child *child)
{
    uv_close((uv_handle_t *)&child->process, handle_closed);
    uv_close((uv_handle_t *)&child->channel, handle_closed);
    uv_close((uv_handle_t *)&child->errors, handle_closed);
}

static void process_exited(uv_process_t *process, int64_t status, int signal)
{
    cal_child *child = process->data;
    close_handles(child);
    child->events.on_exit(child->events.user, status, signal,
                          cal_child_is_killed(child) ? &child->kill_reason : NULL);
}

static void lend_block(uv_handle_t *handle, size_t wanted, uv_buf_t *buffer)
{
    (void)wanted;
    cal_child *child = handle->data;
    *buffer = uv_buf_init(child->block, sizeof child->block);
}

static void read_frames(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    cal_child *child = stream->data;
    if (count < 0)
        uv_read_stop(stream);
    if (count <= 0)
        return;
    cal_frames_push(&child->frames, buffer->base, (size_t)count);
    while (!cal_child_is_killed(child)) {
        json_auto_t *frame = NULL;
        cal_error err;
        if (cal_frames_next(&child->frames, CAL_MAX_FRAME_BYTES, &frame, &err) != CAL_OK)
            cal_child_kill(child, &err);
        if (!frame)
            return;
        child->events.on_frame(child->events.user, frame);
    }
}

/* What the runtime prints may quote a model, so it reaches the log only as a JSON string. */
static void read_errors(uv_stream_t *stream, ssize_t count, const uv_buf_t *buffer)
{
    if (count < 0)
        uv_read_stop(stream);
    if (count > 0)
        cal_log(CAL_WARNING, "worker_output", "{s:i, s:o}", "pid", cal_child_pid(stream->data),
                "text",
                cal_json_format("%.*s", (int)CAL_MIN(count, MAX_LOGGED_BYTES), buffer->base));
}

/* The daemon's environment without its tokens. The first of two entries with one name wins. */
static char **worker_environment(void)
{
    char **entries = NULL;
    size_t count = 0;
    CAL_PUSH(entries, count, "OPENBLAS_NUM_THREADS=1");
    /* Transparent huge pages spare a job on a large model most of its page faults. */
    CAL_PUSH(entries, count, "GLIBC_TUNABLES=glibc.malloc.hugetlb=1");
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "CALIBD_TOKEN", strlen("CALIBD_TOKEN")) != 0)
            CAL_PUSH(entries, count, *entry);
    CAL_PUSH(entries, count, NULL);
    return entries;
}

cal_status cal_child_spawn(uv_loop_t *loop, const cal_config *config, const char *data_folder,
                           cal_child_events events, cal_child **out, cal_error *err)
{
    cal_child *child = cal_alloc(1, sizeof *child);
    child->events = events;
    child->open_handles = 3;
    uv_pipe_init(loop, &child->channel, 0);
    uv_pipe_init(loop, &child->errors, 0);
    child->process.data = child->channel.data = child->errors.data = child;

    CAL_AUTO char **environment = worker_environment();
    char *arguments[] = {"calibd", "worker", (char *)data_folder,
                         config->no_sandbox ? "unconfined" : NULL, NULL};
    uv_stdio_container_t streams[] = {
        {.flags = UV_IGNORE},
        {.flags = UV_IGNORE},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {(uv_stream_t *)&child->errors}},
        {UV_CREATE_PIPE | UV_READABLE_PIPE | UV_WRITABLE_PIPE, {(uv_stream_t *)&child->channel}},
    };
    /* This is the daemon's own program even after an upgrade has replaced the file. */
    uv_process_options_t options = {.exit_cb = process_exited,
                                    .file = "/proc/self/exe",
                                    .args = arguments,
                                    .env = environment,
                                    .stdio_count = CAL_COUNT(streams),
                                    .stdio = streams};
    int code = uv_spawn(loop, &child->process, &options);
    if (code != 0) {
        close_handles(child);
        return cal_fail(err, CAL_IO, "io_error", "cannot start a worker: %s", uv_strerror(code));
    }
    uv_read_start((uv_stream_t *)&child->channel, lend_block, read_frames);
    uv_read_start((uv_stream_t *)&child->errors, lend_block, read_errors);
    *out = child;
    return CAL_OK;
}

static void frame_written(uv_write_t *request, int status)
{
    (void)status;
    free(request->data);
    free(request);
}

void cal_child_send(cal_child *child, const json_t *frame)
{
    uv_write_t *request = cal_alloc(1, sizeof *request);
    request->data = cal_frame_text(frame);
    uv_buf_t buffer = {request->data, strlen(request->data)};
    int code = uv_write(request, (uv_stream_t *)&child->channel, &buffer, 1, frame_written);
    if (code != 0)
        frame_written(request, code);
}

void cal_child_kill(cal_child *child, const cal_error *reason)
{
    if (cal_child_is_killed(child))
        return;
    child->kill_reason = *reason;
    uv_process_kill(&child->process, SIGKILL);
}

bool cal_child_is_killed(const cal_child *child)
{
    return child->kill_reason.status != CAL_OK;
}

int cal_child_pid(const cal_child *child)
{
    return child->process.pid;
}

int64_t cal_child_memory_bytes(const cal_child *child)
{
    CAL_AUTO char *path = cal_format("/proc/%d/statm", cal_child_pid(child));
    char text[160] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t count = read(fd, text, sizeof text - 1);
    close(fd);
    char *cursor = strchr(text, ' '); /* after the virtual size */
    if (count <= 0 || !cursor)
        return 0;
    int64_t resident = strtoll(cursor, &cursor, 10);
    int64_t shared = strtoll(cursor, NULL, 10);
    return (resident - shared) * sysconf(_SC_PAGESIZE);
}

bool cal_child_maps_deleted_file(const cal_child *child, const char *folder)
{
    CAL_AUTO char *path = cal_format("/proc/%d/maps", cal_child_pid(child));
    FILE *maps = fopen(path, "re");
    if (!maps)
        return false;
    CAL_AUTO char *line = NULL;
    bool found = false;
    for (size_t capacity = 0; !found && getline(&line, &capacity, maps) > 0;)
        found = strstr(line, folder) && strstr(line, " (deleted)\n");
    fclose(maps);
    return found;
}
