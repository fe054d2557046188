// NVSHMEM's interface, on wavebell, for CUDA and for HIP. docs/porting.md says what differs and what is
// missing.
#pragma once

#include <assert.h>
#include "wavebell/shmem.hpp"

#ifdef __HIP_PLATFORM_AMD__
#include "wavebell/cuda-on-hip/cuda.h"
struct __hip_bfloat16;
#define NVSHMEM_BFLOAT16 __hip_bfloat16
#else
#include <cuda.h>
struct __nv_bfloat16;
#define NVSHMEM_BFLOAT16 __nv_bfloat16
#endif
struct __half;

namespace wavebell::shmem {
template <> struct Item<__half> {
    static constexpr size_t size = 2;
    static constexpr uint32_t element = WAVEBELL_SHMEM_F16;
};
template <> struct Item<NVSHMEM_BFLOAT16> {
    static constexpr size_t size = 2;
    static constexpr uint32_t element = WAVEBELL_SHMEM_BF16;
};

// An item of a call that is named by its bits, which may have any alignment.
template <size_t bits> struct Bits {
    unsigned char bytes[bits / 8];
};
}  // namespace wavebell::shmem

#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_MAX_NAME_LEN 256
#define NVSHMEM_VENDOR_STRING "wavebell"

enum { NVSHMEM_SIGNAL_SET = WAVEBELL_SHMEM_SET, NVSHMEM_SIGNAL_ADD = WAVEBELL_SHMEM_ADD };
enum {
    NVSHMEM_CMP_EQ = WAVEBELL_SHMEM_EQ, NVSHMEM_CMP_NE = WAVEBELL_SHMEM_NE, NVSHMEM_CMP_GT = WAVEBELL_SHMEM_GT,
    NVSHMEM_CMP_GE = WAVEBELL_SHMEM_GE, NVSHMEM_CMP_LT = WAVEBELL_SHMEM_LT, NVSHMEM_CMP_LE = WAVEBELL_SHMEM_LE
};
enum { NVSHMEM_THREAD_SINGLE, NVSHMEM_THREAD_FUNNELED, NVSHMEM_THREAD_SERIALIZED, NVSHMEM_THREAD_MULTIPLE };
enum {
    NVSHMEM_TEAM_INVALID = -1, NVSHMEM_TEAM_WORLD = WAVEBELL_SHMEM_WORLD,
    NVSHMEM_TEAM_SHARED = WAVEBELL_SHMEM_SHARED, NVSHMEMX_TEAM_NODE = WAVEBELL_SHMEM_NODE
};

typedef int32_t nvshmem_team_t;
struct nvshmem_team_config_t {
    int num_contexts;
};

// ---- The job and its memory. ----

// A program may choose its GPU after this, and before its first call that needs one.
WAVEBELL_HOST void nvshmem_init() {
    wavebell::shmem::join_by_launcher();
    wavebell_shmem_initialize(1);
}
WAVEBELL_HOST void nvshmem_query_thread(int *provided) { *provided = NVSHMEM_THREAD_SERIALIZED; }
WAVEBELL_HOST int nvshmem_init_thread(int, int *provided) {
    nvshmem_init();
    nvshmem_query_thread(provided);
    return 0;
}
WAVEBELL_HOST void nvshmem_finalize() { wavebell::shmem::finalize(); }
WAVEBELL_ANYWHERE void nvshmem_global_exit(int status) { wavebell::shmem::end_job(status); }
WAVEBELL_ANYWHERE int nvshmem_my_pe() { return wavebell::shmem::member(NVSHMEM_TEAM_WORLD); }
WAVEBELL_ANYWHERE int nvshmem_n_pes() { return wavebell::shmem::members(NVSHMEM_TEAM_WORLD); }
WAVEBELL_ANYWHERE void nvshmem_info_get_version(int *major, int *minor) {
    *major = NVSHMEM_MAJOR_VERSION;
    *minor = NVSHMEM_MINOR_VERSION;
}
WAVEBELL_ANYWHERE void nvshmem_info_get_name(char *name) {
    memcpy(name, NVSHMEM_VENDOR_STRING, sizeof NVSHMEM_VENDOR_STRING);
}

