// PE 0 makes the mistake that the argument names, while the other PEs spin on a word that nobody sets.
#include <nvshmem.h>
#include <unistd.h>

#include <string>

#include "check.hpp"

enum Mistake { none, no_such_pe, not_symmetric, past_the_heap, nobody_signals };

__global__ void err(Mistake mistake, int *word, int *elsewhere) {
    if (blockIdx.x == 1) return nvshmem_int_wait_until(word, NVSHMEM_CMP_EQ, 1);
    if (mistake == no_such_pe) nvshmem_int_put_nbi(word, word, 1, 99);
    if (mistake == not_symmetric) nvshmem_int_put_nbi(elsewhere, word, 1, 1);
    if (mistake == past_the_heap) nvshmem_int_put_nbi(word, word, 1 << 28, 1);
    if (mistake == none)
        while (atomicAdd(word, 0) == 0) __builtin_amdgcn_s_sleep(1);
}

int main(int, char **arguments) {
    std::string name = arguments[1];
    if (name == "before-init") nvshmem_malloc(8);
    nvshmem_init();
    int *word = (int *)nvshmem_calloc(1, sizeof(int)), *elsewhere = nullptr, me = nvshmem_my_pe();
    OK(hipMalloc(&elsewhere, sizeof(int)));
    if (me == 0 && name == "dies") _exit(0);
    if (me == 0 && name == "frees") nvshmem_free(elsewhere);
    Mistake mistake = name == "pe" ? no_such_pe : name == "pointer" ? not_symmetric : name == "length" ? past_the_heap : nobody_signals;
    err<<<me == 0 ? 2 : 1, 1>>>(me == 0 ? mistake : none, word, elsewhere);
    OK(hipDeviceSynchronize());
    printf("PE %d has carried on\n", nvshmem_my_pe());
}
