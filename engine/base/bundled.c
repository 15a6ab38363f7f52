#include "engine/base/bundled.h"

#include "engine/base/memory.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static char *paths[CAL_BUNDLED_COUNT];

static void find_all(void)
{
    static const char *const names[] = {
        [CAL_BUNDLED_DUCKDB] = "libduckdb.so", [CAL_BUNDLED_MAGIC] = "magic.mgc"};
    void *program = dlopen(NULL, RTLD_LAZY);
    Dl_serinfo size;
    if (!program || dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0)
        return;
    CAL_AUTO Dl_serinfo *search = cal_alloc(CAL_MAX(size.dls_size, sizeof size), 1);
    *search = size;
    if (dlinfo(program, RTLD_DI_SERINFO, search) != 0)
        return;
    const Dl_serpath *folders = search->dls_serpath;
    for (size_t file = 0; file < CAL_BUNDLED_COUNT; file++) {
        for (size_t i = 0; i < search->dls_cnt && !paths[file]; i++) {
            CAL_AUTO char *path = cal_format("%s/%s", folders[i].dls_name, names[file]);
            if (access(path, R_OK) == 0)
                paths[file] = CAL_TAKE(path);
        }
    }
}

const char *cal_bundled_path(cal_bundled file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_all);
    return paths[file];
}
