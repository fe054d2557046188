// Every kind of NVSHMEM call, from each kind of caller. It needs two PEs or more.
#include <nvshmem.h>
#include <nvshmemx.h>

#include <vector>

#include "check.hpp"

constexpr int N = 70, THREADS = 128;

struct Ring {
    int me, pes, next, previous;
};
static __host__ __device__ Ring ring() {
    int me = nvshmem_my_pe(), pes = nvshmem_n_pes();
    return {me, pes, (me + 1) % pes, (me + pes - 1) % pes};
}
static __host__ __device__ int item(int pe, int at) { return 1000 * pe + at + 1; }

template <class T> static T *zeroed(size_t count) { return (T *)nvshmem_calloc(count, sizeof(T)); }

template <class T> static std::vector<T> read(const T *from, size_t count) {
    std::vector<T> items(count);
    OK(cudaMemcpy(items.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost));
    return items;
}

static void finish() {
    OK(cudaDeviceSynchronize());
    nvshmem_barrier_all();
}

// `rows` gets a row of N items from the PE before for each call, and then one from the next for each.
constexpr int PUTS = 9, GETS = 5;
__global__ void transfers(int *rows, const int *source, uint64_t *signal) {
    Ring r = ring();
    __shared__ int unregistered[N];
    int *got = rows + PUTS * N, thread = threadIdx.x;
    if (thread < N) unregistered[thread] = item(r.me, thread);
    if (thread < N) nvshmem_int_put_nbi(rows + thread, source + thread, 1, r.next);
    if (thread == 1) nvshmem_put32(rows + N, source, N, r.next);
    if (thread < warpSize) nvshmemx_int_put_warp(rows + 2 * N, source, N, r.next);
    nvshmemx_putmem_nbi_block(rows + 3 * N, source, N * sizeof(int), r.next);
    nvshmemx_int_put_block(rows + 4 * N, unregistered, N, r.next);
    for (int odd = 0; odd < 2; odd++) nvshmemx_int_iput_block(rows + 5 * N + odd, source + odd, 2, 2, N / 2, r.next);
    if (thread < N) nvshmem_int_p(rows + 6 * N + thread, item(r.me, thread), r.next);
    __syncthreads();
    if (thread == 0) nvshmem_fence();
    nvshmemx_int_put_signal_block(rows + 7 * N, source, N, signal, 5, NVSHMEM_SIGNAL_SET, r.next);
    if (thread == 0) {
        nvshmem_int_put_signal_nbi(rows + 8 * N, unregistered, N, signal, 2, NVSHMEM_SIGNAL_ADD, r.next);
        nvshmemx_signal_op(signal, 10, NVSHMEM_SIGNAL_ADD, r.next);
        assert(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GT, 7) == 17 && nvshmem_signal_fetch(signal) == 17);
    }
    __syncthreads();
    if (thread < N)
        for (int row = 0; row < PUTS; row++) assert(rows[row * N + thread] == item(r.previous, thread));

    if (thread < N) got[thread] = nvshmem_int_g(source + thread, r.next);
    if (thread == 2) nvshmem_int_get(got + N, source, N, r.next);
    nvshmemx_int_get_nbi_block(got + 2 * N, source, N, r.next);
    nvshmemx_getmem_block(unregistered, source, N * sizeof(int), r.next);
    if (thread < N) got[3 * N + thread] = unregistered[thread];
    if (thread < warpSize) nvshmemx_int_iget_warp(got + 4 * N + N - 1, source + N - 1, -1, -1, N, r.next);
    nvshmemx_quiet_block();
    if (thread < N)
        for (int row = 0; row < GETS; row++) assert(got[row * N + thread] == item(r.next, thread));
}

// Values of every length from 1 to 16 lie side by side at odd addresses.
template <int LENGTH> __device__ void value_of(unsigned char *bytes) {
    namespace wb = wavebell::shmem;
    wb::Bits<8 * LENGTH> value, *place = (decltype(place))(bytes + LENGTH * (LENGTH - 1) / 2);
    for (int at = 0; at < LENGTH; at++) value.bytes[at] = (unsigned char)(16 * LENGTH + at);
    wb::p(wb::thread(), place, value, ring().next);
    nvshmem_quiet();
    auto back = wb::g(wb::thread(), place, ring().next);
    for (int at = 0; at < LENGTH; at++) assert(back.bytes[at] == value.bytes[at]);
    if constexpr (LENGTH > 1) value_of<LENGTH - 1>(bytes);
}
__global__ void values(unsigned char *bytes) { value_of<16>(bytes); }

struct Words {
    long sum, swapped;
    unsigned long long bits;
    double wide;
    int count, exchanged;
    unsigned mask;
    float narrow;
};

