/* libcuda.so.1 stand-in: device discovery only. It runs no kernels. */
#include "scenario.h"
#include <ctype.h>
#include <dlfcn.h>

enum { OK = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101,
       NOT_FOUND = 500, NOT_SUPPORTED = 801 };

static int status = -1, visible[MAX_GPUS], n_visible;

#ifdef _WIN32 /* getenv reads msvcrt's copy of the variables, which does not follow Python's os.environ */
__declspec(dllimport) unsigned long __stdcall GetEnvironmentVariableA(const char *, char *, unsigned long);
static const char *variable(const char *name) {
    static char text[4096];
    return GetEnvironmentVariableA(name, text, sizeof text) ? text : GetEnvironmentVariableA(name, NULL, 0) ? "" : NULL;
}
#else
#define variable getenv
#endif

/* CUDA's indices: the fastest first, and otherwise NVML's order, which is that of the PCI bus. */
static void number_devices(int *order, int count) {
    const char *rule = variable("CUDA_DEVICE_ORDER");
    int by_speed = !rule || strcmp(rule, "PCI_BUS_ID");
    for (int gpu = 0; gpu < count; gpu++) {
        int at = gpu;
        for (; by_speed && at && num(order[at - 1], "speed", "0") < num(gpu, "speed", "0"); at--) order[at] = order[at - 1];
        order[at] = gpu;
    }
}

/* The card of an instance that NVML calls MIG-CARD-SLOT, or -1. */
static int card_of_instance(const char *name) {
    int gpu, slot;
    return sscanf(name, "MIG-%d-%d", &gpu, &slot) == 2 && slot >= 0 && slot < num(gpu, "mig", "0") ? gpu : -1;
}

/* Indices, unique UUID prefixes or MIG instances; the list ends at the first entry that names no device. */
static int apply_visible_devices(void) {
    int count = gpu_count(), order[MAX_GPUS];
    number_devices(order, count);
    const char *p = variable("CUDA_VISIBLE_DEVICES");
    if (!p) for (; n_visible < count; n_visible++) visible[n_visible] = order[n_visible];
    while (p && *(p += strspn(p, " "))) {
        size_t n = strcspn(p, ",");
        long gpu = -1;
        if (isdigit((unsigned char)*p)) {
            long index = strtol(p, NULL, 10);
            if (index < count) gpu = order[index];
        } else if (!strncmp(p, "MIG-", 4)) gpu = card_of_instance(p);
        else if (!strncmp(p, "GPU-", 4))
            for (int i = 0, hits = 0; i < count; i++)
                if (!strncmp(gpu_uuid(i).s, p, n)) gpu = hits++ ? -1 : i;
        if (gpu < 0 || gpu >= count) break;
        int is_repeated = 0;
        for (int i = 0; i < n_visible; i++) is_repeated |= visible[i] == gpu;
        if (is_repeated && *p != 'M') return INVALID_DEVICE; /* of a card's instances, one is shown */
        if (!is_repeated) visible[n_visible++] = gpu;
        p += n + (p[n] == ',');
    }
    int named = n_visible; /* in MIG mode, CUDA runs only in instances */
    n_visible = 0;
    for (int i = 0; i < named; i++)
        if (!gpu_mig_mode(visible[i]) || num(visible[i], "mig", "0")) visible[n_visible++] = visible[i];
    return n_visible ? OK : NO_DEVICE;
}

int cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    if (status < 0) misbehave("cuinit_ms", "cuinit");
    if (status < 0 && !(status = num(-1, "cuinit", "0"))) status = apply_visible_devices();
    TRACE("cuInit -> %d", status);
    return status;
}

#define READY() do { TRACE("%s", __func__); if (status) return NOT_INITIALIZED; } while (0)
#define DEVICE(d) READY(); if (d < 0 || d >= n_visible) return INVALID_DEVICE; int gpu = visible[d]

int cuDriverGetVersion(int *v) { TRACE("%s", __func__); *v = cuda_version(); return OK; }
int cuDeviceGetCount(int *n) { READY(); *n = n_visible; return OK; }
int cuDeviceGet(int *out, int d) { DEVICE(d); (void)gpu; *out = d; return OK; }
int cuDeviceGetName(char *s, int n, int d) { DEVICE(d); snprintf(s, n, "%s", gpu_name(gpu).s); return OK; }
int cuDeviceTotalMem_v2(size_t *bytes, int d) { DEVICE(d); *bytes = gpu_total(gpu); return OK; }
int cuDeviceComputeCapability(int *major, int *minor, int d) { DEVICE(d); gpu_cc(gpu, major, minor); return OK; }
int cuDeviceGetPCIBusId(char *s, int n, int d) { DEVICE(d); snprintf(s, n, "0000:%02X:00.0", gpu + 1); return OK; }

