// What the headers for rocSHMEM, MORI and NVSHMEM call. It changes with any release, so programs do not
// use it themselves. shmem/device and shmem/host define these functions.
#ifndef WAVEBELL_SHMEM_H
#define WAVEBELL_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The threads that make a call together.
enum { WAVEBELL_SHMEM_THREAD, WAVEBELL_SHMEM_WAVE, WAVEBELL_SHMEM_BLOCK };

// What an atomic does. Only the first two are for signals.
enum {
    WAVEBELL_SHMEM_SET,
    WAVEBELL_SHMEM_ADD,
    WAVEBELL_SHMEM_AND,
    WAVEBELL_SHMEM_OR,
    WAVEBELL_SHMEM_XOR,
    WAVEBELL_SHMEM_COMPARE_SWAP
};

enum {
    WAVEBELL_SHMEM_EQ,
    WAVEBELL_SHMEM_NE,
    WAVEBELL_SHMEM_GT,
    WAVEBELL_SHMEM_GE,
    WAVEBELL_SHMEM_LT,
    WAVEBELL_SHMEM_LE
};

// What a wait is for, and returns: the first word's index or its value, the number of words, or 1.
enum { WAVEBELL_SHMEM_ANY, WAVEBELL_SHMEM_VALUE, WAVEBELL_SHMEM_SOME, WAVEBELL_SHMEM_ALL };

// The collectives. A barrier is a quiet and then a sync.
enum {
    WAVEBELL_SHMEM_SYNC,
    WAVEBELL_SHMEM_BROADCAST,
    WAVEBELL_SHMEM_BROADCAST_TO_OTHERS,
    WAVEBELL_SHMEM_ALL_GATHER,
    WAVEBELL_SHMEM_ALL_TO_ALL,
    WAVEBELL_SHMEM_REDUCE_SCATTER,
    WAVEBELL_SHMEM_ALL_REDUCE,
    WAVEBELL_SHMEM_BARRIER
};

// Reductions and the types of items have the numbers of wavebell.h.
enum {
    WAVEBELL_SHMEM_SUM,
    WAVEBELL_SHMEM_PRODUCT,
    WAVEBELL_SHMEM_MIN,
    WAVEBELL_SHMEM_MAX,
    WAVEBELL_SHMEM_BIT_AND = 7,
    WAVEBELL_SHMEM_BIT_OR,
    WAVEBELL_SHMEM_BIT_XOR
};
enum { WAVEBELL_SHMEM_F16 = 8, WAVEBELL_SHMEM_BF16, WAVEBELL_SHMEM_F32, WAVEBELL_SHMEM_F64 };

// The teams of all PEs, of those whose memory this one maps, and of its host. -1 is no team.
enum { WAVEBELL_SHMEM_WORLD, WAVEBELL_SHMEM_SHARED, WAVEBELL_SHMEM_NODE };

// What each module of a program has a copy of. It is zero unless the job is connected.
typedef struct {
    int32_t my_pe, n_pes;
    uint64_t opaque[16];
} wavebell_shmem_state;

// ---- The host. A call that fails ends the program. ----

// The calls of the program's own GPU runtime, which return 0 for success.
typedef struct {
    int is_nvidia;
    const char *settings;
    int (*device)(int *current, int *count);
    int (*synchronize)(void);
    int (*copy)(void *to, const void *from, size_t bytes);
} wavebell_shmem_runtime;

// How the PEs find each other: by 128 bytes of an id, by an all-gather, or with neither by their launcher.
typedef struct {
    uint32_t rank, size;
    const void *id;
    int (*all_gather)(void *argument, const void *mine, void *all, size_t bytes);
    void *argument;
} wavebell_shmem_bootstrap;

enum {
    WAVEBELL_SHMEM_PUT,
    WAVEBELL_SHMEM_GET,
    WAVEBELL_SHMEM_PUT_SIGNAL,
    WAVEBELL_SHMEM_PUT_VALUE,
    WAVEBELL_SHMEM_GET_VALUE,
    WAVEBELL_SHMEM_ATOMIC,
    WAVEBELL_SHMEM_ADD_FLOAT,
    WAVEBELL_SHMEM_WAIT,
    WAVEBELL_SHMEM_TEST,
    WAVEBELL_SHMEM_QUIET,
    WAVEBELL_SHMEM_COLLECTIVE,
    WAVEBELL_SHMEM_POINTER
};

// One of those calls, which a kernel makes for the host. shmem/device/src/records.rs explains the fields.
typedef struct {
    uint32_t call;
    int32_t pe, team;
    uint32_t kind, element, operation;
    uint64_t to, from, len, signal, value, other;
} wavebell_shmem_request;

