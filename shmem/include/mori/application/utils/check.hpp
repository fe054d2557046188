// MORI's check of a call to HIP.
#pragma once

#include <hip/hip_runtime.h>
#include <stdio.h>
#include <stdlib.h>

#define HIP_RUNTIME_CHECK(call)                                                                       \
    do {                                                                                              \
        if (hipError_t failure_ = (call); failure_ != hipSuccess) {                                   \
            fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, #call, hipGetErrorString(failure_)); \
            exit(EXIT_FAILURE);                                                                       \
        }                                                                                             \
    } while (0)
#define HIP_RUNTIME_CHECK_WITH_BACKTRACE HIP_RUNTIME_CHECK
