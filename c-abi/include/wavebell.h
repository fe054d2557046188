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

// It increases when calls or values are added. No call or value is ever changed or removed.
#define WAVEBELL_ABI_VERSION 1

// What every call returns. Take any value but WAVEBELL_OK as a failure: there may be more of them.
typedef uint32_t wavebell_status;
#define WAVEBELL_OK 0
// An argument or a setting was not valid, or the call came in the wrong order. Nothing was done.
#define WAVEBELL_REFUSED 1
// A handle is null or stale, or is for another NIC family or another release than the kernel.
#define WAVEBELL_BAD_HANDLE 2
// There are more items than there is room for.
#define WAVEBELL_OVER_CAPACITY 3
// A kernel's wait saw no progress for the whole timeout. Its queue pair has failed.
#define WAVEBELL_TIMEOUT 4
// The NIC completed a request with an error. Its queue pair has failed.
#define WAVEBELL_NIC_ERROR 5
// A kernel called wavebell_fail.
#define WAVEBELL_KERNEL_ERROR 6
// The ranks could not meet or agree, or one of them has failed.
#define WAVEBELL_JOB_ERROR 7
// The GPU's runtime, the NIC's driver or the system is missing, or refused a call.
#define WAVEBELL_SYSTEM_ERROR 8
// A bug in wavebell.
#define WAVEBELL_INTERNAL_ERROR 9

// A fabric, as kernels see it. Pass the pointer from wavebell_lend as an argument.
typedef struct wavebell_net wavebell_net;

// The address of a byte of symmetric memory. It is the same number on every rank, and stands for
// this rank's byte or a peer's alike. Add to it as to a `char *`. 0 is the null address.
//
// A call checks its range against the memory region, which may hold other arrays too.
typedef uint64_t wavebell_addr;

// Some ranks in a fixed order, with the memory for their collectives.
typedef uint64_t wavebell_team;

// The state and the memory of dispatch and combine.
typedef uint64_t wavebell_exchange;

// A rank, on queue pair 0, or WAVEBELL_ON_QP(rank, qp). Only calls on one queue pair are ordered.
typedef uint64_t wavebell_peer;

// Which threads make a call together, with the same arguments. It acts once, after what all of
// them did before it, and gives each the same result.
typedef uint32_t wavebell_scope;
#define WAVEBELL_THREAD 0
#define WAVEBELL_WAVE 1
#define WAVEBELL_BLOCK 2

// What a signal does to its 64-bit word.
typedef uint32_t wavebell_signal_op;
#define WAVEBELL_SIGNAL_SET 0
#define WAVEBELL_SIGNAL_ADD 1

// How a signal's word is compared with a value, unsigned.
typedef uint32_t wavebell_compare;
#define WAVEBELL_CMP_EQ 0
#define WAVEBELL_CMP_NE 1
#define WAVEBELL_CMP_GT 2
#define WAVEBELL_CMP_GE 3
#define WAVEBELL_CMP_LT 4
#define WAVEBELL_CMP_LE 5

// What an atomic does to its word.
typedef uint32_t wavebell_atomic_op;
#define WAVEBELL_ATOMIC_ADD 0
#define WAVEBELL_ATOMIC_SWAP 1
#define WAVEBELL_ATOMIC_AND 2
#define WAVEBELL_ATOMIC_OR 3
#define WAVEBELL_ATOMIC_XOR 4
#define WAVEBELL_ATOMIC_COMPARE_SWAP 5

// The type of a reduction's items.
typedef uint32_t wavebell_type;
#define WAVEBELL_U16 2
#define WAVEBELL_I16 3
#define WAVEBELL_U32 4
#define WAVEBELL_I32 5
#define WAVEBELL_U64 6
#define WAVEBELL_I64 7
#define WAVEBELL_F16 8
#define WAVEBELL_BF16 9
#define WAVEBELL_F32 10
#define WAVEBELL_F64 11

