// The same put as `probe_one_sided_put` in kernels/src/probes.rs, and a kernel with twenty of them.
#include <rocshmem/rocshmem.hpp>

struct alignas(16) Probe {
    char *to;
    uint64_t to_len, to_key;
    const char *from;
    uint64_t len, from_key;
    int pe, qp;
    uint64_t unused[5];
};

extern "C" __global__ void set_state(wavebell_shmem_state state) { wavebell::shmem::state = state; }

extern "C" __global__ void probe_rocshmem_put(const Probe *probes) {
    Probe probe = probes[threadIdx.x];
    rocshmem::rocshmem_putmem_nbi(probe.to, probe.from, probe.len, probe.pe);
}

extern "C" __global__ void twenty_puts(const Probe *probes) {
#pragma unroll
    for (int site = 0; site < 20; site++) {
        Probe probe = probes[20 * threadIdx.x + site];
        rocshmem::rocshmem_putmem_nbi(probe.to, probe.from, probe.len, probe.pe);
    }
}
