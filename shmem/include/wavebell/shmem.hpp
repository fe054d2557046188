// The calls that the headers for rocSHMEM, MORI and NVSHMEM are spellings of. A kernel makes each itself,
// and on the host a kernel of the library makes it.
#pragma once

#include <string.h>

#include <type_traits>

#include "shmem_host.hpp"

#if defined(__HIP__) || defined(__CUDACC__)
#define WAVEBELL_HAS_KERNELS
#define WAVEBELL_ANYWHERE static inline __attribute__((always_inline)) __host__ __device__
#define WAVEBELL_KERNELS static inline __attribute__((always_inline)) __device__
#else
#define WAVEBELL_ANYWHERE static inline
#endif
#define WAVEBELL_HOST static inline

// One expression or the other, whichever side is being compiled.
#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
#define WAVEBELL_EITHER(in_kernel, on_host) in_kernel
#else
#define WAVEBELL_EITHER(in_kernel, on_host) on_host
#endif
#define WAVEBELL_STATE (uint64_t(&::wavebell::shmem::state))

// OpenSHMEM's types, as X(name, type, ...).
#define WAVEBELL_FLOAT_TYPES(X, ...) X(float, float, __VA_ARGS__) X(double, double, __VA_ARGS__)
#define WAVEBELL_C_INTEGER_TYPES(X, ...)                                                              \
    X(char, char, __VA_ARGS__) X(schar, signed char, __VA_ARGS__) X(short, short, __VA_ARGS__)        \
    X(int, int, __VA_ARGS__) X(long, long, __VA_ARGS__) X(longlong, long long, __VA_ARGS__)           \
    X(uchar, unsigned char, __VA_ARGS__) X(ushort, unsigned short, __VA_ARGS__)                       \
    X(uint, unsigned int, __VA_ARGS__) X(ulong, unsigned long, __VA_ARGS__)                           \
    X(ulonglong, unsigned long long, __VA_ARGS__)
#define WAVEBELL_SIZED_WORD_TYPES(X, ...)                                                             \
    X(int32, int32_t, __VA_ARGS__) X(int64, int64_t, __VA_ARGS__) X(uint32, uint32_t, __VA_ARGS__)    \
    X(uint64, uint64_t, __VA_ARGS__) X(size, size_t, __VA_ARGS__) X(ptrdiff, ptrdiff_t, __VA_ARGS__)
#define WAVEBELL_INTEGER_TYPES(X, ...)                                                                \
    WAVEBELL_C_INTEGER_TYPES(X, __VA_ARGS__) WAVEBELL_SIZED_WORD_TYPES(X, __VA_ARGS__)                \
    X(int8, int8_t, __VA_ARGS__) X(int16, int16_t, __VA_ARGS__) X(uint8, uint8_t, __VA_ARGS__)        \
    X(uint16, uint16_t, __VA_ARGS__)
#define WAVEBELL_ALL_TYPES(X, ...) WAVEBELL_FLOAT_TYPES(X, __VA_ARGS__) WAVEBELL_INTEGER_TYPES(X, __VA_ARGS__)
#define WAVEBELL_ATOMIC_TYPES(X, ...)                                                                 \
    X(int, int, __VA_ARGS__) X(long, long, __VA_ARGS__) X(longlong, long long, __VA_ARGS__)           \
    X(uint, unsigned int, __VA_ARGS__) X(ulong, unsigned long, __VA_ARGS__)                           \
    X(ulonglong, unsigned long long, __VA_ARGS__) WAVEBELL_SIZED_WORD_TYPES(X, __VA_ARGS__)

// Takes the brackets off a list that went through a macro as one argument.
#define WAVEBELL_UNWRAP(...) __VA_ARGS__

