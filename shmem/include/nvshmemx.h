// NVSHMEM's extensions of OpenSHMEM, on wavebell.
#pragma once

#include "nvshmem.h"

enum { NVSHMEMX_SUCCESS, NVSHMEMX_ERROR_INVALID_VALUE };
enum { NVSHMEMX_INIT_WITH_MPI_COMM = 2, NVSHMEMX_INIT_WITH_SHMEM = 4, NVSHMEMX_INIT_WITH_UNIQUEID = 8 };

struct nvshmemx_uniqueid_t {
    char internal[128];
};
#define NVSHMEMX_UNIQUEID_INITIALIZER {}

struct nvshmemx_init_attr_t {
    void *mpi_comm;
    const nvshmemx_uniqueid_t *id;
    int rank, nranks;
};
#define NVSHMEMX_INIT_ATTR_INITIALIZER {}

// ---- The job and its memory. ----

WAVEBELL_HOST int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *uniqueid) {
    wavebell_shmem_unique_id(uniqueid->internal);
    return NVSHMEMX_SUCCESS;
}
WAVEBELL_HOST int nvshmemx_set_attr_uniqueid_args(int myrank, int nranks, const nvshmemx_uniqueid_t *uniqueid,
                                                  nvshmemx_init_attr_t *attr) {
    *attr = {nullptr, uniqueid, myrank, nranks};
    return NVSHMEMX_SUCCESS;
}
WAVEBELL_HOST int nvshmemx_set_attr_mpi_comm_args(void *mpi_comm, nvshmemx_init_attr_t *attr) {
    *attr = {mpi_comm, nullptr, 0, 0};
    return NVSHMEMX_SUCCESS;
}
WAVEBELL_HOST int nvshmemx_init_attr(unsigned int flags, nvshmemx_init_attr_t *attr) {
    if (flags & NVSHMEMX_INIT_WITH_UNIQUEID) wavebell::shmem::join_by_id(attr->id, attr->rank, attr->nranks);
    else if (flags & NVSHMEMX_INIT_WITH_MPI_COMM)
#ifdef WAVEBELL_MPI
        wavebell::shmem::join_by_mpi(*(MPI_Comm *)attr->mpi_comm);
#else
        wavebell_shmem_refuse("nvshmemx_init_attr was compiled without MPI's header, and is given a communicator");
#endif
    nvshmem_init();
    return NVSHMEMX_SUCCESS;
}

// The memory keeps its address.
WAVEBELL_HOST void *nvshmemx_buffer_register_symmetric(void *user_buffer, size_t size, int) {
    return wavebell_shmem_register(user_buffer, size);
}
WAVEBELL_HOST int nvshmemx_buffer_unregister_symmetric(void *mmap_ptr, size_t) {
    wavebell_shmem_free(mmap_ptr);
    return NVSHMEMX_SUCCESS;
}

// ---- Launches whose blocks are all resident. ----

WAVEBELL_HOST int nvshmemx_collective_launch_query_gridsize(const void *func, dim3 blockDims, void **,
                                                            size_t sharedMem, int *gridsize) {
    int device = 0, units = 0, each = 0, threads = int(blockDims.x * blockDims.y * blockDims.z);
    bool has_failed = cudaGetDevice(&device) || cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, device) ||
                      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, func, threads, sharedMem);
    *gridsize = units * each;
    return has_failed ? NVSHMEMX_ERROR_INVALID_VALUE : NVSHMEMX_SUCCESS;
}

// A grid of no blocks stands for the largest that fits.
WAVEBELL_HOST int nvshmemx_collective_launch(const void *func, dim3 gridDims, dim3 blockDims, void **args,
                                             size_t sharedMem, cudaStream_t stream) {
    // It connects the job, if no call has needed that so far.
    (void)wavebell_shmem_bytes_from(nullptr);
    if (gridDims.x == 0 || gridDims.y == 0 || gridDims.z == 0) {
        int blocks = 0;
        if (int status = nvshmemx_collective_launch_query_gridsize(func, blockDims, args, sharedMem, &blocks))
            return status;
        gridDims = dim3(unsigned(blocks));
    }
    if (auto status = cudaLaunchCooperativeKernel(func, gridDims, blockDims, args, unsigned(sharedMem), stream))
        // Programs often ignore the status, and their peers would then wait for this kernel.
        wavebell_shmem_refuse(cudaGetErrorString(status));
    return NVSHMEMX_SUCCESS;
}

// ---- The calls of a warp, of a block and on a stream. ----

#ifdef WAVEBELL_HAS_KERNELS
NVSHMEM_FORMS(nvshmemx_, _warp, , WAVEBELL_KERNELS, (), wavebell::shmem::wave())
NVSHMEM_FORMS(nvshmemx_, _block, , WAVEBELL_KERNELS, (), wavebell::shmem::block())
#endif
NVSHMEM_FORMS(nvshmemx_, _on_stream, cudaStream_t stream, WAVEBELL_HOST, (, cudaStream_t stream),
              wavebell::shmem::on(stream))

#define NVSHMEM_VALUE_ON_STREAM(N, T, P)                                                              \
    WAVEBELL_HOST void P##N##_p_on_stream(T *dest, T value, int pe, cudaStream_t stream) {            \
        wavebell::shmem::p(wavebell::shmem::on(stream), dest, value, pe);                             \
    }
#define NVSHMEM_WAITS_ON_STREAM(N, T, P)                                                              \
    WAVEBELL_HOST void P##N##_wait_until_on_stream(T *ivar, int cmp, T value, cudaStream_t stream) {  \
        wavebell::shmem::wait_until(wavebell::shmem::on(stream), ivar, cmp, value);                   \
    }                                                                                                 \
    WAVEBELL_HOST void P##N##_wait_until_all_on_stream(T *ivars, size_t nelems, const int *status, int cmp, \
                                                       T value, cudaStream_t stream) {                \
        wavebell::shmem::wait<T>(wavebell::shmem::on(stream), wavebell::shmem::blocking, WAVEBELL_SHMEM_ALL, ivars, \
                                 nelems, cmp, value, nullptr, status);                                \
    }
WAVEBELL_ALL_TYPES(NVSHMEM_VALUE_ON_STREAM, nvshmemx_)
WAVEBELL_INTEGER_TYPES(NVSHMEM_WAITS_ON_STREAM, nvshmemx_)
WAVEBELL_FLOAT_TYPES(WAVEBELL_ATOMIC_ADDS, nvshmemx_, (), wavebell::shmem::thread(), pe)

WAVEBELL_ANYWHERE void nvshmemx_signal_op(uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) {
    wavebell::shmem::signal(wavebell::shmem::thread(), sig_addr, signal, sig_op, pe);
}
WAVEBELL_HOST void nvshmemx_signal_op_on_stream(uint64_t *sig_addr, uint64_t signal, int sig_op, int pe,
                                                cudaStream_t stream) {
    wavebell::shmem::signal(wavebell::shmem::on(stream), sig_addr, signal, sig_op, pe);
}
WAVEBELL_HOST void nvshmemx_signal_wait_until_on_stream(uint64_t *sig_addr, int cmp, uint64_t cmp_value,
                                                        cudaStream_t stream) {
    nvshmemx_uint64_wait_until_on_stream(sig_addr, cmp, cmp_value, stream);
}