__global__ void atomics(Words *words, int *tickets) {
    Ring r = ring();
    int thread = threadIdx.x;
    nvshmem_long_atomic_add(&words->sum, -thread, 0);
    nvshmem_int_p(tickets + nvshmem_int_atomic_fetch_inc(&words->count, 0), 1, 0);
    nvshmem_ulonglong_atomic_or(&words->bits, 1ull << (8 * r.me + thread), 0);
    nvshmemx_float_atomic_add(&words->narrow, 0.5f, 0);
    if (thread != 0) return;
    assert(nvshmemx_double_atomic_fetch_add(&words->wide, -1.5, r.next) == 0);
    assert(nvshmem_double_atomic_swap(&words->wide, 4, r.next) == -1.5);
    nvshmem_long_atomic_set(&words->swapped, -3, r.next);
    nvshmem_quiet();
    assert(nvshmem_long_atomic_fetch(&words->swapped, r.next) == -3);
    assert(nvshmem_int_atomic_compare_swap(&words->exchanged, 1, 2, r.next) == 0);
    assert(nvshmem_int_atomic_compare_swap(&words->exchanged, 0, -9, r.next) == 0);
    assert(nvshmem_uint_atomic_fetch_xor(&words->mask, 0xff, r.next) == 0);
    assert(nvshmem_uint_atomic_fetch_and(&words->mask, 0x3c, r.next) == 0xff);
}

__global__ void waits(short *words, unsigned *unsigned_word) {
    Ring r = ring();
    int none[4] = {1, 1, 1, 1}, ends[4] = {1, 0, 1, 0};
    short least[4] = {0, -5, 0, -7};
    size_t found[4];
    assert(nvshmem_short_test_any(words, 1, nullptr, NVSHMEM_CMP_LT, 0) == SIZE_MAX);
    assert(nvshmem_short_wait_until_any(words, 4, none, NVSHMEM_CMP_GT, 0) == SIZE_MAX);
    assert(nvshmem_short_wait_until_some(words, 4, found, none, NVSHMEM_CMP_GT, 0) == 0);
    nvshmem_short_p(words + 3, -7, r.next);
    nvshmem_fence();
    nvshmem_short_p(words + 1, -5, r.next);
    nvshmem_uint_p(unsigned_word, 1u << 31, r.next);
    nvshmem_short_wait_until_all(words, 4, ends, NVSHMEM_CMP_LT, 0);
    assert(nvshmem_short_wait_until_any(words, 4, nullptr, NVSHMEM_CMP_LE, -6) == 3);
    assert(nvshmem_short_wait_until_some(words, 4, found, nullptr, NVSHMEM_CMP_NE, 0) == 2);
    assert(found[0] == 1 && found[1] == 3);
    nvshmem_short_wait_until_all_vector(words, 4, nullptr, NVSHMEM_CMP_EQ, least);
    assert(!nvshmem_short_test_all(words, 4, nullptr, NVSHMEM_CMP_GE, 0) && nvshmem_short_test(words, NVSHMEM_CMP_EQ, 0));
    nvshmem_uint_wait_until(unsigned_word, NVSHMEM_CMP_GT, 5);
}

__global__ void collectives(nvshmem_team_t team, int *to, const int *source) {
    int me = nvshmem_team_my_pe(team), size = nvshmem_team_n_pes(team), thread = threadIdx.x, sum = 0;
    auto pe = [=](int member) { return nvshmem_team_translate_pe(team, member, NVSHMEM_TEAM_WORLD); };
    assert(pe(me) == nvshmem_my_pe() && nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, pe(me), team) == me);
    for (int member = 0; member < size; member++) sum += item(pe(member), 0);
    nvshmemx_int_sum_reduce_block(team, to, source, 1);
    if (thread == 0) nvshmem_int_broadcast(team, to + 1, source, 1, size - 1);
    __syncthreads();
    if (thread < warpSize) nvshmemx_int_max_reducescatter_warp(team, to + 2, source, 1);
    nvshmemx_int_fcollect_block(team, to + 3, source, 1);
    nvshmemx_alltoallmem_block(team, to + 3 + size, source, sizeof(int));
    nvshmemx_barrier_block(team);
    assert(to[0] == sum && to[1] == item(pe(size - 1), 0) && to[2] == item(pe(size - 1), me));
    if (thread < size) assert(to[3 + thread] == item(pe(thread), 0) && to[3 + size + thread] == item(pe(thread), me));
}

// Two lanes of one wave reduce at once, each in a team of its own.
__global__ void lanes_apart(nvshmem_team_t second, int *to, const int *source) {
    int lane = threadIdx.x;
    nvshmem_team_t team = lane == 0 ? nvshmem_team_t(NVSHMEM_TEAM_WORLD) : second;
    nvshmem_int_max_reduce(team, to + lane, source + lane, 1);
    int last = nvshmem_team_translate_pe(team, nvshmem_team_n_pes(team) - 1, NVSHMEM_TEAM_WORLD);
    assert(to[lane] == item(last, lane));
}

