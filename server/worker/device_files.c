/* A driver starts threads, which the sandbox would not bind if they came before it. So the device
 * is opened inside the sandbox, and what that takes has to be known here. */
#include "server/worker/device_files.h"

#include "engine/base/json.h"
#include "engine/base/memory.h"
#include "engine/base/text.h"
#include "engine/runtime/library.h"

#include <glob.h>
#include <libgen.h>
#include <string.h>

typedef struct {
    void (*admit)(void *user, const char *path, bool is_device);
    void *user;
} listing;

/* The nodes that compute, and none that drives a display. */
static const char *const devices[] = {"/dev/dri/renderD*", "/dev/kfd", "/dev/nvidia[0-9]*",
                                      "/dev/nvidiactl", "/dev/nvidia-uvm"};
static const char *const driver_settings[] = {"/etc/ld.so.cache",  "/etc/vulkan",
                                              "/usr/share/vulkan", "/usr/local/share/vulkan",
                                              "/usr/share/libdrm", "/usr/share/drirc.d"};

static void admit_matches(const listing *self, const char *pattern, bool is_device)
{
    glob_t found = {0};
    if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0)
        CAL_EACH (path, found.gl_pathv, found.gl_pathc)
            self->admit(self->user, *path, is_device);
    globfree(&found);
}

/* The folder may be somebody's home, so its other files stay hidden. */
static void admit_libraries(const listing *self, const char *folder)
{
    CAL_AUTO char *pattern = cal_format("%s/lib*.so*", folder);
    admit_matches(self, pattern, false);
}

static void admit_library_and_neighbours(const listing *self, const char *path)
{
    CAL_AUTO char *copy = cal_strdup(path);
    self->admit(self->user, path, false);
    admit_libraries(self, dirname(copy));
}

/* A Vulkan driver's manifest names its library, which may be relative to the manifest. */
static void admit_vulkan_driver(const listing *self, const char *manifest)
{
    json_auto_t *json = json_load_file(manifest, 0, NULL);
    const char *library = cal_json_string_at(json_object_get(json, "ICD"), "library_path");
    if (!library)
        return;
    self->admit(self->user, manifest, false);
    CAL_AUTO char *copy = cal_strdup(manifest);
    CAL_AUTO char *path = cal_format("%s/%s", *library == '/' ? "" : dirname(copy), library);
    admit_library_and_neighbours(self, path);
}

static void each_in_variable(const listing *self, const char *variable,
                             void (*visit)(const listing *self, const char *path))
{
    const char *value = getenv(variable);
    CAL_AUTO char *list = cal_strdup(value ? value : "");
    for (char *rest = list, *path; (path = strsep(&rest, ":"));)
        if (*path)
            visit(self, path);
}

void cal_device_files_list(void (*admit)(void *user, const char *path, bool is_device), void *user)
{
    const listing self = {admit, user};
    const char *plugin = cal_library_path(CAL_PROVIDER_VARIABLE);
    if (!plugin)
        return;
    CAL_EACH (pattern, devices, CAL_COUNT(devices))
        admit_matches(&self, *pattern, true);
    CAL_EACH (path, driver_settings, CAL_COUNT(driver_settings))
        admit_matches(&self, *path, false);
    admit_library_and_neighbours(&self, plugin);
    each_in_variable(&self, "LD_LIBRARY_PATH", admit_libraries);
    for (const char *const *variable =
             CAL_NAMES("VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES", "VK_ICD_FILENAMES");
         *variable; variable++)
        each_in_variable(&self, *variable, admit_vulkan_driver);
}