WAVEBELL_HOST void *nvshmem_malloc(size_t size) { return wavebell::shmem::allocate(size); }
// All memory of the heap starts as zero.
WAVEBELL_HOST void *nvshmem_calloc(size_t count, size_t size) {
    return nvshmem_malloc(size && count > SIZE_MAX / size ? SIZE_MAX : count * size);
}
WAVEBELL_HOST void *nvshmem_align(size_t alignment, size_t size) { return wavebell::shmem::allocate(size, alignment); }
WAVEBELL_HOST void nvshmem_free(void *ptr) { wavebell_shmem_free(ptr); }
WAVEBELL_ANYWHERE void *nvshmem_ptr(const void *dest, int pe) { return wavebell::shmem::pointer(dest, pe); }

// ---- Teams. ----

WAVEBELL_ANYWHERE int nvshmem_team_my_pe(nvshmem_team_t team) { return wavebell::shmem::member(team); }
WAVEBELL_ANYWHERE int nvshmem_team_n_pes(nvshmem_team_t team) { return wavebell::shmem::members(team); }
WAVEBELL_ANYWHERE int nvshmem_team_translate_pe(nvshmem_team_t src_team, int src_pe, nvshmem_team_t dest_team) {
    return wavebell::shmem::translate(src_team, src_pe, dest_team);
}
WAVEBELL_HOST int nvshmem_team_split_strided(nvshmem_team_t parent_team, int start, int stride, int size,
                                             const nvshmem_team_config_t *, long, nvshmem_team_t *new_team) {
    return wavebell_shmem_split(parent_team, start, stride, size, INT32_MAX, new_team);
}
WAVEBELL_HOST int nvshmem_team_split_2d(nvshmem_team_t parent_team, int xrange, const nvshmem_team_config_t *, long,
                                        nvshmem_team_t *xaxis_team, const nvshmem_team_config_t *, long,
                                        nvshmem_team_t *yaxis_team) {
    int me = nvshmem_team_my_pe(parent_team), all = nvshmem_team_n_pes(parent_team);
    // Arguments that name no teams give sizes that name none.
    if (xrange < 1) xrange = 1, all = 0;
    int x = me % xrange, first = me - x, width = all - first < xrange ? all - first : xrange;
    int row = wavebell_shmem_split(parent_team, first, 1, width, INT32_MAX, xaxis_team);
    int height = all > x ? (all - x - 1) / xrange + 1 : 0;
    return wavebell_shmem_split(parent_team, x, xrange, height, INT32_MAX, yaxis_team) | row;
}
WAVEBELL_HOST void nvshmem_team_destroy(nvshmem_team_t team) { wavebell_shmem_destroy(team); }

// ---- The calls that have a form for each kind of caller. ----
//
// P starts each name, S ends it, and the list LAST ends its parameters. WHERE declares it, and BY is its
// caller. T is the type in its signature, and I that of its items.

#define NVSHMEM_HALF_TYPES(X, ...) X(half, __half, __VA_ARGS__) X(bfloat16, NVSHMEM_BFLOAT16, __VA_ARGS__)
#define NVSHMEM_SIZES(X, ...) X(8, __VA_ARGS__) X(16, __VA_ARGS__) X(32, __VA_ARGS__) X(64, __VA_ARGS__) X(128, __VA_ARGS__)

#define NVSHMEM_TRANSFER(T, I, NAME, CALL, BLOCKS, WHERE, LAST, BY)                                   \
    WHERE void NAME(T *dest, const T *source, size_t nelems, int pe WAVEBELL_UNWRAP LAST) {           \
        wavebell::shmem::CALL(BY, wavebell::shmem::BLOCKS, (I *)dest, (const I *)source, nelems, pe); \
    }
#define NVSHMEM_SIGNALLED(T, I, NAME, BLOCKS, WHERE, LAST, BY)                                        \
    WHERE void NAME(T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, \
                    int pe WAVEBELL_UNWRAP LAST) {                                                    \
        wavebell::shmem::put_signal(BY, wavebell::shmem::BLOCKS, (I *)dest, (const I *)source, nelems, sig_addr, \
                                    signal, sig_op, pe);                                              \
    }
#define NVSHMEM_STRIDED(T, I, NAME, IS_GET, WHERE, LAST, BY)                                          \
    WHERE void NAME(T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems,            \
                    int pe WAVEBELL_UNWRAP LAST) {                                                    \
        wavebell::shmem::strided(BY, IS_GET, (I *)dest, (const I *)source, dst, sst, nelems, pe);     \
    }
