// Each way in which a program beside MPI joins its job, by the argument.
#include <mori/shmem/shmem.hpp>
#include <nvshmem.h>
#include <rocshmem/rocshmem.hpp>

#include <string>

#include "check.hpp"

int main(int, char **arguments) {
    std::string way = arguments[1];
    if (way == "rocshmem") rocshmem::rocshmem_init();
    else MPI_Init(nullptr, nullptr);
    int rank = 0, ranks = 0;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    if (way == "mori") OK(mori::shmem::ShmemMpiInit(world));
    if (way == "communicator") {
        attributes.mpi_comm = &world;
        OK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attributes));
    }
    if (way == "id") {
        if (rank == 0) OK(nvshmemx_get_uniqueid(&id));
        MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, world);
        OK(nvshmemx_set_attr_uniqueid_args(rank, ranks, &id, &attributes));
        OK(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes));
    }
    int *word = (int *)nvshmem_malloc(sizeof(int));
    nvshmem_int_p(word, rank + 1, (rank + 1) % ranks);
    nvshmem_int_wait_until(word, NVSHMEM_CMP_EQ, (rank + ranks - 1) % ranks + 1);
    assert(nvshmem_my_pe() == rank && nvshmem_n_pes() == ranks);
    nvshmem_finalize();
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    assert(has_ended == (way == "rocshmem" || way == "mori"));
    if (!has_ended) MPI_Finalize();
    printf("PE %d has passed\n", rank);
}