namespace wavebell::shmem {

// Who makes a call: some threads of a kernel on one queue pair, or the host, which waits for it unless
// it is on a stream.
struct Caller {
    uint32_t threads, qp;
    bool is_on_stream;
    Stream stream;
};

WAVEBELL_ANYWHERE Caller thread(uint32_t qp = 0) { return {WAVEBELL_SHMEM_THREAD, qp, false, nullptr}; }
WAVEBELL_ANYWHERE Caller wave(uint32_t qp = 0) { return {WAVEBELL_SHMEM_WAVE, qp, false, nullptr}; }
WAVEBELL_ANYWHERE Caller block(uint32_t qp = 0) { return {WAVEBELL_SHMEM_BLOCK, qp, false, nullptr}; }
WAVEBELL_HOST Caller on(Stream stream) { return {WAVEBELL_SHMEM_THREAD, 0, true, stream}; }

// Whether a transfer returns only once its memory here may be used again.
enum Blocking : uint32_t { nbi, blocking };

// The size and the number of a type of item. Those of 16-bit floats are given where they are declared.
template <class T> struct Item {
    static constexpr size_t size = sizeof(T);
    static constexpr uint32_t element =
        std::is_floating_point<T>::value
            ? uint32_t(size == 4 ? WAVEBELL_SHMEM_F32 : WAVEBELL_SHMEM_F64)
            : (size == 1 ? 0u : size == 2 ? 2u : size == 4 ? 4u : 6u) + std::is_signed<T>::value;
};
template <> struct Item<void> {
    static constexpr size_t size = 1;
    static constexpr uint32_t element = 0;
};

template <class T> WAVEBELL_ANYWHERE uint64_t to_bits(T value) {
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    return bits;
}

template <class T> WAVEBELL_ANYWHERE T from_bits(uint64_t bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

WAVEBELL_HOST uint64_t ask(Caller by, const wavebell_shmem_request &request) {
    if (!by.is_on_stream) return wavebell_shmem_run(&request);
    wavebell_shmem_enqueue(&request, by.stream);
    return 0;
}

WAVEBELL_HOST uint64_t ask(Caller by, uint32_t call, int pe, const void *to, const void *from, uint64_t len,
                           uint32_t operation = 0, uint64_t value = 0, uint64_t other = 0,
                           const void *signal = nullptr, uint32_t element = 0) {
    return ask(by, {call, pe, 0, 0, element, operation, uint64_t(to), uint64_t(from), len, uint64_t(signal),
                    value, other});
}

// ---- The job and its teams. ----

WAVEBELL_ANYWHERE int member(int team) {
    return WAVEBELL_EITHER(team == WAVEBELL_SHMEM_WORLD ? state.my_pe : wavebell_shmem_member(WAVEBELL_STATE, team),
                           wavebell_shmem_host_member(team));
}

WAVEBELL_ANYWHERE int members(int team) {
    return WAVEBELL_EITHER(team == WAVEBELL_SHMEM_WORLD ? state.n_pes : wavebell_shmem_members(WAVEBELL_STATE, team),
                           wavebell_shmem_host_members(team));
}

WAVEBELL_ANYWHERE int translate(int from, int pe, int to) {
    return WAVEBELL_EITHER(wavebell_shmem_translate(WAVEBELL_STATE, from, pe, to),
                           wavebell_shmem_host_translate(from, pe, to));
}

WAVEBELL_ANYWHERE uint32_t qps() {
    return WAVEBELL_EITHER(wavebell_shmem_qps(WAVEBELL_STATE), wavebell_shmem_host_qps());
}

// From a kernel, the program's status is 1 and its last words have `status`.
WAVEBELL_ANYWHERE void end_job(int status) {
    WAVEBELL_EITHER(wavebell_shmem_fail(WAVEBELL_STATE, uint32_t(status)), wavebell_shmem_exit(status));
}

// ---- Transfers. ----

template <class T>
WAVEBELL_ANYWHERE void put(Caller by, Blocking blocks, T *to, const T *from, size_t count, int pe) {
    (void)blocks;
    WAVEBELL_EITHER(wavebell_shmem_put(WAVEBELL_STATE, by.threads, uint64_t(to), uint64_t(from),
                                       count * Item<T>::size, pe, by.qp, blocks),
                    ask(by, WAVEBELL_SHMEM_PUT, pe, to, from, count * Item<T>::size));
}

template <class T>
WAVEBELL_ANYWHERE void get(Caller by, Blocking blocks, T *to, const T *from, size_t count, int pe) {
    (void)blocks;
    WAVEBELL_EITHER(wavebell_shmem_get(WAVEBELL_STATE, by.threads, uint64_t(to), uint64_t(from),
                                       count * Item<T>::size, pe, by.qp, blocks),
                    ask(by, WAVEBELL_SHMEM_GET, pe, to, from, count * Item<T>::size));
}

template <class T>
WAVEBELL_ANYWHERE void put_signal(Caller by, Blocking blocks, T *to, const T *from, size_t count,
                                  uint64_t *word, uint64_t value, int change, int pe) {
    (void)blocks;
    WAVEBELL_EITHER(
        wavebell_shmem_put_signal(WAVEBELL_STATE, by.threads, uint64_t(to), uint64_t(from), count * Item<T>::size,
                                  uint64_t(word), uint32_t(change), value, pe, by.qp, blocks),
        ask(by, WAVEBELL_SHMEM_PUT_SIGNAL, pe, to, from, count * Item<T>::size, uint32_t(change), value, 0, word));
}

WAVEBELL_ANYWHERE void signal(Caller by, uint64_t *word, uint64_t value, int change, int pe) {
    put_signal<void>(by, nbi, nullptr, nullptr, 0, word, value, change, pe);
}

// One thread's put of from 1 to 16 bytes, which travel in the request.
WAVEBELL_ANYWHERE void put_bytes(Caller by, void *to, const void *from, size_t bytes, int pe) {
    uint64_t words[2] = {};
    memcpy(words, from, bytes < sizeof words ? bytes : sizeof words);
    WAVEBELL_EITHER(wavebell_shmem_put_value(WAVEBELL_STATE, uint64_t(to), words[0], words[1], bytes, pe, by.qp),
                    ask(by, WAVEBELL_SHMEM_PUT_VALUE, pe, to, nullptr, bytes, 0, words[0], words[1]));
}

template <class T> WAVEBELL_ANYWHERE void p(Caller by, T *to, T value, int pe) {
    static_assert(sizeof value <= 16, "a value has at most 16 bytes");
    put_bytes(by, to, &value, sizeof value, pe);
}

template <class T> WAVEBELL_ANYWHERE T g(Caller by, const T *from, int pe) {
    static_assert(sizeof(T) <= 16, "a value has at most 16 bytes");
    uint64_t words[2] = {};
    for (size_t at = 0; at < sizeof(T); at += 8) {
        const char *part = (const char *)from + at;
        size_t bytes = sizeof(T) - at < 8 ? sizeof(T) - at : 8;
        words[at / 8] = WAVEBELL_EITHER(wavebell_shmem_get_value(WAVEBELL_STATE, uint64_t(part), bytes, pe, by.qp),
                                        ask(by, WAVEBELL_SHMEM_GET_VALUE, pe, nullptr, part, bytes));
    }
    T value;
    memcpy((void *)&value, words, sizeof value);
    return value;
}

WAVEBELL_ANYWHERE void quiet(Caller by) {
    WAVEBELL_EITHER(wavebell_shmem_quiet(WAVEBELL_STATE, by.threads),
                    ask(by, WAVEBELL_SHMEM_QUIET, 0, nullptr, nullptr, 0));
}

// One thread's quiet of one queue pair.
WAVEBELL_ANYWHERE void quiet(Caller by, int pe) {
    (void)pe;
    WAVEBELL_EITHER(wavebell_shmem_quiet_peer(WAVEBELL_STATE, pe, by.qp), quiet(by));
}

WAVEBELL_ANYWHERE void *pointer(const void *symmetric, int pe) {
    return (void *)WAVEBELL_EITHER(wavebell_shmem_pointer(WAVEBELL_STATE, uint64_t(symmetric), pe),
                                   ask(thread(), WAVEBELL_SHMEM_POINTER, pe, symmetric, nullptr, 0));
}

// ---- The threads of a call. On the host there is one. ----

#ifdef WAVEBELL_HAS_KERNELS
WAVEBELL_KERNELS uint32_t thread_in_block() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

WAVEBELL_KERNELS uint32_t index_in_kernel(Caller by) {
    if (by.threads == WAVEBELL_SHMEM_THREAD) return 0;
    return by.threads == WAVEBELL_SHMEM_BLOCK ? thread_in_block() : thread_in_block() % warpSize;
}

WAVEBELL_KERNELS uint32_t threads_in_kernel(Caller by) {
    if (by.threads == WAVEBELL_SHMEM_THREAD) return 1;
    uint32_t from_first = blockDim.x * blockDim.y * blockDim.z - (thread_in_block() - index_in_kernel(by));
    return by.threads == WAVEBELL_SHMEM_BLOCK || from_first < uint32_t(warpSize) ? from_first : warpSize;
}

WAVEBELL_KERNELS void sync_in_kernel(Caller by) {
    if (by.threads == WAVEBELL_SHMEM_BLOCK) __syncthreads();
    if (by.threads != WAVEBELL_SHMEM_WAVE) return;
#ifdef __HIP_PLATFORM_AMD__
    __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
    __builtin_amdgcn_wave_barrier();
#else
    __syncwarp(~0u >> (32 - threads_in_kernel(by)));
#endif
}
#endif

// Puts or gets every so many items, one by one.
template <class T>
WAVEBELL_ANYWHERE void strided(Caller by, bool is_get, T *to, const T *from, ptrdiff_t to_stride,
                               ptrdiff_t from_stride, size_t count, int pe) {
    Caller alone = by;
    alone.threads = WAVEBELL_SHMEM_THREAD;
    WAVEBELL_EITHER(sync_in_kernel(by), (void)0);
    for (size_t i = WAVEBELL_EITHER(index_in_kernel(by), 0); i < count; i += WAVEBELL_EITHER(threads_in_kernel(by), 1)) {
        T *target = to + ptrdiff_t(i) * to_stride;
        const T *source = from + ptrdiff_t(i) * from_stride;
        if (is_get) get(alone, nbi, target, source, 1, pe);
        else WAVEBELL_EITHER(p(alone, target, *source, pe), put(alone, nbi, target, source, 1, pe));
    }
    if (is_get) WAVEBELL_EITHER(quiet(alone, pe), (void)0);
    WAVEBELL_EITHER(sync_in_kernel(by), (void)0);
}

// ---- Atomics, by one thread. ----

template <bool fetches, class T>
WAVEBELL_ANYWHERE T atomic(Caller by, const T *word, uint32_t change, T value, T expected, int pe) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "an atomic has 32 or 64 bits");
    uint64_t bits = to_bits(value), old;
    if (std::is_floating_point<T>::value && change == WAVEBELL_SHMEM_ADD)
        old = WAVEBELL_EITHER(wavebell_shmem_add_float(WAVEBELL_STATE, uint64_t(word), sizeof(T), bits, pe, by.qp),
                              ask(by, WAVEBELL_SHMEM_ADD_FLOAT, pe, word, nullptr, sizeof(T), 0, bits));
    else
        old = WAVEBELL_EITHER(
            wavebell_shmem_atomic(WAVEBELL_STATE, uint64_t(word), sizeof(T), change, bits, to_bits(expected), pe,
                                  by.qp, fetches),
            ask(by, WAVEBELL_SHMEM_ATOMIC, pe, word, nullptr, sizeof(T), change, bits, to_bits(expected)));
    return from_bits<T>(old);
}

