// What ROCm's device libraries give a kernel, for the simulated GPU on a machine without them.
// `wavebell cc --gpu sim-amd` puts it before each source file.
#pragma once

#ifdef __HIP__
#if !__has_include(<hip/hip_runtime.h>)
#error "HIP's headers were not found: name the folder that has hip/ in WAVEBELL_HIP_INCLUDE, or with -I"
#endif
// The headers of ROCm 6 use a macro that clang no longer defines.
#define __AMDGCN_WAVEFRONT_SIZE 64
#pragma GCC system_header
#include <__clang_hip_runtime_wrapper.h>
#include <hip/hip_runtime.h>

#define WAVEBELL_SIM extern "C" inline __attribute__((device, always_inline))
// The compiler calls these by name, so it has to be told to keep them.
#define WAVEBELL_SIM_KEPT extern "C" inline __attribute__((device, used))
#define WAVEBELL_SIM_AXIS(NAME, BUILTIN)                                                              \
    WAVEBELL_SIM size_t NAME(unsigned axis) { return axis == 0 ? BUILTIN##x() : axis == 1 ? BUILTIN##y() : BUILTIN##z(); }

WAVEBELL_SIM_AXIS(__ockl_get_local_id, __builtin_amdgcn_workitem_id_)
WAVEBELL_SIM_AXIS(__ockl_get_group_id, __builtin_amdgcn_workgroup_id_)
WAVEBELL_SIM_AXIS(__ockl_get_local_size, __builtin_amdgcn_workgroup_size_)

// The hidden arguments of a kernel start with the blocks of its grid.
WAVEBELL_SIM size_t __ockl_get_num_groups(unsigned axis) {
    return ((const unsigned __attribute__((address_space(4))) *)__builtin_amdgcn_implicitarg_ptr())[axis];
}
WAVEBELL_SIM size_t __ockl_get_global_id(unsigned axis) {
    return __ockl_get_group_id(axis) * __ockl_get_local_size(axis) + __ockl_get_local_id(axis);
}
WAVEBELL_SIM uint32_t __ockl_lane_u32() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
WAVEBELL_SIM bool __ockl_wfany_i32(int holds) { return __builtin_amdgcn_ballot_w64(holds != 0) != 0; }
WAVEBELL_SIM bool __ockl_wfall_i32(int holds) { return __builtin_amdgcn_ballot_w64(holds == 0) == 0; }
WAVEBELL_SIM unsigned long long __ockl_steadyctr_u64() { return __builtin_amdgcn_s_memrealtime(); }
WAVEBELL_SIM uint32_t __ockl_clz_u32(uint32_t value) { return value ? __builtin_clz(value) : 32; }
WAVEBELL_SIM uint64_t __ockl_clz_u64(uint64_t value) { return value ? __builtin_clzll(value) : 64; }

// The simulator takes each part of a message from a trap that no GPU has: sim/gfx942/src/exec/print.rs.
#define WAVEBELL_SIM_SEND(TRAP, WORD) asm volatile("s_trap " #TRAP ::"{v[0:1]}"(uint64_t(WORD)))

// A message is 1 if it is for standard error, and otherwise 0.
static inline __attribute__((device)) uint64_t wavebell_sim_end(uint64_t message, uint32_t is_last) {
#ifdef __HIP_DEVICE_COMPILE__
    if (is_last) WAVEBELL_SIM_SEND(0x53, message);
#endif
    return message;
}

WAVEBELL_SIM_KEPT uint64_t __ockl_printf_begin(uint64_t) { return 0; }
WAVEBELL_SIM uint64_t __ockl_fprintf_stderr_begin() { return 1; }

WAVEBELL_SIM_KEPT uint64_t __ockl_printf_append_args(uint64_t message, uint32_t count, uint64_t a, uint64_t b,
                                                     uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g,
                                                     uint32_t is_last) {
#ifdef __HIP_DEVICE_COMPILE__
    const uint64_t values[] = {a, b, c, d, e, f, g};
#pragma unroll
    for (uint32_t at = 0; at < 7; at++)
        if (at < count) WAVEBELL_SIM_SEND(0x50, values[at]);
#endif
    return wavebell_sim_end(message, is_last);
}

WAVEBELL_SIM_KEPT uint64_t __ockl_printf_append_string_n(uint64_t message, const char *text, uint64_t length,
                                                         uint32_t is_last) {
#ifdef __HIP_DEVICE_COMPILE__
    WAVEBELL_SIM_SEND(0x51, text);
#pragma nounroll
    for (uint64_t at = 0; at < length; at++) WAVEBELL_SIM_SEND(0x52, text[at]);
#endif
    return wavebell_sim_end(message, is_last);
}

WAVEBELL_SIM uint64_t __ockl_fprintf_append_args(uint64_t message, uint32_t count, uint64_t a, uint64_t b,
                                                 uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g,
                                                 uint32_t is_last) {
    return __ockl_printf_append_args(message, count, a, b, c, d, e, f, g, is_last);
}

WAVEBELL_SIM uint64_t __ockl_fprintf_append_string_n(uint64_t message, const char *text, uint64_t length,
                                                     uint32_t is_last) {
    return __ockl_printf_append_string_n(message, text, length, is_last);
}
#endif