static void host_calls(const int *source, cudaStream_t stream) {
    Ring r = ring();
    // It does not fit in the heap as it is, and passes through the staging memory in two pieces.
    size_t count = 300000;
    int *large = zeroed<int>(9 << 20), *to = zeroed<int>(4 * N);
    uint64_t *signal = zeroed<uint64_t>(1);
    std::vector<int> mine(count, r.me + 1), back(count);
    nvshmem_int_put(large, mine.data(), count, r.next);
    nvshmem_int_get(back.data(), large, count, r.next);
    assert(back == mine);
    nvshmem_int_p(to, 8, r.next);
    assert(nvshmem_int_atomic_fetch_add(to, 1, r.next) == 8 && nvshmem_int_g(to, r.next) == 9);
    int wanted[] = {9, 0}, status[] = {0, 1};
    size_t found[2];
    assert(nvshmem_int_wait_until_some_vector(to, 2, found, status, NVSHMEM_CMP_EQ, wanted) == 1 && found[0] == 0);
    nvshmem_barrier_all();

    nvshmemx_int_put_signal_on_stream(to, source, N, signal, 1, NVSHMEM_SIGNAL_ADD, r.next, stream);
    nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_EQ, 1, stream);
    nvshmemx_barrier_all_on_stream(stream);
    nvshmemx_int_get_on_stream(to + N, to, N, r.next, stream);
    nvshmemx_int_min_reduce_on_stream(NVSHMEM_TEAM_WORLD, to + 2 * N, source, N, stream);
    OK(cudaStreamSynchronize(stream));
    std::vector<int> got = read(to, 3 * N);
    for (int at = 0; at < N; at++)
        assert(got[at] == item(r.previous, at) && got[N + at] == item(r.me, at) && got[2 * N + at] == item(0, at));
    nvshmem_free(large);
}

int main() {
    nvshmem_init();
    OK(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE)));
    Ring r = ring();
    int *source = (int *)nvshmem_align(4096, N * sizeof(int)), items[N];
    assert(uintptr_t(source) % 4096 == 0 && nvshmem_ptr(source, r.me) == source && !nvshmem_malloc(0));
    for (int at = 0; at < N; at++) items[at] = item(r.me, at);
    OK(cudaMemcpy(source, items, sizeof items, cudaMemcpyHostToDevice));
    cudaStream_t stream;
    OK(cudaStreamCreate(&stream));
    host_calls(source, stream);
    // The library must not use the stream again.
    OK(cudaStreamDestroy(stream));

    int *own = nullptr;
    OK(cudaMalloc(&own, (PUTS + GETS) * N * sizeof(int)));
    int *rows = (int *)nvshmemx_buffer_register_symmetric(own, (PUTS + GETS) * N * sizeof(int), 0);
    uint64_t *signal = zeroed<uint64_t>(1);
    transfers<<<1, THREADS>>>(rows, source, signal);
    finish();
    OK(nvshmemx_buffer_unregister_symmetric(rows, 0));
    transfers<<<1, THREADS>>>(zeroed<int>((PUTS + GETS) * N), source, zeroed<uint64_t>(1));

    unsigned char *bytes = zeroed<unsigned char>(137);
    values<<<1, 1>>>(bytes);
    Words *words = zeroed<Words>(1);
    int *tickets = zeroed<int>(8 * r.pes);
    atomics<<<1, 8>>>(words, tickets);
    waits<<<1, 1>>>(zeroed<short>(4), zeroed<unsigned>(1));
    finish();
    std::vector<unsigned char> got = read(bytes, 137);
    for (int length = 1, place = 0; length <= 16; length++)
        for (int at = 0; at < length; at++) assert(got[place++] == (unsigned char)(16 * length + at));
    Words found = read(words, 1)[0];
    assert(got[136] == 0 && found.wide == 4 && found.exchanged == -9 && found.mask == 0x3c);
    if (r.me == 0) {
        assert(found.sum == -28 * r.pes && found.narrow == 4 * r.pes && found.bits + 1 == 1ull << 8 * r.pes);
        assert(read(tickets, 8 * r.pes) == std::vector<int>(8 * r.pes, 1));
    }

    nvshmem_team_t row, column, none;
    assert(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 1, r.pes, nullptr, 0, &none) != 0 && none == -1);
    OK(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, nullptr, 0, &row, nullptr, 0, &column));
    assert(nvshmem_team_my_pe(row) == r.me % 2 && nvshmem_team_my_pe(column) == r.me / 2);
    int *to = zeroed<int>(N);
    for (nvshmem_team_t team : {nvshmem_team_t(NVSHMEMX_TEAM_NODE), column}) {
        void *arguments[] = {&team, &to, &source};
        OK(nvshmemx_collective_launch((const void *)collectives, 1, THREADS, arguments, 0, nullptr));
        finish();
    }
    lanes_apart<<<1, 2>>>(row, to, source);
    finish();
    nvshmem_team_destroy(row);
    assert(nvshmem_team_n_pes(row) == -1);
    nvshmem_finalize();
    printf("PE %d has passed\n", r.me);
}