// Every NIC can compare and swap, and this one changes nothing.
template <class T> WAVEBELL_ANYWHERE T atomic_fetch(Caller by, const T *word, int pe) {
    return atomic<true>(by, word, WAVEBELL_SHMEM_COMPARE_SWAP, T(), T(), pe);
}

// OpenSHMEM's atomics. Their names start with P, and their parameters with the list FIRST. BY is their
// caller, and PE their target.
#define WAVEBELL_ATOMIC_EXCHANGES(N, T, P, FIRST, BY, PE)                                             \
    WAVEBELL_ANYWHERE T P##N##_atomic_fetch(WAVEBELL_UNWRAP FIRST const T *source, int pe) {          \
        return ::wavebell::shmem::atomic_fetch<T>(BY, source, PE);                                    \
    }                                                                                                 \
    WAVEBELL_ATOMIC_PAIR(T, P##N##_atomic_set, P##N##_atomic_swap, SET, FIRST, BY, PE)
#define WAVEBELL_ATOMIC_PAIR(T, PLAIN, FETCHING, CHANGE, FIRST, BY, PE)                               \
    WAVEBELL_ANYWHERE void PLAIN(WAVEBELL_UNWRAP FIRST T *dest, T value, int pe) {                    \
        ::wavebell::shmem::atomic<false, T>(BY, dest, WAVEBELL_SHMEM_##CHANGE, value, 0, PE);         \
    }                                                                                                 \
    WAVEBELL_ANYWHERE T FETCHING(WAVEBELL_UNWRAP FIRST T *dest, T value, int pe) {                    \
        return ::wavebell::shmem::atomic<true, T>(BY, dest, WAVEBELL_SHMEM_##CHANGE, value, 0, PE);   \
    }
#define WAVEBELL_ATOMIC_ADDS(N, T, P, FIRST, BY, PE)                                                  \
    WAVEBELL_ATOMIC_PAIR(T, P##N##_atomic_add, P##N##_atomic_fetch_add, ADD, FIRST, BY, PE)
#define WAVEBELL_ATOMIC_INTEGERS(N, T, P, FIRST, BY, PE)                                              \
    WAVEBELL_ATOMIC_PAIR(T, P##N##_atomic_and, P##N##_atomic_fetch_and, AND, FIRST, BY, PE)           \
    WAVEBELL_ATOMIC_PAIR(T, P##N##_atomic_or, P##N##_atomic_fetch_or, OR, FIRST, BY, PE)              \
    WAVEBELL_ATOMIC_PAIR(T, P##N##_atomic_xor, P##N##_atomic_fetch_xor, XOR, FIRST, BY, PE)           \
    WAVEBELL_ANYWHERE void P##N##_atomic_inc(WAVEBELL_UNWRAP FIRST T *dest, int pe) {                 \
        ::wavebell::shmem::atomic<false, T>(BY, dest, WAVEBELL_SHMEM_ADD, 1, 0, PE);                  \
    }                                                                                                 \
    WAVEBELL_ANYWHERE T P##N##_atomic_fetch_inc(WAVEBELL_UNWRAP FIRST T *dest, int pe) {              \
        return ::wavebell::shmem::atomic<true, T>(BY, dest, WAVEBELL_SHMEM_ADD, 1, 0, PE);            \
    }                                                                                                 \
    WAVEBELL_ANYWHERE T P##N##_atomic_compare_swap(WAVEBELL_UNWRAP FIRST T *dest, T cond, T value, int pe) { \
        return ::wavebell::shmem::atomic<true, T>(BY, dest, WAVEBELL_SHMEM_COMPARE_SWAP, value, cond, PE); \
    }
#define WAVEBELL_ATOMICS(...)                                                                         \
    WAVEBELL_ATOMIC_TYPES(WAVEBELL_ATOMIC_EXCHANGES, __VA_ARGS__)                                     \
    WAVEBELL_FLOAT_TYPES(WAVEBELL_ATOMIC_EXCHANGES, __VA_ARGS__)                                      \
    WAVEBELL_ATOMIC_TYPES(WAVEBELL_ATOMIC_ADDS, __VA_ARGS__)                                          \
    WAVEBELL_ATOMIC_TYPES(WAVEBELL_ATOMIC_INTEGERS, __VA_ARGS__)

// ---- Waits and tests, by one thread. ----

template <class T>
WAVEBELL_ANYWHERE uint64_t wait(Caller by, Blocking blocks, uint32_t until, const T *words, size_t count,
                                int comparison, T value, const T *values = nullptr,
                                const int *status = nullptr, size_t *indices = nullptr) {
    (void)by;
    return WAVEBELL_EITHER(
        wavebell_shmem_wait(WAVEBELL_STATE, uint64_t(words), count, Item<T>::element, uint32_t(comparison),
                            to_bits(value), until, blocks, values, status, indices),
        ask(by, blocks ? WAVEBELL_SHMEM_WAIT : WAVEBELL_SHMEM_TEST, int(until), words, values, count,
            uint32_t(comparison), to_bits(value), uint64_t(indices), status, Item<T>::element));
}

// Returns the value that has met the condition.
template <class T> WAVEBELL_ANYWHERE T wait_until(Caller by, const T *word, int comparison, T value) {
    return from_bits<T>(wait(by, blocking, WAVEBELL_SHMEM_VALUE, word, 1, comparison, value));
}

// What was put before the signal is visible afterwards.
WAVEBELL_ANYWHERE uint64_t signal_fetch(const uint64_t *word) {
    return wait_until<uint64_t>(thread(), word, WAVEBELL_SHMEM_GE, 0);
}

// OpenSHMEM's waits and tests on many words. STEM starts their names, and LAST is their last parameter,
// which gives the list VALUES.
#define WAVEBELL_WAIT_ON_MANY(T, ALL_RESULT, STEM, SUFFIX, BLOCKS, LAST, VALUES)                      \
    WAVEBELL_ANYWHERE ALL_RESULT STEM##_all##SUFFIX(T *ivars, size_t nelems, const int *status, int cmp, LAST) { \
        return (ALL_RESULT)WAVEBELL_WAIT(T, ALL, BLOCKS, VALUES, nullptr);                            \
    }                                                                                                 \
    WAVEBELL_ANYWHERE size_t STEM##_any##SUFFIX(T *ivars, size_t nelems, const int *status, int cmp, LAST) { \
        return WAVEBELL_WAIT(T, ANY, BLOCKS, VALUES, nullptr);                                        \
    }                                                                                                 \
    WAVEBELL_ANYWHERE size_t STEM##_some##SUFFIX(T *ivars, size_t nelems, size_t *indices, const int *status, \
                                                 int cmp, LAST) {                                     \
        return WAVEBELL_WAIT(T, SOME, BLOCKS, VALUES, indices);                                       \
    }
#define WAVEBELL_WAIT(T, UNTIL, BLOCKS, VALUES, INDICES)                                              \
    ::wavebell::shmem::wait<T>(::wavebell::shmem::thread(), ::wavebell::shmem::BLOCKS, WAVEBELL_SHMEM_##UNTIL, \
                               ivars, nelems, cmp, WAVEBELL_UNWRAP VALUES, status, INDICES)
#define WAVEBELL_WAITS(N, T, P)                                                                       \
    WAVEBELL_ANYWHERE void P##N##_wait_until(T *ivar, int cmp, T value) {                             \
        ::wavebell::shmem::wait_until<T>(::wavebell::shmem::thread(), ivar, cmp, value);              \
    }                                                                                                 \
    WAVEBELL_ANYWHERE int P##N##_test(T *ivar, int cmp, T value) {                                    \
        using namespace ::wavebell::shmem;                                                            \
        return int(::wavebell::shmem::wait<T>(thread(), nbi, WAVEBELL_SHMEM_ALL, ivar, 1, cmp, value)); \
    }                                                                                                 \
    WAVEBELL_WAIT_ON_MANY(T, void, P##N##_wait_until, , blocking, T value, (value, nullptr))          \
    WAVEBELL_WAIT_ON_MANY(T, void, P##N##_wait_until, _vector, blocking, const T *values, (0, values)) \
    WAVEBELL_WAIT_ON_MANY(T, int, P##N##_test, , nbi, T value, (value, nullptr))                      \
    WAVEBELL_WAIT_ON_MANY(T, int, P##N##_test, _vector, nbi, const T *values, (0, values))

// ---- Collectives. ----

// `count` is the items of one member's part. It returns 0, as OpenSHMEM's do for success.
template <class T>
WAVEBELL_ANYWHERE int collective(Caller by, int team, uint32_t kind, T *to, const T *from, size_t count,
                                 int root = 0, uint32_t op = 0) {
    WAVEBELL_EITHER(wavebell_shmem_collective(WAVEBELL_STATE, by.threads, team, kind, uint64_t(to), uint64_t(from),
                                              count * Item<T>::size, root, Item<T>::element, op),
                    ask(by, {WAVEBELL_SHMEM_COLLECTIVE, root, team, kind, Item<T>::element, op, uint64_t(to),
                             uint64_t(from), count * Item<T>::size, 0, 0, 0}));
    return 0;
}

// A barrier or a sync. The host's own of all PEs takes no team, so a kernel may use that one meanwhile.
WAVEBELL_ANYWHERE int meet(Caller by, int team, uint32_t kind) {
    bool is_hosts = WAVEBELL_EITHER(false, team == WAVEBELL_SHMEM_WORLD && !by.is_on_stream);
    if (!is_hosts) return collective<void>(by, team, kind, nullptr, nullptr, 0);
    WAVEBELL_EITHER((void)0, wavebell_shmem_barrier());
    return 0;
}

}  // namespace wavebell::shmem
