// rocSHMEM's interface, on wavebell. docs/porting.md says what differs and what is missing.
#pragma once

#include "../wavebell/shmem.hpp"
#include "rocshmem_config.h"

namespace rocshmem {

namespace wb = ::wavebell::shmem;

enum ROCSHMEM_STATUS { ROCSHMEM_SUCCESS, ROCSHMEM_ERROR };
enum ROCSHMEM_OP {
    ROCSHMEM_SUM, ROCSHMEM_MAX, ROCSHMEM_MIN, ROCSHMEM_PROD, ROCSHMEM_AND, ROCSHMEM_OR, ROCSHMEM_XOR,
    ROCSHMEM_REPLACE
};
enum ROCSHMEM_SIGNAL_OPS { ROCSHMEM_SIGNAL_SET = WAVEBELL_SHMEM_SET, ROCSHMEM_SIGNAL_ADD = WAVEBELL_SHMEM_ADD };
enum rocshmem_cmps {
    ROCSHMEM_CMP_EQ = WAVEBELL_SHMEM_EQ, ROCSHMEM_CMP_NE = WAVEBELL_SHMEM_NE, ROCSHMEM_CMP_GT = WAVEBELL_SHMEM_GT,
    ROCSHMEM_CMP_GE = WAVEBELL_SHMEM_GE, ROCSHMEM_CMP_LT = WAVEBELL_SHMEM_LT, ROCSHMEM_CMP_LE = WAVEBELL_SHMEM_LE
};
enum rocshmem_thread_ops {
    ROCSHMEM_THREAD_SINGLE, ROCSHMEM_THREAD_FUNNELED, ROCSHMEM_THREAD_WG_FUNNELED, ROCSHMEM_THREAD_SERIALIZED,
    ROCSHMEM_THREAD_MULTIPLE
};
enum rocshmem_team_configs { ROCSHMEM_TEAM_DEFAULT_CONFIGS, ROCSHMEM_TEAM_NUM_CONTEXTS };

// Programs size work arrays with these, which no call here uses.
constexpr size_t ROCSHMEM_REDUCE_MIN_WRKDATA_SIZE = 1024, ROCSHMEM_ATA_MAX_WRKDATA_SIZE = 4 << 20;
constexpr size_t ROCSHMEM_BARRIER_SYNC_SIZE = 256, ROCSHMEM_REDUCE_SYNC_SIZE = 256, ROCSHMEM_BCAST_SYNC_SIZE = 256;
constexpr size_t ROCSHMEM_ALLTOALL_SYNC_SIZE = 257, ROCSHMEM_FCOLLECT_SYNC_SIZE = 257, ROCSHMEM_SYNC_VALUE = 0;

constexpr int ROCSHMEM_CTX_ZERO = 0, ROCSHMEM_CTX_NOSTORE = 1, ROCSHMEM_CTX_SERIALIZED = 2;
constexpr int ROCSHMEM_CTX_WG_PRIVATE = 4, ROCSHMEM_CTX_SHARED = 8;

struct rocshmem_team_config_t {
    int num_contexts;
};

// A team's number plus 1, in the shape of a pointer.
typedef uint64_t *rocshmem_team_t;
constexpr rocshmem_team_t ROCSHMEM_TEAM_INVALID = nullptr;
#define ROCSHMEM_TEAM_WORLD rocshmem_team_world()

// A context is the number of a queue pair and that of a team, in the same shape.
struct rocshmem_ctx_t {
    void *ctx_opaque, *team_opaque;
};
#define ROCSHMEM_CTX_DEFAULT rocshmem_ctx_t{}

WAVEBELL_ANYWHERE rocshmem_team_t rocshmem_team_world() { return rocshmem_team_t(WAVEBELL_SHMEM_WORLD + 1); }

namespace wb_handles {
WAVEBELL_ANYWHERE int number(rocshmem_team_t team) { return int(uintptr_t(team)) - 1; }
WAVEBELL_ANYWHERE int team(rocshmem_ctx_t ctx) { return int(uintptr_t(ctx.team_opaque)); }
WAVEBELL_ANYWHERE uint32_t qp(rocshmem_ctx_t ctx) { return uint32_t(uintptr_t(ctx.ctx_opaque)); }

// A context numbers PEs as its team does.
WAVEBELL_ANYWHERE int target(rocshmem_ctx_t ctx, int pe) {
    return ctx.team_opaque ? wb::translate(team(ctx), pe, WAVEBELL_SHMEM_WORLD) : pe;
}

// A program asks for its PE before it initialises, to choose its GPU.
WAVEBELL_HOST void join() {
#ifdef WAVEBELL_MPI
    wb::join_starting_mpi(MPI_COMM_WORLD);
#else
    wb::join_by_launcher();
#endif
}
}  // namespace wb_handles

// ---- The job. ----

#ifdef WAVEBELL_MPI
WAVEBELL_HOST void rocshmem_init(MPI_Comm comm) {
    wb::join_starting_mpi(comm);
    wavebell_shmem_initialize(0);
}
WAVEBELL_HOST void rocshmem_init_thread(int, int *provided, MPI_Comm comm) {
    rocshmem_init(comm);
    *provided = ROCSHMEM_THREAD_MULTIPLE;
}
#endif
WAVEBELL_HOST void rocshmem_init() {
    wb_handles::join();
    wavebell_shmem_initialize(0);
}
WAVEBELL_ANYWHERE void rocshmem_query_thread(int *provided) { *provided = ROCSHMEM_THREAD_MULTIPLE; }
WAVEBELL_HOST void rocshmem_init_thread(int, int *provided) {
    rocshmem_init();
    rocshmem_query_thread(provided);
}
WAVEBELL_HOST void rocshmem_finalize() { wb::finalize(); }
WAVEBELL_ANYWHERE void rocshmem_global_exit(int status) { wb::end_job(status); }
WAVEBELL_HOST void *rocshmem_malloc(size_t size) { return wb::allocate(size); }
WAVEBELL_HOST void rocshmem_free(void *ptr) { wavebell_shmem_free(ptr); }
WAVEBELL_ANYWHERE void *rocshmem_ptr(const void *dest, int pe) { return wb::pointer(dest, pe); }

WAVEBELL_ANYWHERE int rocshmem_my_pe() {
    WAVEBELL_EITHER((void)0, wb_handles::join());
    return wb::member(WAVEBELL_SHMEM_WORLD);
}
WAVEBELL_ANYWHERE int rocshmem_n_pes() {
    WAVEBELL_EITHER((void)0, wb_handles::join());
    return wb::members(WAVEBELL_SHMEM_WORLD);
}

// ---- Teams and contexts. ----

WAVEBELL_ANYWHERE int rocshmem_team_my_pe(rocshmem_team_t team) { return wb::member(wb_handles::number(team)); }
WAVEBELL_ANYWHERE int rocshmem_team_n_pes(rocshmem_team_t team) { return wb::members(wb_handles::number(team)); }
WAVEBELL_ANYWHERE int rocshmem_team_translate_pe(rocshmem_team_t src_team, int src_pe, rocshmem_team_t dest_team) {
    return wb::translate(wb_handles::number(src_team), src_pe, wb_handles::number(dest_team));
}
WAVEBELL_HOST int rocshmem_team_split_strided(rocshmem_team_t parent_team, int start, int stride, int size,
                                              const rocshmem_team_config_t *, long, rocshmem_team_t *new_team) {
    // rocSHMEM's limit counts the team of all PEs.
    const char *limit = getenv("ROCSHMEM_MAX_NUM_TEAMS");
    int most = (limit && atoi(limit) > 0 ? atoi(limit) : 40) - 1, team = -1;
    int status = wavebell_shmem_split(wb_handles::number(parent_team), start, stride, size, most, &team);
    *new_team = rocshmem_team_t(uintptr_t(team + 1));
    return status;
}
WAVEBELL_HOST void rocshmem_team_destroy(rocshmem_team_t team) { wavebell_shmem_destroy(wb_handles::number(team)); }

WAVEBELL_ANYWHERE int rocshmem_ctx_my_pe(rocshmem_ctx_t ctx) { return wb::member(wb_handles::team(ctx)); }
WAVEBELL_ANYWHERE int rocshmem_ctx_n_pes(rocshmem_ctx_t ctx) { return wb::members(wb_handles::team(ctx)); }

// A fence waits as a quiet does, since a NIC may place writes in any order.
WAVEBELL_ANYWHERE void rocshmem_quiet() { wb::quiet(wb::thread()); }
WAVEBELL_ANYWHERE void rocshmem_fence() { rocshmem_quiet(); }
WAVEBELL_ANYWHERE void rocshmem_fence(int pe) { wb::quiet(wb::thread(), pe); }
WAVEBELL_ANYWHERE void rocshmem_ctx_quiet(rocshmem_ctx_t) { rocshmem_quiet(); }
WAVEBELL_ANYWHERE void rocshmem_ctx_fence(rocshmem_ctx_t) { rocshmem_quiet(); }
WAVEBELL_ANYWHERE void rocshmem_ctx_fence(rocshmem_ctx_t ctx, int pe) {
    wb::quiet(wb::thread(wb_handles::qp(ctx)), wb_handles::target(ctx, pe));
}

WAVEBELL_HOST int rocshmem_ctx_create(int64_t, rocshmem_ctx_t *ctx) {
    *ctx = ROCSHMEM_CTX_DEFAULT;
    return ROCSHMEM_SUCCESS;
}
WAVEBELL_HOST void rocshmem_ctx_destroy(rocshmem_ctx_t ctx) { rocshmem_ctx_quiet(ctx); }
WAVEBELL_HOST void rocshmem_barrier_all() { wavebell_shmem_barrier(); }
WAVEBELL_HOST void rocshmem_sync_all() { wavebell_shmem_barrier(); }

// ---- Transfers, atomics and waits. ----

// P starts each name, and the list FIRST its parameters. BY is the caller, and PE the target.
#define ROCSHMEM_TRANSFER(WHERE, T, NAME, CALL, BLOCKS, FIRST, BY, PE)                                \
    WHERE void NAME(WAVEBELL_UNWRAP FIRST T *dest, const T *source, size_t nelems, int pe) {          \
        wb::CALL<T>(BY, wb::BLOCKS, dest, source, nelems, PE);                                \
    }
#define ROCSHMEM_SIGNALLED(WHERE, T, NAME, BLOCKS, FIRST, BY, PE)                                     \
    WHERE void NAME(WAVEBELL_UNWRAP FIRST T *dest, const T *source, size_t nelems, uint64_t *sig_addr, \
                    uint64_t signal, int sig_op, int pe) {                                            \
        wb::put_signal<T>(BY, wb::BLOCKS, dest, source, nelems, sig_addr, signal, sig_op, PE); \
    }
#define ROCSHMEM_TRANSFERS(WHERE, T, PUT, GET, SCOPE, ...)                                            \
    ROCSHMEM_TRANSFER(WHERE, T, PUT##SCOPE, put, blocking, __VA_ARGS__)                               \
    ROCSHMEM_TRANSFER(WHERE, T, GET##SCOPE, get, blocking, __VA_ARGS__)                               \
    ROCSHMEM_TRANSFER(WHERE, T, PUT##_nbi##SCOPE, put, nbi, __VA_ARGS__)                              \
    ROCSHMEM_TRANSFER(WHERE, T, GET##_nbi##SCOPE, get, nbi, __VA_ARGS__)                              \
    ROCSHMEM_SIGNALLED(WHERE, T, PUT##_signal##SCOPE, blocking, __VA_ARGS__)                          \
    ROCSHMEM_SIGNALLED(WHERE, T, PUT##_signal_nbi##SCOPE, nbi, __VA_ARGS__)
#define ROCSHMEM_TYPED_TRANSFERS(N, T, WHERE, P, ...) ROCSHMEM_TRANSFERS(WHERE, T, P##N##_put, P##N##_get, __VA_ARGS__)
#define ROCSHMEM_SCOPE(WHERE, P, ...)                                                                 \
    ROCSHMEM_TRANSFERS(WHERE, void, P##putmem, P##getmem, __VA_ARGS__)                                \
    WAVEBELL_ALL_TYPES(ROCSHMEM_TYPED_TRANSFERS, WHERE, P, __VA_ARGS__)
#define ROCSHMEM_VALUES(N, T, P, FIRST, BY, PE)                                                       \
    WAVEBELL_ANYWHERE void P##N##_p(WAVEBELL_UNWRAP FIRST T *dest, T value, int pe) {                 \
        wb::p<T>(BY, dest, value, PE);                                                            \
    }                                                                                                 \
    WAVEBELL_ANYWHERE T P##N##_g(WAVEBELL_UNWRAP FIRST const T *source, int pe) { return wb::g<T>(BY, source, PE); }

#define ROCSHMEM_PLAIN(THREADS) (), wb::THREADS(), pe
#define ROCSHMEM_ON_CTX(THREADS) (rocshmem_ctx_t ctx, ), wb::THREADS(wb_handles::qp(ctx)), wb_handles::target(ctx, pe)

ROCSHMEM_SCOPE(WAVEBELL_ANYWHERE, rocshmem_, , ROCSHMEM_PLAIN(thread))
ROCSHMEM_SCOPE(WAVEBELL_ANYWHERE, rocshmem_ctx_, , ROCSHMEM_ON_CTX(thread))
WAVEBELL_ALL_TYPES(ROCSHMEM_VALUES, rocshmem_, ROCSHMEM_PLAIN(thread))
WAVEBELL_ALL_TYPES(ROCSHMEM_VALUES, rocshmem_ctx_, ROCSHMEM_ON_CTX(thread))
WAVEBELL_ATOMICS(rocshmem_, ROCSHMEM_PLAIN(thread))
WAVEBELL_ATOMICS(rocshmem_ctx_, ROCSHMEM_ON_CTX(thread))
WAVEBELL_ALL_TYPES(WAVEBELL_WAITS, rocshmem_)

// rocSHMEM's forms with `_vector` take one value for all words.
#define ROCSHMEM_VECTOR_WAITS(N, T, P)                                                                \
    WAVEBELL_WAIT_ON_MANY(T, void, P##N##_wait_until, _vector, blocking, T value, (value, nullptr))
WAVEBELL_ALL_TYPES(ROCSHMEM_VECTOR_WAITS, rocshmem_)

WAVEBELL_ANYWHERE uint64_t rocshmem_signal_fetch(const uint64_t *sig_addr) { return wb::signal_fetch(sig_addr); }

// ---- Collectives. WG is empty on the host. ----

#define ROCSHMEM_REDUCTION(T, WHERE, NAME, THREADS, OP)                                               \
    WHERE int NAME(rocshmem_ctx_t, rocshmem_team_t team, T *dest, const T *source, int nreduce) {     \
        return wb::collective<T>(wb::THREADS(), wb_handles::number(team), WAVEBELL_SHMEM_ALL_REDUCE, dest, \
                                     source, size_t(nreduce), 0, WAVEBELL_SHMEM_##OP);                \
    }
#define ROCSHMEM_COLLECTIVES(N, T, WHERE, WG, THREADS)                                                \
    WHERE void rocshmem_ctx_##N##WG##_broadcast(rocshmem_ctx_t, rocshmem_team_t team, T *dest, const T *source, \
                                                int nelems, int pe_root) {                            \
        wb::collective<T>(wb::THREADS(), wb_handles::number(team), WAVEBELL_SHMEM_BROADCAST_TO_OTHERS, dest, \
                              source, size_t(nelems), pe_root);                                       \
    }                                                                                                 \
    WHERE void rocshmem_ctx_##N##WG##_alltoall(rocshmem_ctx_t, rocshmem_team_t team, T *dest, const T *source, \
                                               int nelems) {                                          \
        wb::collective<T>(wb::THREADS(), wb_handles::number(team), WAVEBELL_SHMEM_ALL_TO_ALL, dest, source, \
                              size_t(nelems));                                                        \
    }                                                                                                 \
    WHERE void rocshmem_ctx_##N##WG##_fcollect(rocshmem_ctx_t, rocshmem_team_t team, T *dest, const T *source, \
                                               int nelems) {                                          \
        wb::collective<T>(wb::THREADS(), wb_handles::number(team), WAVEBELL_SHMEM_ALL_GATHER, dest, source, \
                              size_t(nelems));                                                        \
    }                                                                                                 \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_sum##WG##_reduce, THREADS, SUM)                   \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_prod##WG##_reduce, THREADS, PRODUCT)              \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_min##WG##_reduce, THREADS, MIN)                   \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_max##WG##_reduce, THREADS, MAX)
#define ROCSHMEM_BITWISE_REDUCTIONS(N, T, WHERE, WG, THREADS)                                         \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_and##WG##_reduce, THREADS, BIT_AND)               \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_or##WG##_reduce, THREADS, BIT_OR)                 \
    ROCSHMEM_REDUCTION(T, WHERE, rocshmem_ctx_##N##_xor##WG##_reduce, THREADS, BIT_XOR)

WAVEBELL_ALL_TYPES(ROCSHMEM_COLLECTIVES, WAVEBELL_HOST, , thread)
WAVEBELL_INTEGER_TYPES(ROCSHMEM_BITWISE_REDUCTIONS, WAVEBELL_HOST, , thread)

// ---- The calls of a wave or a workgroup. ----

#ifdef WAVEBELL_HAS_KERNELS
ROCSHMEM_SCOPE(WAVEBELL_KERNELS, rocshmem_, _wave, ROCSHMEM_PLAIN(wave))
ROCSHMEM_SCOPE(WAVEBELL_KERNELS, rocshmem_, _wg, ROCSHMEM_PLAIN(block))
ROCSHMEM_SCOPE(WAVEBELL_KERNELS, rocshmem_ctx_, _wave, ROCSHMEM_ON_CTX(wave))
ROCSHMEM_SCOPE(WAVEBELL_KERNELS, rocshmem_ctx_, _wg, ROCSHMEM_ON_CTX(block))
WAVEBELL_ALL_TYPES(ROCSHMEM_COLLECTIVES, WAVEBELL_KERNELS, _wg, block)
WAVEBELL_INTEGER_TYPES(ROCSHMEM_BITWISE_REDUCTIONS, WAVEBELL_KERNELS, _wg, block)

WAVEBELL_KERNELS void rocshmem_wg_init() { __syncthreads(); }
WAVEBELL_KERNELS void rocshmem_wg_finalize() {}
WAVEBELL_KERNELS void rocshmem_wg_init_thread(int, int *provided) {
    rocshmem_wg_init();
    rocshmem_query_thread(provided);
}

// Workgroups take the queue pairs in turn.
WAVEBELL_KERNELS int rocshmem_wg_team_create_ctx(rocshmem_team_t team, long, rocshmem_ctx_t *ctx) {
    if (team == ROCSHMEM_TEAM_INVALID) return -1;
    uint32_t group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    *ctx = {(void *)uintptr_t(group % wb::qps()), (void *)uintptr_t(wb_handles::number(team))};
    __syncthreads();
    return ROCSHMEM_SUCCESS;
}
WAVEBELL_KERNELS int rocshmem_wg_ctx_create(int64_t options, rocshmem_ctx_t *ctx) {
    return rocshmem_wg_team_create_ctx(ROCSHMEM_TEAM_WORLD, options, ctx);
}
// Some threads of the workgroup may still be using the context, so the first does not wait for them.
WAVEBELL_KERNELS void rocshmem_wg_ctx_destroy(rocshmem_ctx_t *) {
    if (wb::thread_in_block() == 0) rocshmem_quiet();
}

WAVEBELL_KERNELS void rocshmem_wg_team_sync(rocshmem_team_t team) {
    wb::meet(wb::block(), wb_handles::number(team), WAVEBELL_SHMEM_SYNC);
}
WAVEBELL_KERNELS void rocshmem_wg_sync_all() { rocshmem_wg_team_sync(ROCSHMEM_TEAM_WORLD); }
WAVEBELL_KERNELS void rocshmem_wg_barrier_all() {
    wb::meet(wb::block(), WAVEBELL_SHMEM_WORLD, WAVEBELL_SHMEM_BARRIER);
}
WAVEBELL_KERNELS void rocshmem_ctx_wg_team_sync(rocshmem_ctx_t, rocshmem_team_t team) { rocshmem_wg_team_sync(team); }
WAVEBELL_KERNELS void rocshmem_ctx_wg_sync_all(rocshmem_ctx_t) { rocshmem_wg_sync_all(); }
WAVEBELL_KERNELS void rocshmem_ctx_wg_barrier_all(rocshmem_ctx_t) { rocshmem_wg_barrier_all(); }

WAVEBELL_KERNELS void rocshmem_threadfence_system() { __threadfence_system(); }
WAVEBELL_KERNELS void rocshmem_ctx_threadfence_system(rocshmem_ctx_t) { __threadfence_system(); }

// A wave's lanes load the word with one instruction, so they get the same.
WAVEBELL_KERNELS uint64_t rocshmem_signal_fetch_wave(const uint64_t *sig_addr) {
    return rocshmem_signal_fetch(sig_addr);
}
WAVEBELL_KERNELS uint64_t rocshmem_signal_fetch_wg(const uint64_t *sig_addr) {
    __shared__ uint64_t value;
    __syncthreads();
    if (wb::thread_in_block() == 0) value = rocshmem_signal_fetch(sig_addr);
    __syncthreads();
    return value;
}
#endif

}  // namespace rocshmem
