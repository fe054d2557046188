// wavebell's C ABI. wavebell.h is generated from c-abi/frame.h and the Rust source, by
// `WAVEBELL_WRITE_HEADER=1 cargo test --package wavebell-system-tests --test c_abi header`.
//
// No call ends the process or traps. A pointer for a result is left alone if the call fails.
#ifndef WAVEBELL_H
#define WAVEBELL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// The wavebell_peer for queue pair number `qp` to `rank`.
#define WAVEBELL_ON_QP(rank, qp) ((uint64_t)(qp) << 32 | (uint32_t)(rank))

@types@

// ---- The host: libwavebell_c.so. Any thread may call it. ----

@host@

// ---- Kernels. ----
//
// The first error of any call also goes to the host's wavebell_finish. A pointer for a result may be
// null. A call whose name ends in _nbi does not block.
//
// Calls that wait for a fetched value, and those on one team or one exchange, use memory of the
// fabric's, so only one launch at a time may make them. Blocks that wait for each other, or for
// other ranks, must all be resident.

#if defined(__HIP__) || defined(__CUDACC__)
#ifdef __HIP__
#define WAVEBELL_DEVICE __attribute__((device))
#else
#define WAVEBELL_DEVICE __device__
#endif

@device@

#endif

#ifdef __cplusplus
}
#endif

#endif
