// MORI's shmem interface, on wavebell. docs/porting.md says what differs and what is missing.
#pragma once

#include <assert.h>
#include <unistd.h>

#include "shmem_api.hpp"

namespace mori::core {

enum atomicType {
    AMO_ACK = 1, AMO_INC, AMO_SET, AMO_ADD, AMO_AND, AMO_OR, AMO_XOR, AMO_SIGNAL, SIGNAL_SET, SIGNAL_ADD,
    AMO_SIGNAL_SET = SIGNAL_SET, AMO_SIGNAL_ADD = SIGNAL_ADD, AMO_END_OF_NONFETCH, AMO_FETCH, AMO_FETCH_INC,
    AMO_FETCH_ADD, AMO_FETCH_AND, AMO_FETCH_OR, AMO_FETCH_XOR, AMO_SWAP, AMO_COMPARE_SWAP
};

#ifdef WAVEBELL_HAS_KERNELS
#define MORI_LOAD_AND_STORE(NAME, ORDER, SCOPE)                                                       \
    template <class T> WAVEBELL_KERNELS T AtomicLoad##NAME(T *word) {                                 \
        return __hip_atomic_load(word, ORDER, __HIP_MEMORY_SCOPE_##SCOPE);                            \
    }                                                                                                 \
    template <class T> WAVEBELL_KERNELS void AtomicStore##NAME(T *word, T value) {                    \
        __hip_atomic_store(word, value, ORDER, __HIP_MEMORY_SCOPE_##SCOPE);                           \
    }
MORI_LOAD_AND_STORE(Relaxed, __ATOMIC_RELAXED, AGENT)
MORI_LOAD_AND_STORE(RelaxedSystem, __ATOMIC_RELAXED, SYSTEM)
MORI_LOAD_AND_STORE(SeqCst, __ATOMIC_SEQ_CST, AGENT)
MORI_LOAD_AND_STORE(SeqCstSystem, __ATOMIC_SEQ_CST, SYSTEM)
#endif

}  // namespace mori::core