// A reduction's operator. Integers wrap, and floats are rounded at each step. The bitwise
// operations are for integers.
typedef uint32_t wavebell_reduce_op;
#define WAVEBELL_SUM 0
#define WAVEBELL_PRODUCT 1
#define WAVEBELL_MIN 2
#define WAVEBELL_MAX 3
#define WAVEBELL_BIT_AND 7
#define WAVEBELL_BIT_OR 8
#define WAVEBELL_BIT_XOR 9

// ---- The host: libwavebell_c.so. Any thread may call it. ----

// The WAVEBELL_ABI_VERSION of the library. A program needs at least that of its header.
uint32_t wavebell_abi_version(void);

// Says why this thread's last failed call failed. The text lasts until the thread's next failure.
const char *wavebell_last_error(void);

// Null, or texts of the form "name=value" with a null pointer after the last.
typedef const char *const *wavebell_settings;

// One rank's membership in a set of processes or threads. Its settings are timeout (in seconds),
// ranks and hosts.
typedef struct wavebell_job wavebell_job;

// Names a job that is about to start. It holds the job's secret.
typedef struct {
  // What to hand to the other ranks.
  uint8_t bytes[128];
} wavebell_unique_id;

// Joins the job of whichever launcher started this process, once. Without one it has one rank.
wavebell_status wavebell_job_join(wavebell_settings settings, wavebell_job **job);

// Opens a rendezvous for `ranks` ranks, in the process that will join as rank 0. Unless
// `one_host` is 0, the job listens on loopback only.
wavebell_status wavebell_unique_id_create(uint32_t ranks,
                                          uint32_t one_host,
                                          wavebell_unique_id *id);

// Joins as `rank` the job that `id` names.
wavebell_status wavebell_job_join_id(const wavebell_unique_id *id,
                                     uint32_t rank,
                                     wavebell_settings settings,
                                     wavebell_job **job);

// Makes a job of `ranks` ranks in this process, and fills `jobs` with one for each thread.
wavebell_status wavebell_job_threads(uint32_t ranks,
                                     wavebell_settings settings,
                                     wavebell_job **jobs);

// Gives this rank, the number of ranks, and this one's position among those of its host. Any of
// the three pointers may be null.
wavebell_status wavebell_job_place(const wavebell_job *job,
                                   uint32_t *rank,
                                   uint32_t *ranks,
                                   uint32_t *local_rank);

// Waits until every rank has called it.
wavebell_status wavebell_job_barrier(const wavebell_job *job);

// Fills `all` with every rank's `len` bytes of `mine`, in rank order.
wavebell_status wavebell_job_all_gather(const wavebell_job *job,
                                        void *all,
                                        const void *mine,
                                        uint64_t len);

// Fails if a rank is known to have died, failed or left. It does not wait.
wavebell_status wavebell_job_check(const wavebell_job *job);

// Releases the handle. The rank leaves the job once its fabrics have been closed too.
wavebell_status wavebell_job_close(wavebell_job *job);

// One rank's queue pairs and symmetric memory. Calls on one fabric run one at a time.
//
// Its settings are transport, nic, queue-depth, qps, nics, peers, peer-memory (true or false),
// timeout (in seconds), fault, device, port, gid-index, service-level, traffic-class, receive-depth,
// max-buffers, start-index, trace, trace-events, connections (full, remote or rail) and
// abort-on-rank-failure (false unless given).
typedef struct wavebell_fabric wavebell_fabric;

// The vendor of a GPU.
typedef uint32_t wavebell_gpu;

// Through HIP.
#define WAVEBELL_AMD 1

// Through the primary context of the CUDA driver, which CUDA's runtime uses too.
#define WAVEBELL_NVIDIA 2

// Makes this rank's queue pairs for GPU number `ordinal`, and connects them, together with all
// ranks. Calls on the fabric may make that GPU the calling thread's current one.
wavebell_status wavebell_connect(const wavebell_job *job,
                                 wavebell_gpu gpu,
                                 uint32_t ordinal,
                                 wavebell_settings settings,
                                 wavebell_fabric **fabric);

