// The host's part of MORI's shmem interface, on wavebell.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "../../wavebell/shmem.hpp"
#include "../application/utils/check.hpp"

namespace mori::application {

// An allocation, from one of its bytes on. Each list has that byte's address for every PE whose memory is
// mapped here, and else 0.
struct SymmMemObj {
    void *localPtr = nullptr;
    uintptr_t *peerPtrs = nullptr, *p2pPeerPtrs = nullptr;
    size_t size = 0;
    int worldSize = 0;

    __host__ __device__ void *Get() const { return localPtr; }
    __host__ __device__ void *Get(int pe) const { return (void *)p2pPeerPtrs[pe]; }
    template <class T> __host__ __device__ T GetAs() const { return (T)Get(); }
    template <class T> __host__ __device__ T GetAs(int pe) const { return (T)Get(pe); }
};

struct SymmMemObjPtr {
    SymmMemObj *cpu = nullptr, *gpu = nullptr;

    __host__ __device__ bool IsValid() const { return cpu && gpu; }
    __host__ __device__ SymmMemObj *operator->() const { return WAVEBELL_EITHER(gpu, cpu); }
};

}  // namespace mori::application

namespace mori::shmem {

namespace wb = ::wavebell::shmem;

#define MORI_SHMEM_UNIQUE_ID_BYTES 128
using mori_shmem_uniqueid_t = std::array<uint8_t, MORI_SHMEM_UNIQUE_ID_BYTES>;

struct mori_shmem_init_attr_t {
    int32_t rank, nranks;
    mori_shmem_uniqueid_t uid;
    void *mpi_comm;
};

constexpr unsigned int MORI_SHMEM_INIT_WITH_MPI_COMM = 0, MORI_SHMEM_INIT_WITH_UNIQUEID = 1;

#ifdef WAVEBELL_MPI
// As in MORI, finalising then ends MPI too.
WAVEBELL_HOST int ShmemMpiInit(MPI_Comm comm) {
    wb::join_starting_mpi(comm);
    wb::owns_mpi = true;
    wavebell_shmem_initialize(0);
    return 0;
}
WAVEBELL_HOST int ShmemInit() { return ShmemMpiInit(MPI_COMM_WORLD); }
#else
WAVEBELL_HOST int ShmemInit() {
    wb::join_by_launcher();
    wavebell_shmem_initialize(0);
    return 0;
}
#endif

WAVEBELL_HOST int ShmemGetUniqueId(mori_shmem_uniqueid_t *uid) {
    wavebell_shmem_unique_id(uid->data());
    return 0;
}
WAVEBELL_HOST int ShmemSetAttrUniqueIdArgs(int rank, int nranks, mori_shmem_uniqueid_t *uid,
                                           mori_shmem_init_attr_t *attr) {
    *attr = {rank, nranks, *uid, nullptr};
    return 0;
}
WAVEBELL_HOST int ShmemInitAttr(unsigned int flags, mori_shmem_init_attr_t *attr) {
#ifdef WAVEBELL_MPI
    if (flags == MORI_SHMEM_INIT_WITH_MPI_COMM) return ShmemMpiInit(*(MPI_Comm *)attr->mpi_comm);
#endif
    if (flags != MORI_SHMEM_INIT_WITH_UNIQUEID)
        wavebell_shmem_refuse("ShmemInitAttr has flags that it does not know, or was compiled without MPI");
    wb::join_by_id(attr->uid.data(), attr->rank, attr->nranks);
    wavebell_shmem_initialize(0);
    return 0;
}
WAVEBELL_HOST bool ShmemIsInitialized() { return wavebell_shmem_has_joined(); }

WAVEBELL_ANYWHERE int ShmemMyPe() { return wb::member(WAVEBELL_SHMEM_WORLD); }
WAVEBELL_ANYWHERE int ShmemNPes() { return wb::members(WAVEBELL_SHMEM_WORLD); }
WAVEBELL_ANYWHERE int ShmemNumQpPerPe() { return int(wb::qps()); }
WAVEBELL_HOST bool ShmemSdmaEnabled() { return false; }

WAVEBELL_HOST void ShmemBarrierAll() { wavebell_shmem_barrier(); }
WAVEBELL_HOST void ShmemBarrierOnStream(hipStream_t stream) {
    wb::meet(wb::on(stream), WAVEBELL_SHMEM_WORLD, WAVEBELL_SHMEM_BARRIER);
}

WAVEBELL_ANYWHERE uint64_t ShmemPtrP2p(uint64_t destPtr, int destPe) {
    return uint64_t(wb::pointer((void *)destPtr, destPe));
}
WAVEBELL_ANYWHERE uint64_t ShmemPtrP2p(uint64_t destPtr, int, int destPe) { return ShmemPtrP2p(destPtr, destPe); }

// The objects that the program has asked for, until their memory is freed.
class WavebellObjects {
    struct Entry {
        application::SymmMemObj on_host, *on_gpu;
        std::vector<uintptr_t> peers;
    };
    std::mutex mutex;
    std::map<char *, Entry> entries;