#ifdef WAVEBELL_HAS_KERNELS
namespace mori::shmem {

namespace wb_calls {

WAVEBELL_KERNELS char *at(application::SymmMemObjPtr object, size_t offset) {
    return (char *)object->localPtr + offset;
}

// Any other gives a number that the library refuses.
WAVEBELL_KERNELS int change(core::atomicType type) {
    using namespace core;
    switch (type) {
    case AMO_SET: case AMO_SWAP: case SIGNAL_SET: return WAVEBELL_SHMEM_SET;
    case AMO_ADD: case AMO_INC: case AMO_FETCH_ADD: case AMO_FETCH_INC: case SIGNAL_ADD: return WAVEBELL_SHMEM_ADD;
    case AMO_AND: case AMO_FETCH_AND: return WAVEBELL_SHMEM_AND;
    case AMO_OR: case AMO_FETCH_OR: return WAVEBELL_SHMEM_OR;
    case AMO_XOR: case AMO_FETCH_XOR: return WAVEBELL_SHMEM_XOR;
    case AMO_COMPARE_SWAP: case AMO_FETCH: return WAVEBELL_SHMEM_COMPARE_SWAP;
    default: return -1;
    }
}

// A warp's first lane makes the call, and all get its result.
template <bool fetches, class T>
WAVEBELL_KERNELS T atomic(wb::Caller by, T *word, T value, T expected, core::atomicType type, int pe) {
    if (type == core::AMO_INC || type == core::AMO_FETCH_INC) value = 1;
    if (type == core::AMO_FETCH) value = expected;
    T old = {};
    wb::sync_in_kernel(by);
    if (wb::index_in_kernel(by) == 0) old = wb::atomic<fetches, T>(by, word, uint32_t(change(type)), value, expected, pe);
    if (!fetches || by.threads == WAVEBELL_SHMEM_THREAD) return old;
    return wb::from_bits<T>(__shfl((unsigned long long)wb::to_bits(old), 0));
}

WAVEBELL_KERNELS void put_bytes(wb::Caller by, void *to, const void *from, size_t bytes, int pe) {
    wb::sync_in_kernel(by);
    if (wb::index_in_kernel(by) == 0) wb::put_bytes(by, to, from, bytes, pe);
}

// With `once`, the lanes that make a thread's call together send one signal to each PE and queue pair.
template <bool once>
WAVEBELL_KERNELS void put_signal(wb::Caller by, void *to, const void *from, size_t bytes, void *word,
                                 uint64_t value, core::atomicType type, int pe) {
    if (bytes == 0) return;
    if (!once || by.threads != WAVEBELL_SHMEM_THREAD)
        return wb::put_signal<void>(by, wb::nbi, to, from, bytes, (uint64_t *)word, value, change(type), pe);
    wb::put<void>(by, wb::nbi, to, from, bytes, pe);
    bool is_last = false;
    for (unsigned long long left = __ballot(1); left;) {
        int last = 63 - __builtin_clzll(left);
        int its_pe = __builtin_amdgcn_readlane(pe, last), its_qp = __builtin_amdgcn_readlane(int(by.qp), last);
        is_last |= int(__lane_id()) == last;
        left &= ~__ballot(pe == its_pe && int(by.qp) == its_qp);
    }
    if (is_last) wb::signal(by, (uint64_t *)word, value, change(type), pe);
}

}  // namespace wb_calls

// MORI's types, as X(name, type, ...).
#define MORI_WORD_TYPES(X, ...)                                                                       \
    X(Uint32, uint32_t, __VA_ARGS__) X(Int32, int32_t, __VA_ARGS__) X(Uint64, uint64_t, __VA_ARGS__)  \
    X(Int64, int64_t, __VA_ARGS__) X(Long, long, __VA_ARGS__) X(Ulong, unsigned long, __VA_ARGS__)
#define MORI_TYPES(X, ...)                                                                            \
    MORI_WORD_TYPES(X, __VA_ARGS__) X(Uint8, uint8_t, __VA_ARGS__) X(Int8, int8_t, __VA_ARGS__)       \
    X(Schar, signed char, __VA_ARGS__) X(Uint16, uint16_t, __VA_ARGS__) X(Int16, int16_t, __VA_ARGS__) \
    X(Float, float, __VA_ARGS__) X(Double, double, __VA_ARGS__)

// Each call has two forms: with pointers, and with an object and an offset for each. HEAD is the list that
// makes it a template, if it is one.
#define MORI_OBJECT(NAME) const application::SymmMemObjPtr NAME, size_t NAME##Offset
#define MORI_ITEMS(T, NAME) (T *)wb_calls::at(NAME, NAME##Offset * wb::Item<T>::size)
#define MORI_BYTES(T, NAME) (T *)wb_calls::at(NAME, NAME##Offset)
#define MORI_TARGET int pe, int qpId = 0
#define MORI_BY(THREADS) wb::THREADS(uint32_t(qpId))

#define MORI_TRANSFER(HEAD, T, NAME, CALL, BLOCKS, THREADS)                                           \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS void NAME(T *dest, const T *source, size_t nelems, MORI_TARGET) { \
        wb::CALL<T>(MORI_BY(THREADS), wb::BLOCKS, dest, source, nelems, pe);                          \
    }                                                                                                 \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS void NAME(MORI_OBJECT(dest), MORI_OBJECT(source), size_t nelems, \
                                                    MORI_TARGET) {                                    \
        NAME(MORI_ITEMS(T, dest), MORI_ITEMS(T, source), nelems, pe, qpId);                           \
    }