// Opens the fabric to the caller's kernels until wavebell_finish, for any number of launches.
// `*net` is the same every time, so a graph can hold it. It is not collective.
//
// Meanwhile memory, teams and exchanges can be made, for kernels that start afterwards. They cannot
// be freed.
wavebell_status wavebell_lend(wavebell_fabric *fabric, const wavebell_net **net);

// Fails every queue pair of a fabric that is open to kernels, so that their waits end now.
wavebell_status wavebell_cancel(wavebell_fabric *fabric);

// Undoes wavebell_lend, once the caller has waited for its kernels. It fails if any call of theirs
// did, or if a queue pair has failed, and wavebell_last_error then names the peer and the cause.
wavebell_status wavebell_finish(wavebell_fabric *fabric);

// Waits until the NICs of all ranks have finished, and disconnects; after a failure it does not
// wait. No kernel may be using the fabric, which is gone with all its memory whatever the status.
wavebell_status wavebell_close(wavebell_fabric *fabric);

// The shape of a mixture of experts. Zero it, and then set `size` and what you need.
typedef struct {
  // sizeof(wavebell_moe_shape), which may grow.
  uint32_t size;
  // The most tokens that a rank dispatches at once.
  uint32_t tokens;
  // The values in a token.
  uint32_t hidden;
  // The experts of all ranks. Each rank in turn has experts / ranks of them, rounded up.
  uint32_t experts;
  // The experts that a token chooses.
  uint32_t top_k;
  // 1 if dispatch moves fp8 tokens with scales, 0 for bf16.
  uint32_t fp8;
  // The most rows that a rank's experts get. 0 is replaced by enough for any routing in which no
  // token chooses an expert twice.
  uint32_t capacity;
} wavebell_moe_shape;

// Allocates `len` zeroed bytes of symmetric memory, aligned to 256.
//
// Calls that make or free memory, teams and exchanges are collective: every rank makes the same
// ones in the same order, with the same sizes.
wavebell_status wavebell_alloc(wavebell_fabric *fabric, uint64_t len, wavebell_addr *at);

// Makes the caller's `len` bytes at the device pointer `start` symmetric. They keep their contents,
// and must stay allocated until wavebell_free or wavebell_close succeeds, or else until every rank
// has closed its fabric.
wavebell_status wavebell_register(wavebell_fabric *fabric,
                                  void *start,
                                  uint64_t len,
                                  wavebell_addr *at);

// Makes a team of `count` ranks, in that order, for launches of up to `blocks` blocks. Ranks that
// are no members make this call too.
wavebell_status wavebell_team_create(wavebell_fabric *fabric,
                                     const uint32_t *members,
                                     uint32_t count,
                                     uint32_t blocks,
                                     wavebell_team *team);

// Makes an exchange among all ranks, for dispatch and combine, and sets `shape->capacity`.
wavebell_status wavebell_exchange_create(wavebell_fabric *fabric,
                                         wavebell_moe_shape *shape,
                                         wavebell_exchange *exchange);

// Frees an array, a team or an exchange. Memory that was registered stays the caller's.
wavebell_status wavebell_free(wavebell_fabric *fabric, uint64_t what);

// Copies `len` bytes of the host's memory to this rank's `to`.
wavebell_status wavebell_write(wavebell_fabric *fabric,
                               wavebell_addr to,
                               const void *from,
                               uint64_t len);

// Copies `len` bytes of this rank's `from` to the host's memory.
wavebell_status wavebell_read(wavebell_fabric *fabric, void *to, wavebell_addr from, uint64_t len);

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

// This rank, or 0 if `net` is refused.
WAVEBELL_DEVICE uint32_t wavebell_rank(const wavebell_net *net);

// The number of ranks, or 1 if `net` is refused.
WAVEBELL_DEVICE uint32_t wavebell_ranks(const wavebell_net *net);

// A pointer to this rank's `bytes` bytes at `at`, or null if they are refused.
WAVEBELL_DEVICE void *wavebell_local(const wavebell_net *net, wavebell_addr at, uint64_t bytes);