// A module's function that copies the state into its variable.
typedef void (*wavebell_shmem_publish)(const wavebell_shmem_state *);

void wavebell_shmem_add_module(wavebell_shmem_publish publish);
void wavebell_shmem_remove_module(wavebell_shmem_publish publish);
void wavebell_shmem_unique_id(void *id);
void wavebell_shmem_join(const wavebell_shmem_runtime *runtime, const wavebell_shmem_bootstrap *bootstrap);
int wavebell_shmem_has_joined(void);
void wavebell_shmem_initialize(int may_choose_gpu_later);
void wavebell_shmem_finalize(void);
__attribute__((noreturn)) void wavebell_shmem_exit(int status);
__attribute__((noreturn)) void wavebell_shmem_refuse(const char *why);

void *wavebell_shmem_allocate(uint64_t bytes, uint64_t alignment);
void *wavebell_shmem_register(void *start, uint64_t bytes);
void wavebell_shmem_free(void *start);
uint64_t wavebell_shmem_bytes_from(const void *pointer);

// It makes no team if there are `most` besides the first three.
int wavebell_shmem_split(int parent, int start, int stride, int size, int most, int *team);
void wavebell_shmem_destroy(int team);
int wavebell_shmem_host_member(int team);
int wavebell_shmem_host_members(int team);
int wavebell_shmem_host_translate(int from, int member, int to);
uint32_t wavebell_shmem_host_qps(void);

void wavebell_shmem_barrier(void);
uint64_t wavebell_shmem_run(const wavebell_shmem_request *request);
void wavebell_shmem_enqueue(const wavebell_shmem_request *request, void *stream);

// ---- Kernels. Addresses are numbers, and the first is that of the module's state. ----

#if defined(__HIP__) || defined(__CUDACC__)
__device__ void wavebell_shmem_put(uint64_t state, uint32_t threads, uint64_t to, uint64_t from,
                                   uint64_t bytes, int pe, uint32_t qp, uint32_t blocks);
__device__ void wavebell_shmem_get(uint64_t state, uint32_t threads, uint64_t to, uint64_t from,
                                   uint64_t bytes, int pe, uint32_t qp, uint32_t blocks);
__device__ void wavebell_shmem_put_signal(uint64_t state, uint32_t threads, uint64_t to, uint64_t from,
                                          uint64_t bytes, uint64_t word, uint32_t change, uint64_t value,
                                          int pe, uint32_t qp, uint32_t blocks);
__device__ void wavebell_shmem_put_value(uint64_t state, uint64_t to, uint64_t low, uint64_t high,
                                         uint64_t bytes, int pe, uint32_t qp);
__device__ uint64_t wavebell_shmem_get_value(uint64_t state, uint64_t from, uint64_t bytes, int pe,
                                             uint32_t qp);
__device__ uint64_t wavebell_shmem_atomic(uint64_t state, uint64_t word, uint64_t bytes, uint32_t change,
                                          uint64_t value, uint64_t expected, int pe, uint32_t qp,
                                          uint32_t fetches);
__device__ uint64_t wavebell_shmem_add_float(uint64_t state, uint64_t word, uint64_t bytes, uint64_t value,
                                             int pe, uint32_t qp);
__device__ uint64_t wavebell_shmem_wait(uint64_t state, uint64_t words, uint64_t count, uint32_t element,
                                        uint32_t comparison, uint64_t value, uint32_t until,
                                        uint32_t blocks, const void *values, const int *status,
                                        size_t *indices);
__device__ void wavebell_shmem_quiet(uint64_t state, uint32_t threads);
__device__ void wavebell_shmem_quiet_peer(uint64_t state, int pe, uint32_t qp);
__device__ uint64_t wavebell_shmem_pointer(uint64_t state, uint64_t address, int pe);
__device__ void wavebell_shmem_collective(uint64_t state, uint32_t threads, int team, uint32_t kind,
                                          uint64_t to, uint64_t from, uint64_t bytes, int root,
                                          uint32_t element, uint32_t op);
__device__ int wavebell_shmem_member(uint64_t state, int team);
__device__ int wavebell_shmem_members(uint64_t state, int team);
__device__ int wavebell_shmem_translate(uint64_t state, int from, int member, int to);
__device__ uint32_t wavebell_shmem_qps(uint64_t state);
__device__ void wavebell_shmem_fail(uint64_t state, uint32_t code);
#endif

#ifdef __cplusplus
}
#endif

#endif