#define NVSHMEM_TRANSFERS(T, I, PUT, GET, S, ...)                                                     \
    NVSHMEM_TRANSFER(T, I, PUT##S, put, blocking, __VA_ARGS__)                                        \
    NVSHMEM_TRANSFER(T, I, GET##S, get, blocking, __VA_ARGS__)                                        \
    NVSHMEM_TRANSFER(T, I, PUT##_nbi##S, put, nbi, __VA_ARGS__)                                       \
    NVSHMEM_TRANSFER(T, I, GET##_nbi##S, get, nbi, __VA_ARGS__)                                       \
    NVSHMEM_SIGNALLED(T, I, PUT##_signal##S, blocking, __VA_ARGS__)                                   \
    NVSHMEM_SIGNALLED(T, I, PUT##_signal_nbi##S, nbi, __VA_ARGS__)
#define NVSHMEM_SIZED(BITS, P, S, ...)                                                                \
    NVSHMEM_TRANSFERS(void, wavebell::shmem::Bits<BITS>, P##put##BITS, P##get##BITS, S, __VA_ARGS__)  \
    NVSHMEM_STRIDED(void, wavebell::shmem::Bits<BITS>, P##iput##BITS##S, false, __VA_ARGS__)          \
    NVSHMEM_STRIDED(void, wavebell::shmem::Bits<BITS>, P##iget##BITS##S, true, __VA_ARGS__)

#define NVSHMEM_COLLECTIVE(T, NAME, KIND, OP, WHERE, LAST, BY)                                        \
    WHERE int NAME(nvshmem_team_t team, T *dest, const T *source, size_t nelems WAVEBELL_UNWRAP LAST) { \
        return wavebell::shmem::collective(BY, team, WAVEBELL_SHMEM_##KIND, dest, source, nelems, 0,  \
                                           WAVEBELL_SHMEM_##OP);                                      \
    }
#define NVSHMEM_COPYING(T, BROADCAST, FCOLLECT, ALLTOALL, WHERE, LAST, BY)                            \
    WHERE int BROADCAST(nvshmem_team_t team, T *dest, const T *source, size_t nelems,                 \
                        int PE_root WAVEBELL_UNWRAP LAST) {                                           \
        return wavebell::shmem::collective(BY, team, WAVEBELL_SHMEM_BROADCAST, dest, source, nelems, PE_root); \
    }                                                                                                 \
    NVSHMEM_COLLECTIVE(T, FCOLLECT, ALL_GATHER, SUM, WHERE, LAST, BY)                                 \
    NVSHMEM_COLLECTIVE(T, ALLTOALL, ALL_TO_ALL, SUM, WHERE, LAST, BY)
#define NVSHMEM_REDUCING(T, STEM, OP, S, ...)                                                         \
    NVSHMEM_COLLECTIVE(T, STEM##_reduce##S, ALL_REDUCE, OP, __VA_ARGS__)                              \
    NVSHMEM_COLLECTIVE(T, STEM##_reducescatter##S, REDUCE_SCATTER, OP, __VA_ARGS__)

#define NVSHMEM_TYPED(N, T, P, S, ...)                                                                \
    NVSHMEM_TRANSFERS(T, T, P##N##_put, P##N##_get, S, __VA_ARGS__)                                   \
    NVSHMEM_STRIDED(T, wavebell::shmem::Bits<8 * wavebell::shmem::Item<T>::size>, P##N##_iput##S, false, __VA_ARGS__) \
    NVSHMEM_STRIDED(T, wavebell::shmem::Bits<8 * wavebell::shmem::Item<T>::size>, P##N##_iget##S, true, __VA_ARGS__) \
    NVSHMEM_COPYING(T, P##N##_broadcast##S, P##N##_fcollect##S, P##N##_alltoall##S, __VA_ARGS__)      \
    NVSHMEM_REDUCING(T, P##N##_sum, SUM, S, __VA_ARGS__)                                              \
    NVSHMEM_REDUCING(T, P##N##_prod, PRODUCT, S, __VA_ARGS__)                                         \
    NVSHMEM_REDUCING(T, P##N##_min, MIN, S, __VA_ARGS__)                                              \
    NVSHMEM_REDUCING(T, P##N##_max, MAX, S, __VA_ARGS__)
#define NVSHMEM_BITWISE(N, T, P, S, ...)                                                              \
    NVSHMEM_REDUCING(T, P##N##_and, BIT_AND, S, __VA_ARGS__)                                          \
    NVSHMEM_REDUCING(T, P##N##_or, BIT_OR, S, __VA_ARGS__)                                            \
    NVSHMEM_REDUCING(T, P##N##_xor, BIT_XOR, S, __VA_ARGS__)

// ONLY is LAST without its comma.
#define NVSHMEM_FORMS(P, S, ONLY, WHERE, LAST, BY)                                                    \
    NVSHMEM_TRANSFERS(void, void, P##putmem, P##getmem, S, WHERE, LAST, BY)                           \
    NVSHMEM_COPYING(void, P##broadcastmem##S, P##fcollectmem##S, P##alltoallmem##S, WHERE, LAST, BY)  \
    NVSHMEM_SIZES(NVSHMEM_SIZED, P, S, WHERE, LAST, BY)                                               \
    WAVEBELL_ALL_TYPES(NVSHMEM_TYPED, P, S, WHERE, LAST, BY)                                          \
    NVSHMEM_HALF_TYPES(NVSHMEM_TYPED, P, S, WHERE, LAST, BY)                                          \
    WAVEBELL_INTEGER_TYPES(NVSHMEM_BITWISE, P, S, WHERE, LAST, BY)                                    \
    WHERE int P##barrier##S(nvshmem_team_t team WAVEBELL_UNWRAP LAST) {                               \
        return wavebell::shmem::meet(BY, team, WAVEBELL_SHMEM_BARRIER);                               \
    }                                                                                                 \
    WHERE int P##team_sync##S(nvshmem_team_t team WAVEBELL_UNWRAP LAST) {                             \
        return wavebell::shmem::meet(BY, team, WAVEBELL_SHMEM_SYNC);                                  \
    }                                                                                                 \
    WHERE int P##sync##S(nvshmem_team_t team WAVEBELL_UNWRAP LAST) {                                  \
        return wavebell::shmem::meet(BY, team, WAVEBELL_SHMEM_SYNC);                                  \
    }                                                                                                 \
    WHERE void P##barrier_all##S(ONLY) { wavebell::shmem::meet(BY, NVSHMEM_TEAM_WORLD, WAVEBELL_SHMEM_BARRIER); } \
    WHERE void P##sync_all##S(ONLY) { wavebell::shmem::meet(BY, NVSHMEM_TEAM_WORLD, WAVEBELL_SHMEM_SYNC); } \
    WHERE void P##quiet##S(ONLY) { wavebell::shmem::quiet(BY); }

NVSHMEM_FORMS(nvshmem_, , , WAVEBELL_ANYWHERE, (), wavebell::shmem::thread())

// ---- The calls of one thread. ----

// A fence waits as a quiet does, since a NIC may place writes in any order.
WAVEBELL_ANYWHERE void nvshmem_fence() { nvshmem_quiet(); }

#define NVSHMEM_VALUES(N, T, P)                                                                       \
    WAVEBELL_ANYWHERE void P##N##_p(T *dest, T value, int pe) {                                       \
        wavebell::shmem::p(wavebell::shmem::thread(), dest, value, pe);                               \
    }                                                                                                 \
    WAVEBELL_ANYWHERE T P##N##_g(const T *source, int pe) {                                           \
        return wavebell::shmem::g(wavebell::shmem::thread(), source, pe);                             \
    }
// These types are complete only where the program includes their headers, so the calls are templates.
#define NVSHMEM_HALF_VALUES(N, HALF, P)                                                               \
    template <class T = HALF> WAVEBELL_ANYWHERE void P##N##_p(T *dest, std::common_type_t<T> value, int pe) { \
        wavebell::shmem::p(wavebell::shmem::thread(), dest, value, pe);                               \
    }                                                                                                 \
    template <class T = HALF> WAVEBELL_ANYWHERE T P##N##_g(const T *source, int pe) {                 \
        return wavebell::shmem::g(wavebell::shmem::thread(), source, pe);                             \
    }
WAVEBELL_ALL_TYPES(NVSHMEM_VALUES, nvshmem_)
NVSHMEM_HALF_TYPES(NVSHMEM_HALF_VALUES, nvshmem_)
WAVEBELL_ATOMICS(nvshmem_, (), wavebell::shmem::thread(), pe)
WAVEBELL_INTEGER_TYPES(WAVEBELL_WAITS, nvshmem_)

WAVEBELL_ANYWHERE uint64_t nvshmem_signal_fetch(const uint64_t *sig_addr) {
    return wavebell::shmem::signal_fetch(sig_addr);
}
WAVEBELL_ANYWHERE uint64_t nvshmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value) {
    return wavebell::shmem::wait_until(wavebell::shmem::thread(), sig_addr, cmp, cmp_value);
}

// NVSHMEM's own header brings its extensions too.
#include "nvshmemx.h"
