// The same for HIP and CUDA.
#include "wavebell.h"

// Puts `ours` into `theirs` of the next rank, and waits for the same from the rank before.
// The host learns of any error from wavebell_finish.
extern "C" __global__ void pass_on(const wavebell_net *net, wavebell_addr ours,
                                   wavebell_addr theirs, uint64_t bytes, wavebell_addr count,
                                   uint64_t round) {
    uint32_t rank = wavebell_rank(net), ranks = wavebell_ranks(net);
    uint32_t next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    if (wavebell_put_signal(net, WAVEBELL_BLOCK, next, theirs, ours, bytes, count,
                            WAVEBELL_SIGNAL_ADD, 1) == WAVEBELL_OK) {
        wavebell_wait_until(net, WAVEBELL_BLOCK, previous, count, WAVEBELL_CMP_GE, round, nullptr);
    }
}