#define MORI_SIGNALLED(HEAD, T, NAME, THREADS)                                                        \
    template <WAVEBELL_UNWRAP HEAD bool onlyOneSignal = true>                                         \
    WAVEBELL_KERNELS void NAME(T *dest, const T *source, size_t nelems, void *signalDest, uint64_t signalValue, \
                               core::atomicType signalOp, MORI_TARGET) {                              \
        wb_calls::put_signal<onlyOneSignal>(MORI_BY(THREADS), dest, source, nelems * wb::Item<T>::size, \
                                            signalDest, signalValue, signalOp, pe);                   \
    }                                                                                                 \
    template <WAVEBELL_UNWRAP HEAD bool onlyOneSignal = true>                                         \
    WAVEBELL_KERNELS void NAME(MORI_OBJECT(dest), MORI_OBJECT(source), size_t nelems, MORI_OBJECT(signalDest), \
                               uint64_t signalValue, core::atomicType signalOp, MORI_TARGET) {        \
        wb_calls::put_signal<onlyOneSignal>(MORI_BY(THREADS), MORI_ITEMS(T, dest), MORI_ITEMS(T, source), \
                                            nelems * wb::Item<T>::size, MORI_BYTES(void, signalDest), \
                                            signalValue, signalOp, pe);                               \
    }
