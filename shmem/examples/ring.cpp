// Each PE puts its number at the next one, with rocSHMEM's calls.
//
//     wavebell cc --gpu sim-amd ring.cpp -o ring
//     wavebell launch -n 2 -- ./ring
#include <rocshmem/rocshmem.hpp>
#include <stdio.h>

using namespace rocshmem;

__global__ void shift(int *message) {
    int me = rocshmem_my_pe(), pes = rocshmem_n_pes();
    rocshmem_int_p(message, me + 1, (me + 1) % pes);
    rocshmem_int_wait_until(message, ROCSHMEM_CMP_NE, 0);
    printf("PE %d has greetings from PE %d\n", me, *message - 1);
}

int main() {
    int gpus = 0;
    if (hipGetDeviceCount(&gpus) != hipSuccess || hipSetDevice(rocshmem_my_pe() % gpus) != hipSuccess) return 1;
    rocshmem_init();
    int *message = (int *)rocshmem_malloc(sizeof(int));
    if (hipMemset(message, 0, sizeof(int)) != hipSuccess || hipDeviceSynchronize() != hipSuccess) return 1;
    rocshmem_barrier_all();
    shift<<<1, 1>>>(message);
    if (hipDeviceSynchronize() != hipSuccess) return 1;
    rocshmem_free(message);
    rocshmem_finalize();
}
