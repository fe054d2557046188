// The program's own GPU runtime and MPI, as the library uses them.
#pragma once

#include <stdlib.h>

#ifdef __HIP_PLATFORM_AMD__
#define WAVEBELL_GPU(name) hip##name
#elif defined(__HIP__)
#define __HIP_PLATFORM_AMD__
#define WAVEBELL_GPU(name) hip##name
#else
#define WAVEBELL_GPU(name) cuda##name
#endif

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#if __has_include(<mpi.h>) && !defined(WAVEBELL_NO_MPI)
#define WAVEBELL_MPI
// MPI's old bindings for C++ would need a library of their own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#ifndef MPICH_SKIP_MPICXX
#define MPICH_SKIP_MPICXX 1
#endif
#include <mpi.h>
#endif

#include "shmem.h"
#include "shmem_settings.h"

namespace wavebell::shmem {

using Stream = WAVEBELL_GPU(Stream_t);

static inline void join(const wavebell_shmem_bootstrap &bootstrap) {
    wavebell_shmem_runtime runtime = {};
#ifndef __HIP_PLATFORM_AMD__
    runtime.is_nvidia = 1;
#endif
    runtime.settings = WAVEBELL_SHMEM_SETTINGS;
    runtime.device = [](int *current, int *count) -> int {
        int status = WAVEBELL_GPU(GetDeviceCount)(count);
        return status ? status : WAVEBELL_GPU(GetDevice)(current);
    };
    runtime.synchronize = []() -> int { return WAVEBELL_GPU(DeviceSynchronize)(); };
    runtime.copy = [](void *to, const void *from, size_t bytes) -> int {
        int status = WAVEBELL_GPU(Memcpy)(to, from, bytes, WAVEBELL_GPU(MemcpyDefault));
        // A copy to the GPU may return before it has arrived.
        return status ? status : WAVEBELL_GPU(StreamSynchronize)(nullptr);
    };
    wavebell_shmem_join(&runtime, &bootstrap);
}

static inline void join_by_id(const void *id, int rank, int size) {
    join({uint32_t(rank), uint32_t(size), id, nullptr, nullptr});
}

#ifdef WAVEBELL_MPI
static inline bool is_mpi_running() {
    int has_begun = 0, has_ended = 0;
    MPI_Initialized(&has_begun);
    MPI_Finalized(&has_ended);
    return has_begun && !has_ended;
}

static inline void join_by_mpi(MPI_Comm comm) {
    int rank = 0, size = 0, world = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Comm_size(MPI_COMM_WORLD, &world);
    const char *launched = getenv("WAVEBELL_SIZE");
    if (world == 1 && launched && atoi(launched) > 1)
        wavebell_shmem_refuse("this program calls MPI, so mpirun must start it, not `wavebell launch`");
    auto all_gather = [](void *comm, const void *mine, void *all, size_t bytes) {
        return MPI_Allgather(mine, int(bytes), MPI_BYTE, all, int(bytes), MPI_BYTE, *(MPI_Comm *)comm);
    };
    join({uint32_t(rank), uint32_t(size), nullptr, all_gather, &comm});
}

// Whether the library has started MPI, and so has to end it.
inline bool owns_mpi = false;

// As rocSHMEM and MORI do, it starts MPI if the program has not. A launcher that MPI does not know is
// used instead.
static inline void join_starting_mpi(MPI_Comm comm) {
    if (wavebell_shmem_has_joined()) return;
    if (!is_mpi_running()) {
        if (getenv("WAVEBELL_RANK") || getenv("TORCHELASTIC_RUN_ID")) return join({});
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
        owns_mpi = true;
    }
    join_by_mpi(comm);
}
#endif

// A launcher serves one client in each process, so a running MPI stands in for it.
static inline void join_by_launcher() {
#ifdef WAVEBELL_MPI
    if (!wavebell_shmem_has_joined() && is_mpi_running()) return join_by_mpi(MPI_COMM_WORLD);
#endif
    join({});
}

static inline void finalize() {
    wavebell_shmem_finalize();
#ifdef WAVEBELL_MPI
    if (owns_mpi && !wavebell_shmem_has_joined() && is_mpi_running()) MPI_Finalize();
#endif
}

static inline void *allocate(size_t bytes, size_t alignment = 1) {
    return bytes ? wavebell_shmem_allocate(bytes, alignment) : nullptr;
}

#if defined(__HIP__) || defined(__CUDACC__)
// Each source file has its own, so a program needs no relocatable device code for it.
static __device__ wavebell_shmem_state state;

static void publish_state(const wavebell_shmem_state *value) {
    // A linker may drop the variable of a file whose kernels do not use it. Those that do trap without it.
    if (WAVEBELL_GPU(MemcpyToSymbol)(state, value, sizeof state) != WAVEBELL_GPU(Success))
        (void)WAVEBELL_GPU(GetLastError)();
    (void)WAVEBELL_GPU(StreamSynchronize)(nullptr);
}

static struct Module {
    explicit Module(wavebell_shmem_publish publish) : publish(publish) { wavebell_shmem_add_module(publish); }
    ~Module() { wavebell_shmem_remove_module(publish); }
    wavebell_shmem_publish publish;
} this_module(publish_state);
#endif

}  // namespace wavebell::shmem