  public:
    application::SymmMemObjPtr find(char *pointer) {
        size_t size = wavebell_shmem_bytes_from(pointer);
        if (!size) return {};
        std::lock_guard<std::mutex> turn(mutex);
        Entry &entry = entries[pointer];
        if (entry.peers.empty()) {
            int pes = ShmemNPes();
            for (int pe = 0; pe < pes; pe++) entry.peers.push_back(ShmemPtrP2p(uint64_t(pointer), pe));
            entry.on_host = {pointer, entry.peers.data(), entry.peers.data(), size, pes};
            size_t list_bytes = entry.peers.size() * sizeof(uintptr_t);
            HIP_RUNTIME_CHECK(hipMalloc(&entry.on_gpu, sizeof entry.on_host + list_bytes));
            uintptr_t *list = (uintptr_t *)(entry.on_gpu + 1);
            application::SymmMemObj copy = {pointer, list, list, size, pes};
            HIP_RUNTIME_CHECK(hipMemcpy(entry.on_gpu, &copy, sizeof copy, hipMemcpyHostToDevice));
            HIP_RUNTIME_CHECK(hipMemcpy(list, entry.peers.data(), list_bytes, hipMemcpyHostToDevice));
        }
        return {&entry.on_host, entry.on_gpu};
    }

    void forget(char *start, size_t size) {
        std::lock_guard<std::mutex> turn(mutex);
        for (auto at = entries.lower_bound(start); at != entries.end() && size_t(at->first - start) < size;) {
            HIP_RUNTIME_CHECK(hipFree(at->second.on_gpu));
            at = entries.erase(at);
        }
    }
};
inline WavebellObjects wavebell_objects;

WAVEBELL_HOST void *ShmemMalloc(size_t size) { return wb::allocate(size); }
WAVEBELL_HOST void *ShmemMallocAlign(size_t alignment, size_t size) { return wb::allocate(size, alignment); }
// The heap is always uncached.
WAVEBELL_HOST void *ShmemExtMallocWithFlags(size_t size, unsigned int) { return wb::allocate(size); }
WAVEBELL_HOST void ShmemFree(void *ptr) {
    wavebell_objects.forget((char *)ptr, wavebell_shmem_bytes_from(ptr));
    wavebell_shmem_free(ptr);
}
WAVEBELL_HOST application::SymmMemObjPtr ShmemQueryMemObjPtr(void *ptr) { return wavebell_objects.find((char *)ptr); }

WAVEBELL_HOST application::SymmMemObjPtr ShmemSymmetricRegister(void *ptr, size_t size, bool = true) {
    return ShmemQueryMemObjPtr(wavebell_shmem_register(ptr, size));
}
WAVEBELL_HOST int ShmemSymmetricDeregister(void *ptr, size_t) {
    ShmemFree(ptr);
    return 0;
}

WAVEBELL_HOST int ShmemFinalize() {
    wavebell_objects.forget(nullptr, SIZE_MAX);
    wb::finalize();
    return 0;
}

}  // namespace mori::shmem
