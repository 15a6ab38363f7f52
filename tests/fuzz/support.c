#include "tests/fuzz/support.h"

#include "engine/base/file.h"
#include "engine/base/memory.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

const char *fuzz_file(const void *data, size_t size_bytes)
{
    static int fd = -1;
    static char path[32];
    if (fd < 0) {
        fd = memfd_create("fuzz", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    if (ftruncate(fd, (off_t)size_bytes) != 0 ||
        pwrite(fd, data, size_bytes, 0) != (ssize_t)size_bytes)
        abort();
    return path;
}

static void remove_scratch(void)
{
    cal_remove_tree(fuzz_scratch());
}

const char *fuzz_scratch(void)
{
    static char *folder;
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = cal_format("%s/calibd-fuzz-XXXXXX", parent ? parent : "/tmp");
        if (!mkdtemp(folder) || atexit(remove_scratch) != 0)
            abort();
    }
    return folder;
}

bool fuzz_ok(cal_status status, const cal_error *err)
{
    if (status == CAL_OK)
        return true;
    if (status == CAL_INTERNAL || status == CAL_IO || status != err->status || !*err->code ||
        !*err->detail) {
        fprintf(stderr, "a bad failure: status %d, %s: %s\n", status, err->code, err->detail);
        abort();
    }
    return false;
}
