/* `calibd worker FOLDER [unconfined]`: the process in which tasks run. Only the daemon starts it.
 */
#include "api/records/resource.h"
#include "engine/base/file.h"
#include "engine/runtime/library.h"
#include "engine/tasks/task.h"
#include "server/commands.h"
#include "server/jobs/frames.h"
#include "server/worker/sandbox.h"

#include <errno.h>
#include <libgen.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

enum { PROGRESS_NANOSECONDS = 50000000 };

static void send_frame(json_t *frame)
{
    CAL_AUTO char *text = cal_frame_text(frame);
    cal_error err;
    if (cal_write_all(CAL_WORKER_FD, text, strlen(text), "the daemon", &err) != CAL_OK)
        _exit(EXIT_FAILURE);
    json_decref(frame);
}

static void send_progress(void *user, const char *stage, size_t done, size_t total)
{
    uint64_t *last_sent = user;
    uint64_t now = uv_hrtime();
    if (done && done < total && now - *last_sent < PROGRESS_NANOSECONDS)
        return;
    *last_sent = now;
    send_frame(json_pack("{s:{s:o, s:I, s:I}}", "progress", "stage", cal_json_text(stage), "done",
                         (json_int_t)done, "total", (json_int_t)total));
}

static cal_status make_folders(const cal_task *task, cal_error *err)
{
    cal_remove_tree(task->context.scratch); /* what an attempt that died left */
    if (mkdir(task->context.scratch, S_IRWXU) != 0)
        return cal_fail_errno(err, "cannot create %s", task->context.scratch);
    const char *checkpoint = cal_json_string_at(task->input, "checkpoint");
    CAL_AUTO char *copy = checkpoint ? cal_strdup(checkpoint) : NULL;
    if (copy && mkdir(dirname(copy), S_IRWXU) != 0 && errno != EEXIST)
        return cal_fail_errno(err, "cannot create a folder for %s", checkpoint);
    return CAL_OK;
}

static void run_order(const json_t *order, cal_task_cache *cache)
{
    const json_t *limits = json_object_get(order, "limits");
    uint64_t last_sent = 0;
    cal_task task = {
        .input = json_object_get(order, "task"),
        .result = json_object(),
        .cache = cache,
        .context = {.scratch = cal_json_string_at(order, "scratch"),
                    .threads = (int)cal_integer_at(order, "threads"),
                    .limits = {.expanded_bytes = (uint64_t)cal_integer_at(limits, "expanded_bytes"),
                               .image_pixels = (uint64_t)cal_integer_at(limits, "image_pixels"),
                               .protobuf_depth = (int)cal_integer_at(limits, "protobuf_depth"),
                               .json_depth = (int)cal_integer_at(limits, "json_depth")},
                    .on_progress = send_progress,
                    .user = &last_sent},
    };
    cal_error err = {0};
    bool failed = make_folders(&task, &err) != CAL_OK || cal_task_run(&task, &err) != CAL_OK;
    send_frame(json_pack("{s:o, s:o*}", "result", task.result, "error",
                         failed ? cal_error_to_json(&err) : NULL));
    malloc_trim(0);
}

/* NULL once the daemon has closed the channel. */
static json_t *receive_order(cal_frames *frames)
{
    json_t *order;
    cal_error err;
    while (cal_frames_next(frames, SIZE_MAX, &order, &err) == CAL_OK && !order) {
        char block[65536];
        ssize_t count = read(CAL_WORKER_FD, block, sizeof block);
        if (count > 0)
            cal_frames_push(frames, block, (size_t)count);
        else if (count == 0 || errno != EINTR)
            break;
    }
    return order;
}

static void defer_to_daemon(void)
{
    /* A terminal or systemd signals the whole group, but the daemon decides when workers end. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    prctl(PR_SET_NAME, "calibd-worker");
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    /* When memory runs out the kernel should pick a worker. */
    cal_error ignored;
    cal_file_write("/proc/self/oom_score_adj", "1000", 4, &ignored);
}

int cal_worker_command(int argc, char **argv)
{
    struct stat channel;
    if (argc < 2 || fstat(CAL_WORKER_FD, &channel) != 0 || !S_ISSOCK(channel.st_mode)) {
        fputs("calibd: only `calibd serve` starts workers\n", stderr);
        return CAL_EXIT_USAGE;
    }
    defer_to_daemon();
    /* The sandbox hides the libraries' folders. A failure is kept for the tasks to report. */
    cal_runtime_load(&(cal_error){0});
    json_t *missing = argc == 2 ? cal_sandbox_enter(argv[1]) : NULL;
    /* Last, since a change of credentials clears it. The daemon may have died before now. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (poll(&(struct pollfd){.fd = CAL_WORKER_FD}, 1, 0) > 0)
        return EXIT_FAILURE;
    if (missing)
        send_frame(json_pack("{s:o}", "sandbox_missing", missing));

    cal_task_cache cache = {0};
    cal_frames frames = {0};
    for (json_t *order; (order = receive_order(&frames)); json_decref(order))
        run_order(order, &cache);
    _exit(EXIT_SUCCESS);
}
