// usage: cuda [SETTING...], under any launcher or alone.
#include "kernel.cu"
#include "rank.h"

static void check(cudaError_t error) {
    if (error != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
        exit(1);
    }
}

static void launch(int ordinal, void **arguments) {
    cudaStream_t stream;
    check(cudaSetDevice(ordinal));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaLaunchKernel(pass_on, 1, 128, arguments, 0, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaStreamDestroy(stream));
}

int main(int, char **words) {
    int gpus;
    check(cudaGetDeviceCount(&gpus));
    run_rank(WAVEBELL_NVIDIA, gpus, words + 1);
}