#define MORI_TRANSFERS(N, T, HEAD, SIGNAL_HEAD, SCOPE, THREADS)                                       \
    MORI_TRANSFER(HEAD, T, ShmemPut##N##Nbi##SCOPE, put, nbi, THREADS)                                \
    MORI_TRANSFER(HEAD, T, ShmemGet##N##Nbi##SCOPE, get, nbi, THREADS)                                \
    MORI_TRANSFER(HEAD, T, ShmemGet##N##SCOPE, get, blocking, THREADS)                                \
    MORI_SIGNALLED(SIGNAL_HEAD, T, ShmemPut##N##NbiSignal##SCOPE, THREADS)

// A call on one word, which takes the list PARAMETERS after it and returns BODY.
#define MORI_ON_WORD(HEAD, RESULT, T, NAME, PARAMETERS, BODY)                                         \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS RESULT NAME(T *dest, WAVEBELL_UNWRAP PARAMETERS, MORI_TARGET) { \
        return (RESULT)BODY;                                                                          \
    }                                                                                                 \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS RESULT NAME(MORI_OBJECT(object), WAVEBELL_UNWRAP PARAMETERS, MORI_TARGET) { \
        T *dest = MORI_BYTES(T, object);                                                              \
        return (RESULT)BODY;                                                                          \
    }
#define MORI_IMMEDIATE(N, T, HEAD, SCOPE, THREADS)                                                    \
    MORI_ON_WORD(HEAD, void, T, ShmemPut##N##ImmNbi##SCOPE, (T val),                                  \
                 wb_calls::put_bytes(MORI_BY(THREADS), dest, &val, sizeof val, pe))
#define MORI_ATOMICS(N, T, HEAD, SCOPE, THREADS)                                                      \
    MORI_ON_WORD(HEAD, void, T, ShmemAtomic##N##NonFetch##SCOPE, (T val, core::atomicType amoType),   \
                 (wb_calls::atomic<false, T>(MORI_BY(THREADS), dest, val, val, amoType, pe)))         \
    MORI_ON_WORD(HEAD, T, T, ShmemAtomic##N##Fetch##SCOPE, (T val, T compare, core::atomicType amoType), \
                 (wb_calls::atomic<true, T>(MORI_BY(THREADS), dest, val, compare, amoType, pe)))      \
    MORI_ON_WORD(HEAD, void, T, Shmem##N##AtomicAdd##SCOPE, (T val),                                  \
                 (wb_calls::atomic<false, T>(MORI_BY(THREADS), dest, val, val, core::AMO_ADD, pe)))   \
    MORI_ON_WORD(HEAD, T, T, Shmem##N##AtomicFetchAdd##SCOPE, (T val),                                \
                 (wb_calls::atomic<true, T>(MORI_BY(THREADS), dest, val, val, core::AMO_ADD, pe)))

#define MORI_SCOPE(SCOPE, THREADS)                                                                    \
    MORI_TRANSFERS(Mem, void, (), (), SCOPE, THREADS)                                                 \
    MORI_TRANSFERS(Type, T, (template <class T>), (class T, ), SCOPE, THREADS)                        \
    MORI_TYPES(MORI_TRANSFERS, (), (), SCOPE, THREADS)
#define MORI_WORD_SCOPE(SCOPE, THREADS)                                                               \
    MORI_ON_WORD((), void, void, ShmemPutSizeImmNbi##SCOPE, (const void *val, size_t bytes),          \
                 wb_calls::put_bytes(MORI_BY(THREADS), dest, val, bytes, pe))                         \
    MORI_IMMEDIATE(Type, T, (template <class T>), SCOPE, THREADS)                                     \
    MORI_TYPES(MORI_IMMEDIATE, (), SCOPE, THREADS)                                                    \
    MORI_ATOMICS(Type, T, (template <class T>), SCOPE, THREADS)                                       \
    MORI_WORD_TYPES(MORI_ATOMICS, (), SCOPE, THREADS)                                                 \
    MORI_ON_WORD((), void, void, ShmemAtomicSizeNonFetch##SCOPE, (void *val, size_t bytes, core::atomicType amoType), \
                 (bytes == 4 ? ShmemAtomicTypeNonFetch##SCOPE((uint32_t *)dest, *(uint32_t *)val, amoType, pe, qpId) \
                  : bytes == 8 ? ShmemAtomicTypeNonFetch##SCOPE((uint64_t *)dest, *(uint64_t *)val, amoType, pe, qpId) \
                               : ShmemAtomicTypeNonFetch##SCOPE((uint64_t *)dest, uint64_t(0), core::AMO_ACK, pe, qpId)))

MORI_SCOPE(Thread, thread)
MORI_SCOPE(Warp, wave)
MORI_SCOPE(Block, block)
MORI_WORD_SCOPE(Thread, thread)
MORI_WORD_SCOPE(Warp, wave)

#define MORI_WAITS(N, T, HEAD)                                                                        \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS T Shmem##N##WaitUntilGreaterThan(T *addr, T val) {          \
        return wb::wait_until<T>(wb::thread(), addr, WAVEBELL_SHMEM_GT, val);                         \
    }                                                                                                 \
    WAVEBELL_UNWRAP HEAD WAVEBELL_KERNELS void Shmem##N##WaitUntilEquals(T *addr, T val) {            \
        wb::wait_until<T>(wb::thread(), addr, WAVEBELL_SHMEM_EQ, val);                                \
    }
MORI_WAITS(Type, T, (template <class T>))
MORI_TYPES(MORI_WAITS, ())

// A fence waits as a quiet does, since a NIC may place writes in any order.
WAVEBELL_KERNELS void ShmemQuietThread() { wb::quiet(wb::thread()); }
WAVEBELL_KERNELS void ShmemQuietThread(int pe, int qpId) { wb::quiet(MORI_BY(thread), pe); }
WAVEBELL_KERNELS void ShmemQuietThread(int pe) {
    for (int qp = 0; qp < ShmemNumQpPerPe(); qp++) ShmemQuietThread(pe, qp);
}
WAVEBELL_KERNELS void ShmemQuietThread(int pe, const application::SymmMemObjPtr) { ShmemQuietThread(pe); }
WAVEBELL_KERNELS void ShmemFenceThread() { ShmemQuietThread(); }
WAVEBELL_KERNELS void ShmemFenceThread(int pe) { ShmemQuietThread(pe); }
WAVEBELL_KERNELS void ShmemFenceThread(int pe, int qpId) { ShmemQuietThread(pe, qpId); }

WAVEBELL_KERNELS uint64_t ShmemPtrP2p(MORI_OBJECT(object), int destPe) {
    return ShmemPtrP2p(uint64_t(MORI_BYTES(void, object)), destPe);
}
WAVEBELL_KERNELS uint64_t ShmemPtrP2p(MORI_OBJECT(object), int, int destPe) {
    return ShmemPtrP2p(object, objectOffset, destPe);
}

WAVEBELL_KERNELS void ShmemBarrierAllThread() { wb::meet(wb::thread(), WAVEBELL_SHMEM_WORLD, WAVEBELL_SHMEM_BARRIER); }
WAVEBELL_KERNELS void ShmemBarrierAllBlock() { wb::meet(wb::block(), WAVEBELL_SHMEM_WORLD, WAVEBELL_SHMEM_BARRIER); }

}  // namespace mori::shmem
#endif
