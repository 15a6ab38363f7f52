#include "engine/runtime/plugin/provider.h"

#include "engine/base/text.h"

#include <pthread.h>

static OrtStatus *configure(OrtSessionOptions *options, int threads);

static bool never_saturates(void)
{
    return false;
}

/* Set once, and kept until the process ends. */
static struct {
    cal_provider provider;
    const OrtEpDevice *device;
    cal_error failure;
} plugin = {.provider = {.configure = configure, .saturates = never_saturates, .is_plugin = true}};

static pthread_mutex_t device_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

void cal_plugin_lock(void)
{
    pthread_mutex_lock(&device_lock);
}

void cal_plugin_unlock(void)
{
    pthread_mutex_unlock(&device_lock);
}

static OrtStatus *configure(OrtSessionOptions *options, int threads)
{
    const OrtApi *ort = cal_ort();
    ORT_TRY(cal_provider_cpu.configure(options, threads)); /* for the nodes that it leaves */
    ORT_TRY(ort->AddSessionConfigEntry(options, "session.record_ep_graph_assignment_info", "1"));
    return ort->SessionOptionsAppendExecutionProvider_V2(options, cal_ort_environment(),
                                                         &plugin.device, 1, NULL, NULL, 0);
}

static bool is_processor(const OrtEpDevice *device)
{
    const OrtApi *ort = cal_ort();
    return ort->HardwareDevice_Type(ort->EpDevice_Device(device)) == OrtHardwareDeviceType_CPU;
}

/* Takes the library's first accelerator, or else its first device. The runtime lists those of its
 * own providers too, which name no library. */
static OrtStatus *choose_device(const char *path)
{
    const OrtApi *ort = cal_ort();
    const OrtEpDevice *const *devices = NULL;
    size_t count = 0;
    ORT_TRY(ort->RegisterExecutionProviderLibrary(cal_ort_environment(), "plugin", path));
    ORT_TRY(ort->GetEpDevices(cal_ort_environment(), &devices, &count));
    CAL_EACH (device, devices, count)
        if (ort->GetKeyValue(ort->EpDevice_EpMetadata(*device), "library_path") &&
            (!plugin.device || (is_processor(plugin.device) && !is_processor(*device))))
            plugin.device = *device;
    if (!plugin.device)
        return ort->CreateStatus(ORT_EP_FAIL, "it finds no device on this machine. Install the "
                                              "device's driver, or leave out --provider");
    plugin.provider.name = ort->EpDevice_EpName(plugin.device);
    return NULL;
}

static void open_once(void)
{
    const char *path = cal_library_path(CAL_PROVIDER_VARIABLE);
    CAL_AUTO char *what = cal_format("cannot use the provider %s", path);
    if (cal_ort_start(&plugin.failure) == CAL_OK &&
        cal_ort_check(choose_device(path), "provider_unavailable", what, &plugin.failure) != CAL_OK)
        plugin.failure.status = CAL_INTERNAL;
}

cal_status cal_provider_open(const cal_provider **out, cal_error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    bool is_named = cal_library_path(CAL_PROVIDER_VARIABLE);
    if (is_named)
        pthread_once(&once, open_once);
    if (plugin.failure.status != CAL_OK)
        *err = plugin.failure;
    else
        *out = is_named ? &plugin.provider : &cal_provider_cpu;
    return plugin.failure.status;
}

static OrtStatus *find_own_node(const OrtSession *session)
{
    const OrtApi *ort = cal_ort();
    const OrtEpAssignedSubgraph *const *parts = NULL;
    size_t count = 0;
    ORT_TRY(ort->Session_GetEpGraphAssignmentInfo(session, &parts, &count));
    CAL_EACH (part, parts, count) {
        const char *name = NULL;
        ORT_TRY(ort->EpAssignedSubgraph_GetEpName(*part, &name));
        if (!cal_equal(name, cal_provider_cpu.name))
            return NULL;
    }
    return ort->CreateStatus(ORT_EP_FAIL, "it has a kernel for none of the model's nodes. Leave "
                                          "out --provider to run the model on the CPU");
}

cal_status cal_plugin_check_placement(const OrtSession *session, cal_error *err)
{
    CAL_AUTO char *what = cal_format("cannot use %s", plugin.provider.name);
    return cal_ort_check(find_own_node(session), "provider_unused", what, err);
}
