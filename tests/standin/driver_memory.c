/* The runtime stand-in's libcuda: cuda.c, with contexts and memory that count against a GPU's limit. */
#include "cuda.c"
#include "ledger.h"
#include <sys/mman.h>

enum { OUT_OF_MEMORY = 2 };

static _Atomic int has_context[MAX_GPUS];
static __thread int current = -1;

/* With no ledger to share, the process keeps one of its own, which NVML finds by the same variable. */
static int open_any_ledger(ledger *all) {
    char path[64];
    int file = open_ledger(all);
    if (file >= 0) return file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), memfd_create("standin-ledger", MFD_CLOEXEC));
    setenv("STANDIN_LEDGER", path, 1);
    return open_ledger(all);
}

/* Takes memory for this process, or gives it back if `bytes` is negative. */
static int charge(int gpu, long long bytes) {
    ledger all;
    holder *mine = NULL;
    int file = open_any_ledger(&all);
    for (holder *h = all.of; h < all.of + MAX_HOLDERS; h++)
        if (h->pid == getpid() || (!h->pid && !mine)) mine = h;
    int fits = mine && (bytes <= 0 || gpu_taken(gpu, &all) + bytes <= gpu_capacity(gpu));
    if (fits) {
        if (!mine->pid) mine->pid = getpid(), mine->born = birth(getpid());
        mine->bytes[gpu] += bytes;
        pwrite(file, &all, sizeof all, 0);
    }
    close_ledger(file);
    return fits ? OK : OUT_OF_MEMORY;
}

/* For runtime.c, which numbers GPUs as CUDA_VISIBLE_DEVICES does. */
int standin_card(int d) { return !status && d >= 0 && d < n_visible ? visible[d] : -1; }
int standin_charge(int d, long long bytes) { DEVICE(d); return charge(gpu, bytes); }
int standin_memory(int d, size_t *free_bytes, size_t *total) {
    DEVICE(d);
    ledger all = read_ledger();
    *total = gpu_capacity(gpu), *free_bytes = *total - gpu_taken(gpu, &all);
    return OK;
}

/* A context is its device's number plus one. It lasts as long as the process. */
int cuDevicePrimaryCtxRetain(long *context, int d) {
    DEVICE(d);
    *context = d + 1;
    if (has_context[d]) return OK;
    long long cost = num(gpu, "context_mib", "300") * MIB;
    if (charge(gpu, cost)) return OUT_OF_MEMORY;
    if (__atomic_exchange_n(has_context + d, 1, __ATOMIC_SEQ_CST)) charge(gpu, -cost); /* another thread was first */
    return OK;
}
int cuDevicePrimaryCtxGetState(int d, unsigned *flags, int *active) { DEVICE(d); *flags = 0, *active = has_context[d]; return OK; }
int cuCtxSetCurrent(long context) { current = context - 1; return OK; }
/* Never none: PyTorch would warn in each new thread, where NVIDIA's runtime has set one by then. */
int cuCtxGetCurrent(long *context) { *context = current < 0 ? 1 : current + 1; return OK; }

/* Virtual memory, for PyTorch's expandable segments. A page's contents last only while it is mapped. */
typedef struct { int type, handle_types, location_type, device; } page_request;
typedef struct { int gpu; size_t size; } page;

static void *map(void *at, size_t size, int access) {
    return mmap(at, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}
int cuMemGetAllocationGranularity(size_t *size) { *size = 2 * MIB; return OK; }
int cuMemAddressReserve(void **at, size_t size) { return (*at = map(NULL, size, PROT_NONE)) == MAP_FAILED ? OUT_OF_MEMORY : OK; }
int cuMemAddressFree(void *at, size_t size) { return munmap(at, size) ? INVALID_VALUE : OK; }
int cuMemCreate(page **out, size_t size, const page_request *request) {
    DEVICE(request->device);
    if (charge(gpu, size)) return OUT_OF_MEMORY;
    *(*out = malloc(sizeof(page))) = (page){ gpu, size };
    return OK;
}
int cuMemRelease(page *p) { charge(p->gpu, -(long long)p->size); free(p); return OK; }
int cuMemMap(void *at, size_t size) { return map(at, size, PROT_READ | PROT_WRITE) == at ? OK : INVALID_VALUE; }
int cuMemUnmap(void *at, size_t size) { return map(at, size, PROT_NONE) == at ? OK : INVALID_VALUE; }
int cuMemSetAccess(void) { return OK; }
