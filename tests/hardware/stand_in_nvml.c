/* A stand-in for libnvidia-ml.so.1, with the C interface that pynvml binds to.
 *
 * STAND_IN_INIT is what nvmlInit returns. STAND_IN_GPUS lists the devices, each ending in ";":
 *   name,uuid,total MiB,free MiB,major,minor,compute mode,MIG on,parent index or -1,fault
 * MIG instances follow the physical GPUs. `fault` is what the memory query returns, and a lost
 * GPU gives no handle.
 */
#include <stdio.h>
#include <stdlib.h>

enum { OK = 0, INVALID = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, LOST = 15 };

typedef struct {
    char name[64], uuid[64];
    unsigned long long total, free;
    int major, minor, mode, mig, parent, fault;
} Device;

static Device devices[32];
static int listed, physical;

int nvmlInitWithFlags(unsigned flags) {
    const char *text = getenv("STAND_IN_GPUS"), *init = getenv("STAND_IN_INIT");
    int used;
    for (listed = physical = 0; text && listed < 32; listed++, text += used) {
        Device *d = &devices[listed];
        if (sscanf(text, "%63[^,],%63[^,],%llu,%llu,%d,%d,%d,%d,%d,%d;%n", d->name, d->uuid,
                   &d->total, &d->free, &d->major, &d->minor, &d->mode, &d->mig, &d->parent,
                   &d->fault, &used) != 10)
            break;
        physical += d->parent < 0;
    }
    return init ? atoi(init) : OK;
}

int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = physical, OK; }
int nvmlDeviceGetName(Device *d, char *out, unsigned size) { return snprintf(out, size, "%s", d->name), OK; }
int nvmlDeviceGetUUID(Device *d, char *out, unsigned size) { return snprintf(out, size, "%s", d->uuid), OK; }
int nvmlDeviceGetComputeMode(Device *d, int *out) { return *out = d->mode, OK; }
int nvmlDeviceGetMaxMigDeviceCount(Device *d, unsigned *out) { return *out = 7, OK; }

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    const char *driver = getenv("STAND_IN_DRIVER");
    return snprintf(out, size, "%s", driver ? driver : "515.43.04"), OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **out) {
    if (index >= physical) return INVALID;
    *out = &devices[index];
    return devices[index].fault == LOST ? LOST : OK;
}

int nvmlDeviceGetCudaComputeCapability(Device *d, int *major, int *minor) {
    *major = d->major, *minor = d->minor;
    return OK;
}

int nvmlDeviceGetMigMode(Device *d, unsigned *current, unsigned *pending) {
    *current = *pending = d->mig;
    return d->major < 8 ? NOT_SUPPORTED : OK;
}

/* Instances sit in the odd slots, so that there are empty ones to skip. */
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, unsigned slot, Device **out) {
    for (int i = physical, at = 1; i < listed; i++)
        if (devices[i].parent == d - devices) {
            if (at == slot) return *out = &devices[i], OK;
            at += 2;
        }
    return NOT_FOUND;
}

/* An instance has no compute mode, and that field is its number within its GPU instance. */
int nvmlDeviceGetGpuInstanceId(Device *d, unsigned *out) { return *out = d - devices - d->mode, OK; }
int nvmlDeviceGetComputeInstanceId(Device *d, unsigned *out) { return *out = d->mode, OK; }

int nvmlDeviceGetMemoryInfo(Device *d, unsigned long long out[3]) {
    out[0] = d->total << 20, out[1] = d->free << 20, out[2] = out[0] - out[1];
    return d->mig ? NO_PERMISSION : d->fault;
}
