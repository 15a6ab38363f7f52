#include "engine/runtime/library.h"

#include "engine/base/text.h"
#include "engine/runtime/ort.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

/* Set once, and kept until the process ends. */
static struct {
    const OrtApi *api;
    const char *version;
    cal_error failure;
} library = {.version = ""};

/* The libraries that extend the runtime, each with a function that only its kind has. */
static struct {
    const char *variable, *kind, *symbol, *code;
    char *path; /* set once */
} extensions[] = {
    {CAL_PROVIDER_VARIABLE, "provider", "CreateEpFactories", "provider_unavailable", NULL},
    {CAL_CUSTOM_OPERATORS_VARIABLE, "custom operators", "RegisterCustomOps", "runtime_unavailable",
     NULL},
};

/* NULL if the variable is empty. A name without a slash would be looked for on the run path. */
static char *file_named_by(const char *variable)
{
    const char *named = getenv(variable);
    if (!named || !*named)
        return NULL;
    CAL_AUTO char *folder = *named == '/' ? NULL : get_current_dir_name();
    return *named == '/' ? cal_strdup(named) : cal_format("%s/%s", folder ? folder : ".", named);
}

static cal_status refuse(const char *reason, cal_error *err)
{
    return cal_fail(err, CAL_INTERNAL, "runtime_unavailable",
                    "cannot load ONNX Runtime: %s. Name a libonnxruntime.so of version 1.%d or "
                    "later with --runtime or " CAL_RUNTIME_VARIABLE,
                    reason, CAL_ORT_API_VERSION);
}

static cal_status load(cal_error *err)
{
    CAL_AUTO char *named = file_named_by(CAL_RUNTIME_VARIABLE);
    const char *path = named ? named : "libonnxruntime.so.1"; /* on the program's run path */
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    __typeof__(OrtGetApiBase) *get_base = handle ? dlsym(handle, "OrtGetApiBase") : NULL;
    if (!get_base)
        return refuse(dlerror(), err);
    library.api = get_base()->GetApi(CAL_ORT_API_VERSION);
    if (!library.api) {
        CAL_AUTO char *reason =
            cal_format("%s is version %s", path, get_base()->GetVersionString());
        return refuse(reason, err);
    }
    library.version = get_base()->GetVersionString();
    return CAL_OK;
}

/* A worker's sandbox hides the files, so they are loaded before the runtime asks for them. */
static cal_status load_extensions(cal_error *err)
{
    CAL_EACH (extension, extensions, CAL_COUNT(extensions)) {
        void *handle = extension->path ? dlopen(extension->path, RTLD_NOW | RTLD_LOCAL) : NULL;
        if (extension->path && (!handle || !dlsym(handle, extension->symbol)))
            return cal_fail(err, CAL_INTERNAL, extension->code,
                            "cannot load the %s: %s. Name a library for ONNX Runtime that has the "
                            "function %s",
                            extension->kind, dlerror(), extension->symbol);
    }
    return CAL_OK;
}

static void load_once(void)
{
    CAL_EACH (extension, extensions, CAL_COUNT(extensions))
        extension->path = file_named_by(extension->variable);
    if (load(&library.failure) == CAL_OK)
        load_extensions(&library.failure);
}

cal_status cal_runtime_load(cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (library.failure.status != CAL_OK)
        *err = library.failure;
    return library.failure.status;
}

const char *cal_library_path(const char *variable)
{
    cal_runtime_load(&(cal_error){0});
    CAL_EACH (extension, extensions, CAL_COUNT(extensions))
        if (cal_equal(extension->variable, variable))
            return extension->path;
    return NULL;
}

const char *cal_runtime_version(void)
{
    cal_runtime_load(&(cal_error){0});
    return library.version;
}

const OrtApi *cal_ort(void)
{
    return library.api;
}