// Sets `*pointer` to the `bytes` bytes at `at` of `rank`, or to null unless that rank's memory is
// mapped here (the setting peer-memory). Stores through it count as puts.
WAVEBELL_DEVICE
wavebell_status wavebell_remote(const wavebell_net *net,
                                uint32_t rank,
                                wavebell_addr at,
                                uint64_t bytes,
                                void **pointer);

// Makes the caller's earlier calls to `peer` take effect there before its later ones.
WAVEBELL_DEVICE
wavebell_status wavebell_fence(const wavebell_net *net,
                               wavebell_scope scope,
                               wavebell_peer peer);

// Waits until the caller's earlier calls to `peer` are complete: puts have arrived, what was
// fetched is visible, and their buffers may be reused.
WAVEBELL_DEVICE
wavebell_status wavebell_quiet(const wavebell_net *net,
                               wavebell_scope scope,
                               wavebell_peer peer);

// wavebell_quiet for every connected rank and queue pair.
WAVEBELL_DEVICE wavebell_status wavebell_quiet_all(const wavebell_net *net, wavebell_scope scope);

// Reports an error of the kernel's own to wavebell_finish, with the low 8 bits of `code`.
WAVEBELL_DEVICE wavebell_status wavebell_fail(const wavebell_net *net, uint32_t code);

// Copies this rank's `from` to the peer's `to`. When it returns, `from` may be changed; only a
// quiet says that the data has arrived.
WAVEBELL_DEVICE
wavebell_status wavebell_put(const wavebell_net *net,
                             wavebell_scope scope,
                             wavebell_peer peer,
                             wavebell_addr to,
                             wavebell_addr from,
                             uint64_t bytes);

// Starts a put. `from` must not be changed until a quiet.
WAVEBELL_DEVICE
wavebell_status wavebell_put_nbi(const wavebell_net *net,
                                 wavebell_scope scope,
                                 wavebell_peer peer,
                                 wavebell_addr to,
                                 wavebell_addr from,
                                 uint64_t bytes);

// Copies the peer's `from` to this rank's `to`.
WAVEBELL_DEVICE
wavebell_status wavebell_get(const wavebell_net *net,
                             wavebell_scope scope,
                             wavebell_peer peer,
                             wavebell_addr to,
                             wavebell_addr from,
                             uint64_t bytes);

// Starts a get. `to` must not be used until a quiet.
WAVEBELL_DEVICE
wavebell_status wavebell_get_nbi(const wavebell_net *net,
                                 wavebell_scope scope,
                                 wavebell_peer peer,
                                 wavebell_addr to,
                                 wavebell_addr from,
                                 uint64_t bytes);

// Puts the low `bytes` bytes of `value`, from 1 to 8, as inline data. It does not block.
WAVEBELL_DEVICE
wavebell_status wavebell_put_value(const wavebell_net *net,
                                   wavebell_scope scope,
                                   wavebell_peer peer,
                                   wavebell_addr to,
                                   uint32_t bytes,
                                   uint64_t value);

// Sets `*value` to the peer's `bytes` bytes, from 1 to 8. A word of 4 or 8 must be aligned.
WAVEBELL_DEVICE
wavebell_status wavebell_get_value(const wavebell_net *net,
                                   wavebell_scope scope,
                                   wavebell_peer peer,
                                   wavebell_addr from,
                                   uint32_t bytes,
                                   uint64_t *value);

// Changes the peer's aligned 64-bit `word`, after the caller's earlier puts to that peer. It does
// not block.
WAVEBELL_DEVICE
wavebell_status wavebell_signal(const wavebell_net *net,
                                wavebell_scope scope,
                                wavebell_peer peer,
                                wavebell_addr word,
                                wavebell_signal_op op,
                                uint64_t value);

// Like wavebell_put_signal_nbi, but returns only when `from` may be changed.
WAVEBELL_DEVICE
wavebell_status wavebell_put_signal(const wavebell_net *net,
                                    wavebell_scope scope,
                                    wavebell_peer peer,
                                    wavebell_addr to,
                                    wavebell_addr from,
                                    uint64_t bytes,
                                    wavebell_addr word,
                                    wavebell_signal_op op,
                                    uint64_t value);

