// The spellings of rocSHMEM and MORI, with what is particular to each. It needs two PEs or more.
#include <mori/shmem/shmem.hpp>
#include <rocshmem/rocshmem.hpp>

#include "check.hpp"

using namespace mori::core;
using namespace mori::shmem;
using namespace rocshmem;

constexpr int N = 64;

template <class T> static T *zeroed(size_t count) { return (T *)rocshmem_malloc(count * sizeof(T)); }

// The team has the PEs in reverse, and its context numbers them so too.
__global__ void on_context(rocshmem_team_t reversed, int *rows, const int *source, uint64_t *signal, long *word) {
    __shared__ rocshmem_ctx_t ctx;
    rocshmem_wg_init();
    OK(rocshmem_wg_team_create_ctx(reversed, ROCSHMEM_CTX_WG_PRIVATE, &ctx));
    int me = rocshmem_my_pe(), pes = rocshmem_n_pes(), member = rocshmem_ctx_my_pe(ctx), thread = threadIdx.x;
    int previous = (member + 1) % rocshmem_ctx_n_pes(ctx), next = (me + 1) % pes;
    assert(member == pes - 1 - me);
    rocshmem_ctx_int_put_nbi(ctx, rows + thread, source + thread, 1, previous);
    rocshmem_ctx_putmem_wave(ctx, rows + N, source, N * sizeof(int), previous);
    rocshmem_ctx_int_get_nbi_wg(ctx, rows + 2 * N, source, N, (member + pes - 1) % pes);
    rocshmem_ctx_long_atomic_inc(ctx, word, previous);
    rocshmem_ctx_int_put_signal_nbi_wg(ctx, rows + 3 * N, source, N, signal, 3, ROCSHMEM_SIGNAL_ADD, previous);
    rocshmem_ctx_wg_barrier_all(ctx);
    for (int row = 0; row < 4; row++) assert(rows[row * N + thread] == next + 1);
    assert(rocshmem_signal_fetch_wg(signal) == 3 && rocshmem_long_test(word, ROCSHMEM_CMP_EQ, N));
    rocshmem_wg_sync_all();
    // A broadcast leaves the root's destination alone.
    rocshmem_ctx_int_wg_broadcast(ctx, reversed, rows + 4 * N, source, N, 0);
    rocshmem_ctx_int_sum_wg_reduce(ctx, reversed, rows, source, N);
    assert(rows[4 * N + thread] == (member == 0 ? 0 : pes) && rows[thread] == pes * (pes + 1) / 2);
    rocshmem_wg_ctx_destroy(&ctx);
    rocshmem_wg_finalize();
}

__global__ void with_objects(mori::application::SymmMemObjPtr rows, mori::application::SymmMemObjPtr source,
                             uint64_t *signal, uint64_t *word) {
    int me = ShmemMyPe(), pes = ShmemNPes(), next = (me + 1) % pes, thread = threadIdx.x, *own = rows->GetAs<int *>();
    size_t offset = thread * sizeof(int);
    ShmemPutInt32NbiThread(rows, thread, source, thread, 1, next, 1);
    ShmemPutTypeImmNbiThread(rows, N * sizeof(int) + offset, me + 1, next);
    ShmemFenceThread(next);
    // The whole wave sends one signal, and then each lane one.
    ShmemPutTypeNbiSignalThread(own + 2 * N + thread, source->GetAs<int *>(), 1, signal, 1, AMO_ADD, next);
    ShmemPutMemNbiSignalThread<false>(own + 3 * N + thread, source->localPtr, sizeof(int), signal, 2, AMO_ADD, next);
    ShmemUint64WaitUntilEquals(signal, 1 + 2 * N);
    for (int row = 0; row < 4; row++) assert(own[row * N + thread] == (me + pes - 1) % pes + 1);
    ShmemAtomicUint64NonFetchWarp(word, 5, AMO_SET, next);
    assert(ShmemUint64AtomicFetchAddWarp(word, 2, next) == 5);
    ShmemBarrierAllBlock();
    assert(ShmemUint64WaitUntilGreaterThan(word, 6) == 7 && AtomicLoadRelaxed(signal) == 1 + 2 * N);
    ShmemGetMemBlock(rows, 0, source, 0, N * sizeof(int), next);
    int *theirs = (int *)source->Get(next);
    assert(own[thread] == next + 1 && theirs == rocshmem_ptr(source->localPtr, next) && (!theirs || *theirs == next + 1));
}

int main() {
    int me = rocshmem_my_pe(), pes = rocshmem_n_pes();
    OK(hipSetDevice(me));
    rocshmem_init();
    int *source = zeroed<int>(N);
    // rocSHMEM's programs use the GPU's memory on the host.
    for (int at = 0; at < N; at++) source[at] = me + 1;
    rocshmem_team_t reversed;
    OK(rocshmem_team_split_strided(ROCSHMEM_TEAM_WORLD, pes - 1, -1, pes, nullptr, 0, &reversed));
    on_context<<<1, N>>>(reversed, zeroed<int>(5 * N), source, zeroed<uint64_t>(1), zeroed<long>(1));
    int *rows = (int *)ShmemMalloc(4 * N * sizeof(int));
    assert(!ShmemQueryMemObjPtr(&me).IsValid());
    with_objects<<<1, N>>>(ShmemQueryMemObjPtr(rows), ShmemQueryMemObjPtr(source), zeroed<uint64_t>(1), zeroed<uint64_t>(1));
    ShmemBarrierOnStream(nullptr);
    OK(hipDeviceSynchronize());
    OK(rocshmem_ctx_int_max_reduce(ROCSHMEM_CTX_DEFAULT, reversed, rows, source, 1));
    assert(rows[0] == pes);
    ShmemFree(rows);
    ShmemFinalize();
    printf("PE %d has passed\n", me);
}
