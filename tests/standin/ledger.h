/* What each process holds on each GPU, in the file $STANDIN_LEDGER. The runtime's libcuda writes it, and NVML reads it. */
#include <fcntl.h>
#include <sys/file.h>

#define MAX_HOLDERS 64
typedef struct { long pid; unsigned long long born, bytes[MAX_GPUS]; } holder;
typedef struct { holder of[MAX_HOLDERS]; } ledger;

/* When a process started, which tells it from a later one with its PID. 0 once it has ended, even if not yet reaped. */
static inline unsigned long long birth(long pid) {
    char text[1024], state = 'Z';
    unsigned long long born = 0;
    snprintf(text, sizeof text, "/proc/%ld/stat", pid);
    FILE *f = fopen(text, "re");
    if (!f) return 0;
    text[fread(text, 1, sizeof text - 1, f)] = 0;
    fclose(f);
    const char *fields = strrchr(text, ')');
    if (fields) sscanf(fields, ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu", &state, &born);
    return state == 'Z' ? 0 : born;
}

/* Locks the ledger and reads its living processes. Gives the file, for close_ledger. */
static inline int open_ledger(ledger *out) {
    const char *path = getenv("STANDIN_LEDGER");
    int file = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    memset(out, 0, sizeof *out);
    if (file < 0) return file;
    while (flock(file, LOCK_EX)) continue; /* a signal can cut the wait short */
    pread(file, out, sizeof *out, 0);
    for (holder *h = out->of; h < out->of + MAX_HOLDERS; h++)
        if (h->pid && birth(h->pid) != h->born) *h = (holder){0};
    return file;
}
/* Closing alone would leave the lock with a child that another thread has just forked. */
static inline void close_ledger(int file) { if (file >= 0) flock(file, LOCK_UN), close(file); }

static inline ledger read_ledger(void) {
    ledger all;
    close_ledger(open_ledger(&all));
    return all;
}

static inline unsigned long long listed_bytes(int gpu, const char *key) {
    value list = get(gpu, key, "");
    unsigned long long sum = 0;
    for (const char *p = list.s; (p = strchr(p, ':')); ) sum += atol(++p) * MIB;
    return sum;
}

/* What CUDA can hand out: the card, less the driver's own reserve. */
static inline unsigned long long gpu_capacity(int gpu) { return gpu_total(gpu) - num(gpu, "reserved_mib", "0") * MIB; }

/* The scenario's `used_mib` includes the processes that it lists. Those in the ledger come on top. */
static inline unsigned long long gpu_taken(int gpu, const ledger *all) {
    unsigned long long taken = listed_bytes(gpu, "procs") + listed_bytes(gpu, "graphics") + listed_bytes(gpu, "mps");
    if (taken < gpu_used(gpu)) taken = gpu_used(gpu);
    for (int i = 0; i < MAX_HOLDERS; i++) taken += all->of[i].bytes[gpu];
    return taken < gpu_capacity(gpu) ? taken : gpu_capacity(gpu);
}
