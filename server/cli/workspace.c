#include "server/cli/workspace.h"

#include "engine/base/file.h"
#include "server/cli/interrupt.h"
#include "server/cli/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_END, WRITE_END };
enum { INTERRUPT_CHECK_MS = 200 };

struct cal_workspace {
    pid_t keeper;
    int lifeline;
    int tenant_output;
};

static pid_t start_tenant(const char *folder, cal_tenant *run, void *user)
{
    pid_t keeper = getpid();
    pid_t tenant = fork();
    if (tenant == 0) {
        setpgid(0, 0);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == keeper)
            run(folder, user);
        _exit(0);
    }
    if (tenant > 0)
        setpgid(tenant, tenant);
    return tenant;
}

/* The lifeline is its standard input, and the tenant's pipe its standard output. */
static _Noreturn void keep(const char *folder, cal_tenant *run, void *user)
{
    /* Out of reach of the terminal's signals, and the parent of whatever the tenant orphans. */
    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t tenant = start_tenant(folder, run, user);
    close(STDOUT_FILENO);

    char byte;
    while (read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR)
        continue;
    if (tenant > 0)
        kill(-tenant, SIGKILL);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
    cal_remove_tree(folder);
    _exit(0);
}

static cal_status make_folder(char **out, cal_error *err)
{
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    CAL_AUTO char *absolute = realpath(parent, NULL);
    *out = cal_format("%s/calibd-XXXXXX", absolute ? absolute : parent);
    if (!mkdtemp(*out))
        return cal_fail_errno(err, "cannot make a folder in '%s' (TMPDIR chooses another)", parent);
    return CAL_OK;
}

cal_status cal_workspace_create(cal_tenant *run, void *user, cal_workspace **out, cal_error *err)
{
    CAL_AUTO char *folder = NULL;
    CAL_TRY(make_folder(&folder, err));

    int lifeline[2] = {-1, -1};
    int output[2] = {-1, -1};
    bool piped = pipe2(lifeline, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0;
    pid_t keeper = piped ? fork() : -1;
    if (keeper == 0) {
        dup2(lifeline[READ_END], STDIN_FILENO);
        dup2(output[WRITE_END], STDOUT_FILENO);
        closefrom(STDERR_FILENO + 1);
        keep(folder, run, user);
    }
    cal_status status = keeper < 0 ? cal_fail_errno(err, "cannot start a process") : CAL_OK;
    close(lifeline[READ_END]);
    close(output[WRITE_END]);
    if (status != CAL_OK) {
        close(lifeline[WRITE_END]);
        close(output[READ_END]);
        rmdir(folder);
        return status;
    }
    *out = cal_alloc(1, sizeof **out);
    **out = (cal_workspace){keeper, lifeline[WRITE_END], output[READ_END]};
    return CAL_OK;
}

void cal_workspace_free(cal_workspace *workspace)
{
    if (!workspace)
        return;
    close(workspace->lifeline);
    while (waitpid(workspace->keeper, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(workspace->tenant_output);
    free(workspace);
}

cal_status cal_workspace_read_line(cal_workspace *workspace, char **out, cal_error *err)
{
    CAL_AUTO char *line = NULL;
    size_t length = 0;
    struct pollfd source = {.fd = workspace->tenant_output, .events = POLLIN};
    *out = NULL;
    for (;;) {
        CAL_TRY(cal_interrupt_check(err));
        if (poll(&source, 1, INTERRUPT_CHECK_MS) <= 0)
            continue;
        char byte;
        if (read(source.fd, &byte, 1) != 1)
            return CAL_OK;
        if (byte == '\n')
            break;
        CAL_PUSH(line, length, byte);
    }
    CAL_PUSH(line, length, '\0');
    *out = CAL_TAKE(line);
    return CAL_OK;
}

typedef struct {
    cal_tenant_call *call;
    void *user;
} bound_call;

/* Prints one line of JSON: the answer, with `error` if the call failed. */
static void answer_call(const char *folder, void *user)
{
    const bound_call *bound = user;
    json_auto_t *answer = json_object();
    cal_error err = {0};
    if (bound->call(folder, bound->user, answer, &err) != CAL_OK)
        json_object_set_new(answer, "error", cal_error_to_json(&err));
    cal_hide_progress();
    json_dumpf(answer, stdout, JSON_COMPACT);
    fputc('\n', stdout);
    fflush(stdout);
}

cal_status cal_workspace_call(cal_tenant_call *call, void *user, const char *action,
                              cal_workspace **workspace, json_t **answer, cal_error *err)
{
    CAL_AUTO char *line = NULL;
    CAL_TRY(cal_workspace_create(answer_call, &(bound_call){call, user}, workspace, err));
    CAL_TRY(cal_workspace_read_line(*workspace, &line, err));
    *answer = line ? json_loads(line, 0, NULL) : NULL;
    if (!*answer)
        return cal_fail(err, CAL_INTERNAL, "worker_crashed",
                        "the process that was to %s crashed or ran out of memory", action);
    const json_t *error = json_object_get(*answer, "error");
    return error ? cal_error_from_json(error, err) : CAL_OK;
}
