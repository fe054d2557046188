// usage: hip CODE_OBJECT [SETTING...], under any launcher or alone.
#include "rank.h"
#include <hip/hip_runtime_api.h>

static char code[1 << 22];

static void check(hipError_t error) {
    if (error != hipSuccess) {
        fprintf(stderr, "HIP: %s\n", hipGetErrorString(error));
        exit(1);
    }
}

static void launch(int ordinal, void **arguments) {
    hipModule_t module;
    hipFunction_t kernel;
    hipStream_t stream;
    check(hipSetDevice(ordinal));
    check(hipModuleLoadData(&module, code));
    check(hipModuleGetFunction(&kernel, module, "pass_on"));
    check(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    check(hipModuleLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, stream, arguments, NULL));
    check(hipStreamSynchronize(stream));
    check(hipStreamDestroy(stream));
    check(hipModuleUnload(module));
}

int main(int count, char **words) {
    FILE *file = count > 1 ? fopen(words[1], "rb") : NULL;
    if (!file || !fread(code, 1, sizeof code, file) || !feof(file)) {
        fprintf(stderr, "give a code object of under %zu bytes\n", sizeof code);
        return 2;
    }
    fclose(file);
    int gpus;
    check(hipGetDeviceCount(&gpus));
    run_rank(WAVEBELL_AMD, gpus, (wavebell_settings)words + 2);
    return 0;
}
