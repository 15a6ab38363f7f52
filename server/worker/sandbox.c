/* Each measure is taken if the kernel offers it, and none depends on another. */
#include "server/worker/sandbox.h"

#include "engine/base/bundled.h"
#include "engine/base/memory.h"
#include "server/worker/device_files.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The functions below return 0, or the errno that says why the measure was not taken. */

static int limit_capabilities(uint32_t effective, uint32_t permitted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{.effective = effective, .permitted = permitted}};
    return syscall(SYS_capset, &header, sets) == 0 ? 0 : errno;
}

/* Drops all capabilities, except that root keeps CAP_DAC_OVERRIDE if it cannot reach the data
 * folder without it. */
static int drop_capabilities(const char *data_folder)
{
    const uint32_t file_access = 1U << CAP_DAC_OVERRIDE;
    limit_capabilities(0, file_access); /* fails for a user who has none to keep */
    CAL_AUTO char *files = cal_format("%s/files", data_folder);
    int fd = open(files, O_RDONLY | O_CLOEXEC);
    uint32_t kept = fd < 0 && geteuid() == 0 ? file_access : 0;
    if (fd >= 0)
        close(fd);
    return limit_capabilities(kept, kept);
}

static void allow_path(int ruleset, const char *path, uint64_t access)
{
    struct landlock_path_beneath_attr rule = {access, open(path, O_PATH | O_CLOEXEC)};
    if (rule.parent_fd < 0)
        return;
    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
}

static void allow_device_file(void *ruleset, const char *path, bool is_device)
{
    struct stat file;
    bool is_folder = stat(path, &file) == 0 && S_ISDIR(file.st_mode);
    allow_path(*(int *)ruleset, path,
               LANDLOCK_ACCESS_FS_READ_FILE | (is_folder ? LANDLOCK_ACCESS_FS_READ_DIR : 0) |
                   (is_device ? LANDLOCK_ACCESS_FS_WRITE_FILE : 0));
}

static int confine_files(const char *data_folder)
{
    /* Landlock's rights are numbered from 0: 13 at first, then renaming, then truncating. */
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return errno;
    const uint64_t all = (1ULL << (12 + CAL_MIN(version, 3))) - 1;
    const uint64_t reading = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
    const uint64_t writing = all & ~LANDLOCK_ACCESS_FS_EXECUTE;
    /* Debian 12's header lacks the later fields, which an older kernel takes if they are zero. */
    enum { SCOPE_SIGNALS = 2, FIRST_VERSION_WITH_SCOPES = 6 };
    const struct {
        uint64_t files, network, scopes;
    } attributes = {all, 0, version >= FIRST_VERSION_WITH_SCOPES ? SCOPE_SIGNALS : 0};
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    if (ruleset < 0)
        return errno;

    static const char *const system_folders[] = {"/usr/lib", "/usr/lib64", "/lib", "/proc", "/sys"};
    CAL_EACH (path, system_folders, CAL_COUNT(system_folders))
        allow_path(ruleset, *path, reading);
    allow_path(ruleset, "/dev/urandom", LANDLOCK_ACCESS_FS_READ_FILE);
    for (cal_bundled file = 0; file < CAL_BUNDLED_COUNT; file++)
        if (cal_bundled_path(file))
            allow_path(ruleset, cal_bundled_path(file), LANDLOCK_ACCESS_FS_READ_FILE);
    cal_device_files_list(allow_device_file, &ruleset);
    const struct {
        const char *name;
        uint64_t access;
    } own[] = {{"files", reading},
               {"uploads", reading},
               {"kept", reading},
               {"scratch", writing},
               {"checkpoints", writing}};
    CAL_EACH (folder, own, CAL_COUNT(own)) {
        CAL_AUTO char *path = cal_format("%s/%s", data_folder, folder->name);
        allow_path(ruleset, path, folder->access);
    }
    int cause = syscall(SYS_landlock_restrict_self, ruleset, 0) == 0 ? 0 : errno;
    close(ruleset);
    return cause;
}

static int confine_system_calls(void)
{
    static const int refused[] = {
        SCMP_SYS(socket),
        SCMP_SYS(io_uring_setup),
        SCMP_SYS(execve),
        SCMP_SYS(execveat),
        SCMP_SYS(ptrace),
        SCMP_SYS(process_vm_readv),
        SCMP_SYS(process_vm_writev),
        SCMP_SYS(pidfd_open),
        SCMP_SYS(kill),
        SCMP_SYS(unshare),
        SCMP_SYS(bpf),
    };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter)
        return ENOMEM;
    seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1); /* report the kernel's own errno */
    int code = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(EPERM));
    for (size_t i = 0; i < CAL_COUNT(refused) && code == 0; i++)
        code = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), refused[i], 0);
    if (code == 0)
        code = seccomp_load(filter);
    seccomp_release(filter);
    return -code;
}

static void note(json_t *missing, const char *measure, int cause)
{
    if (cause)
        json_object_set_new(missing, measure, json_string(strerror(cause)));
}

json_t *cal_sandbox_enter(const char *data_folder)
{
    /* Where a provider's driver may keep the files that back its memory. */
    CAL_AUTO char *scratch = cal_format("%s/scratch", data_folder);
    setenv("XDG_RUNTIME_DIR", scratch, 1);
    json_t *missing = json_object();
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); /* if this fails, so do the measures that need it */
    note(missing, "landlock", confine_files(data_folder));
    note(missing, "capabilities", drop_capabilities(data_folder));
    note(missing, "seccomp", confine_system_calls());
    return missing;
}