// wavebell_put_nbi and then wavebell_signal, under one doorbell.
WAVEBELL_DEVICE
wavebell_status wavebell_put_signal_nbi(const wavebell_net *net,
                                        wavebell_scope scope,
                                        wavebell_peer peer,
                                        wavebell_addr to,
                                        wavebell_addr from,
                                        uint64_t bytes,
                                        wavebell_addr word,
                                        wavebell_signal_op op,
                                        uint64_t value);

// Sets `*value` to this rank's `word`. What was put before the signal that gave it that value is
// visible to the calling thread.
WAVEBELL_DEVICE
wavebell_status wavebell_signal_fetch(const wavebell_net *net,
                                      wavebell_addr word,
                                      uint64_t *value);

// Sets `*holds` to 1 if the comparison of this rank's `word` with `value` is true, and else to 0.
// If it is true, what was put before the signal is visible.
WAVEBELL_DEVICE
wavebell_status wavebell_test(const wavebell_net *net,
                              wavebell_scope scope,
                              wavebell_peer peer,
                              wavebell_addr word,
                              wavebell_compare compare,
                              uint64_t value,
                              uint32_t *holds);

// Waits until the comparison of this rank's `word` with `value` is true, and sets `*seen` to the
// word. What was put before the signal is then visible.
//
// `peer` is expected to signal: a timeout names it, and a failure of its queue pair ends the wait.
WAVEBELL_DEVICE
wavebell_status wavebell_wait_until(const wavebell_net *net,
                                    wavebell_scope scope,
                                    wavebell_peer peer,
                                    wavebell_addr word,
                                    wavebell_compare compare,
                                    uint64_t value,
                                    uint64_t *seen);

// Applies an atomic to the peer's aligned `word` of `bytes` bytes, 4 or 8, after the caller's
// earlier puts to that peer. It is complete after a quiet. Only a compare-and-swap uses
// `expected`.
//
// bnxt and ionic have only the 64-bit add and compare-and-swap. For the others this blocks, and
// rewrites the other half of a 32-bit word's 64 bits: change that half only by atomics meanwhile.
WAVEBELL_DEVICE
wavebell_status wavebell_atomic(const wavebell_net *net,
                                wavebell_scope scope,
                                wavebell_peer peer,
                                wavebell_addr word,
                                uint32_t bytes,
                                wavebell_atomic_op op,
                                uint64_t value,
                                uint64_t expected);

// Like wavebell_atomic, but waits for the word's old value and stores it in `*old`.
WAVEBELL_DEVICE
wavebell_status wavebell_atomic_fetch(const wavebell_net *net,
                                      wavebell_scope scope,
                                      wavebell_peer peer,
                                      wavebell_addr word,
                                      uint32_t bytes,
                                      wavebell_atomic_op op,
                                      uint64_t value,
                                      uint64_t expected,
                                      uint64_t *old);

// Like wavebell_atomic, but stores the old value in this rank's word at `old` by the next quiet.
WAVEBELL_DEVICE
wavebell_status wavebell_atomic_fetch_nbi(const wavebell_net *net,
                                          wavebell_scope scope,
                                          wavebell_peer peer,
                                          wavebell_addr word,
                                          uint32_t bytes,
                                          wavebell_atomic_op op,
                                          uint64_t value,
                                          uint64_t expected,
                                          wavebell_addr old);

// Waits until every member has called it. It does not complete the caller's own puts.
//
// All threads of a block make each collective call, with the same arguments, and meet the block of
// the same number on every member. When it returns, its result is visible to the block.
WAVEBELL_DEVICE wavebell_status wavebell_barrier(const wavebell_net *net, wavebell_team team);

// Copies `from` of member number `root` to `to` on every member. They may be the same.
WAVEBELL_DEVICE
wavebell_status wavebell_broadcast(const wavebell_net *net,
                                   wavebell_team team,
                                   wavebell_addr to,
                                   wavebell_addr from,
                                   uint64_t bytes,
                                   uint32_t root);