static int uuid_bytes(unsigned char *out, value uuid) {
    const char *p = strchr(uuid.s, '-');
    memset(out, 0, 16);
    for (int i = 0, n; p && i < 16 && sscanf(p += *p == '-', "%2hhx%n", out + i, &n) == 1; i++) p += n;
    return OK;
}
int cuDeviceGetUuid(unsigned char *out, int d) { DEVICE(d); return uuid_bytes(out, gpu_uuid(gpu)); }
int cuDeviceGetUuid_v2(unsigned char *out, int d) { DEVICE(d); return uuid_bytes(out, get(gpu, "mig_uuid", gpu_uuid(gpu).s)); }

int cuDeviceGetAttribute(int *v, int attribute, int d) {
    static const int fixed[] = { /* CUdevice_attribute numbers; any other reads 0 */
        [1] = 1024, [2] = 1024, [3] = 1024, [4] = 64, [5] = 2147483647, [6] = 65535, [7] = 65535,
        [8] = 49152, [9] = 65536, [10] = 32, [12] = 65536, [13] = 1410000, [36] = 1215000, [37] = 5120,
        [38] = 41943040, [39] = 2048, [41] = 1, [81] = 167936, [82] = 65536, [97] = 166912, [106] = 32 };
    int major, minor;
    DEVICE(d);
    gpu_cc(gpu, &major, &minor);
    switch (attribute) {
    case 16: *v = num(gpu, "sms", "108"); break;
    case 20: *v = num(gpu, "compute_mode", "0"); break;
    case 33: *v = gpu + 1; break;
    case 75: *v = major; break;
    case 76: *v = minor; break;
    default: *v = (unsigned)attribute < sizeof fixed / sizeof *fixed ? fixed[attribute] : 0;
    }
    return OK;
}

int cuGetErrorName(int code, const char **s) {
#define NAME(n, name) case n: *s = "CUDA_" #name; return OK;
    switch (code) {
    NAME(0, SUCCESS) NAME(1, ERROR_INVALID_VALUE) NAME(2, ERROR_OUT_OF_MEMORY) NAME(3, ERROR_NOT_INITIALIZED)
    NAME(34, ERROR_STUB_LIBRARY) NAME(46, ERROR_DEVICE_UNAVAILABLE) NAME(100, ERROR_NO_DEVICE)
    NAME(101, ERROR_INVALID_DEVICE) NAME(304, ERROR_OPERATING_SYSTEM) NAME(500, ERROR_NOT_FOUND)
    NAME(801, ERROR_NOT_SUPPORTED) NAME(802, ERROR_SYSTEM_NOT_READY) NAME(803, ERROR_SYSTEM_DRIVER_MISMATCH)
    NAME(804, ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) NAME(999, ERROR_UNKNOWN)
    }
    *s = NULL;
    return INVALID_VALUE;
}
int cuGetErrorString(int code, const char **s) { return cuGetErrorName(code, s); }

/* NVIDIA's private driver/runtime interface. Not imitated. */
int cuGetExportTable(const void **table, const unsigned char *id) {
    TRACE("cuGetExportTable %02x%02x%02x%02x... -> not supported", id[0], id[1], id[2], id[3]);
    *table = NULL;
    return NOT_SUPPORTED;
}

static int unsupported(void) { TRACE("call to an entry point the stand-in lacks"); return NOT_SUPPORTED; }

int cuGetProcAddress_v2(const char *name, void **fn, int version, unsigned long long flags, int *result) {
    char v2[128];
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int want_v2 = strcmp(name, "cuGetProcAddress") || version >= 12000;
    (void)flags;
    snprintf(v2, sizeof v2, "%s_v2", name);
    if (!(want_v2 && (*fn = dlsym(self, v2))) && !(*fn = dlsym(self, name))) *fn = (void *)unsupported;
    if (self) dlclose(self);
    if (result) *result = 0;
    return OK;
}
int cuGetProcAddress(const char *name, void **fn, int version, unsigned long long flags) {
    return cuGetProcAddress_v2(name, fn, version, flags, NULL);
}
