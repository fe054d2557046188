// What a single-source program uses of HIP's runtime. With an argument, its kernel's assertion fails.
#include <hip/hip_runtime.h>

#include "check.hpp"

__device__ int counter = 40;
__constant__ int addends[2];

__global__ void count(int *managed, int wanted) {
    assert(wanted == 1);
    atomicAdd(&counter, addends[blockIdx.y]);
    atomicAdd(managed, int(gridDim.y * blockDim.z));
}

__global__ void print(const char *text) {
    printf("%s|%-4d|%hhu|%lld|%#x|%6.2f|%c|%*d|%%|%.2s\n", text, -7, 257, -(1ll << 40), 255, 2.5, 'z', 3, 1, "cut");
}

void map_memory() {
    hipMemAllocationProp properties = {};
    properties.type = hipMemAllocationTypePinned;
    properties.location.type = hipMemLocationTypeDevice;
    hipMemAccessDesc access = {properties.location, hipMemAccessFlagsProtReadWrite};
    hipMemGenericAllocationHandle_t handle, retained;
    hipIpcMemHandle_t shared;
    void *start;
    size_t bytes;
    OK(hipMemGetAllocationGranularity(&bytes, &properties, hipMemAllocationGranularityMinimum));
    assert(hipMemCreate(&handle, bytes + 1, &properties, 0) == hipErrorInvalidValue);
    OK(hipMemCreate(&handle, bytes, &properties, 0));
    OK(hipMemAddressReserve(&start, bytes, 0, nullptr, 0));
    OK(hipMemMap(start, bytes, 0, handle, 0));
    assert(hipMemset(start, 0, 4) != hipSuccess);
    OK(hipMemSetAccess(start, bytes, &access, 1));
    OK(hipMemset(start, 0, 4));
    count<<<1, 5>>>((int *)start, 1);
    OK(hipDeviceSynchronize());
    assert(*(int *)start == 5 && hipIpcGetMemHandle(&shared, start) != hipSuccess);
    assert(hipFree(start) != hipSuccess && hipMemAddressFree(start, bytes) != hipSuccess);
    OK(hipMemRetainAllocationHandle(&retained, start));
    OK(hipMemUnmap(start, bytes));
    OK(hipMemAddressFree(start, bytes));
    OK(hipMemRelease(handle));
    OK(hipMemRelease(retained));
    assert(hipMemRelease(handle) != hipSuccess && hipMemset(start, 0, 4) != hipSuccess && hipGetLastError());
}

int main(int arguments, char **) {
    int *managed, *plain, two[] = {1, 2}, got = 0;
    char *text;
    OK(hipMallocManaged(&managed, sizeof(int)));
    OK(hipHostMalloc(&text, 5));
    OK(hipMalloc(&plain, 2 * sizeof(int)));
    *managed = 0;
    snprintf(text, 5, "host");
    OK(hipMemcpyToSymbol(addends, two, sizeof two));
    assert(hipMemcpyToSymbol(addends, two, sizeof two, 1) == hipErrorInvalidValue && hipGetLastError());

    hipStream_t first, second;
    hipEvent_t start, stop;
    float milliseconds = -1;
    OK(hipStreamCreateWithFlags(&first, hipStreamNonBlocking));
    OK(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
    OK(hipEventCreate(&start));
    OK(hipEventCreate(&stop));
    assert(hipEventElapsedTime(&milliseconds, start, stop) == hipErrorInvalidHandle);
    OK(hipEventRecord(start, first));
    count<<<dim3(1, 2), dim3(1, 1, 3), 0, first>>>(managed, arguments);
    OK(hipEventRecord(stop, first));
    OK(hipStreamWaitEvent(second, stop, 0));
    OK(hipMemcpyAsync(&got, managed, sizeof got, hipMemcpyDefault, second));
    if (hipStreamSynchronize(second) == hipErrorLaunchFailure) return 3;
    OK(hipEventSynchronize(stop));
    OK(hipEventElapsedTime(&milliseconds, start, stop));
    assert(got == 36 && *managed == 36 && milliseconds > 0);
    OK(hipMemcpyFromSymbol(&got, counter, sizeof got));
    assert(got == 49);
    map_memory();

    OK(hipMemsetD32(plain, 0x01020304, 2));
    OK(hipMemset(plain, 0, 5));
    assert(plain[0] == 0 && plain[1] == 0x01020300 && hipMemset(plain, 0, 9) == hipErrorInvalidValue);
    void *parameters[] = {&text};
    assert(hipLaunchCooperativeKernel(print, 100000, 64, parameters, 0, nullptr) != hipSuccess);
    print<<<1, 2>>>(text);
    OK(hipDeviceSynchronize());
}
