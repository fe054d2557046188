// Compares declarations translated from Rust with a vendor's own.
#include <stddef.h>
#ifdef __HIP_PLATFORM_AMD__
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>
using IpcHandle = hipIpcMemHandle_t;
// Templates overload these functions, so each is picked by its parameters.
#define PLAIN(name, ...) static_cast<hipError_t (*)(__VA_ARGS__)>(name)
#define hipLaunchCooperativeKernel \
    PLAIN(hipLaunchCooperativeKernel, const void *, dim3, dim3, void **, unsigned, hipStream_t)
#define hipOccupancyMaxActiveBlocksPerMultiprocessor \
    PLAIN(hipOccupancyMaxActiveBlocksPerMultiprocessor, int *, const void *, int, size_t)
#define hipGetSymbolAddress PLAIN(hipGetSymbolAddress, void **, const void *)
#define hipMemcpyToSymbol PLAIN(hipMemcpyToSymbol, const void *, const void *, size_t, size_t, hipMemcpyKind)
#define hipMemcpyFromSymbol PLAIN(hipMemcpyFromSymbol, void *, const void *, size_t, size_t, hipMemcpyKind)
#else
#include <cuda.h>
using IpcHandle = CUipcMemHandle;
#endif

namespace rust {
using c_void = void;
using c_char = char;
using c_int = int;
using c_uint = unsigned;
using c_ulonglong = unsigned long long;
using u8 = unsigned char;
using f32 = float;
using i32 = int;
using u32 = unsigned;
using u64 = unsigned long;
using usize = unsigned long;
template <class T> using pointer = T *;
template <class T, int N> using array = T[N];
}

// Whether a value that Rust calls R passes for one that the header calls H. Rust may use void for
// an opaque handle's target, and an integer of the same size for an enum.
template <class R, class H> constexpr bool passes() {
    if constexpr (__is_pointer(R) && __is_pointer(H))
        return passes<__remove_cv(__remove_pointer(R)), __remove_cv(__remove_pointer(H))>();
    else if constexpr (__is_void(R) || __is_void(H))
        return __is_void(R) && !requires { sizeof(H); };
    else if constexpr (__is_enum(H))
        return __is_integral(R) && sizeof(R) == sizeof(H);
    else if constexpr (__is_class(R) && __is_class(H))
        return sizeof(R) == sizeof(H) && alignof(R) == alignof(H);
    else
        return __is_same(R, H);
}

template <class R, class... Rs, class H, class... Hs> constexpr bool agree(R (*)(Rs...), H (*)(Hs...)) {
    if constexpr (sizeof...(Rs) != sizeof...(Hs)) return false;
    else return passes<R, H>() && (passes<Rs, Hs>() && ...);
}