// Gathers every member's `bytes` bytes of `from` into `to`, in the members' order.
WAVEBELL_DEVICE
wavebell_status wavebell_all_gather(const wavebell_net *net,
                                    wavebell_team team,
                                    wavebell_addr to,
                                    wavebell_addr from,
                                    uint64_t bytes);

// Sends each member its own number of bytes. `sent` and `received` are a uint64_t for each member:
// `from` has sent[m] bytes for member m, one after the other, and `to` gets received[m] likewise.
//
// If any member's counts exceed `from_bytes` or `to_bytes`, every member gets
// WAVEBELL_OVER_CAPACITY, nothing is moved, and the team goes on.
WAVEBELL_DEVICE
wavebell_status wavebell_all_to_all(const wavebell_net *net,
                                    wavebell_team team,
                                    wavebell_addr to,
                                    uint64_t to_bytes,
                                    wavebell_addr received,
                                    wavebell_addr from,
                                    uint64_t from_bytes,
                                    wavebell_addr sent);

// Reduces the `count` items of `from` of all members into `to`, in the members' order. `to` and
// `from` may be the same.
WAVEBELL_DEVICE
wavebell_status wavebell_all_reduce(const wavebell_net *net,
                                    wavebell_team team,
                                    wavebell_addr to,
                                    wavebell_addr from,
                                    uint64_t count,
                                    wavebell_type item,
                                    wavebell_reduce_op op);

// `from` has `count` items for each member. Reduces all members' items for this member into `to`,
// in the members' order.
WAVEBELL_DEVICE
wavebell_status wavebell_reduce_scatter(const wavebell_net *net,
                                        wavebell_team team,
                                        wavebell_addr to,
                                        wavebell_addr from,
                                        uint64_t count,
                                        wavebell_type item,
                                        wavebell_reduce_op op);

// Sends this rank's `tokens` tokens on their way, and waits for no other rank. `values` has a row
// of bf16 or fp8 for each. For fp8, `scales` has a float for each 128 values of a row, or part of
// that; for bf16 it is 0. `experts` has top-k int32_t for each token: an expert, or -1 to drop.
//
// Every rank calls the four halves in this order, round after round, in one launch or in several.
// All threads of the launch make each call, with the same arguments. Any error but that of a half
// out of turn sticks to the exchange.
WAVEBELL_DEVICE
wavebell_status wavebell_dispatch_send(const wavebell_net *net,
                                       wavebell_exchange exchange,
                                       wavebell_addr values,
                                       wavebell_addr scales,
                                       wavebell_addr experts,
                                       uint32_t tokens);

// Waits for the tokens of all ranks. `values` and `scales`, with room for the exchange's capacity,
// get a row for each choice of an expert here: by expert, then by rank, then by token. `counts` gets
// a uint32_t for each local expert, and `offsets` the first row of each and then the number of rows.
WAVEBELL_DEVICE
wavebell_status wavebell_dispatch_receive(const wavebell_net *net,
                                          wavebell_exchange exchange,
                                          wavebell_addr values,
                                          wavebell_addr scales,
                                          wavebell_addr counts,
                                          wavebell_addr offsets);

// Sends the experts' `outputs` back: a row of bf16 for each that dispatch left, in that order. It
// waits for no other rank.
WAVEBELL_DEVICE
wavebell_status wavebell_combine_send(const wavebell_net *net,
                                      wavebell_exchange exchange,
                                      wavebell_addr outputs);

// Waits for the outputs of all ranks. Each token's bf16 row of `to` becomes the sum of its experts'
// outputs times `weights`, which has top-k floats for each of the `tokens` that were dispatched.
WAVEBELL_DEVICE
wavebell_status wavebell_combine_receive(const wavebell_net *net,
                                         wavebell_exchange exchange,
                                         wavebell_addr to,
                                         wavebell_addr weights,
                                         uint32_t tokens);

#endif

#ifdef __cplusplus
}
#endif

#endif
