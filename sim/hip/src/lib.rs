//! HIP's runtime for machines with no AMD GPU: the calls that wavebell, its users' launchers and
//! single-source programs make, on the gfx942 interpreter.
//!
//! Each function takes what HIP's function of the same name takes, and has its contract. wavebell
//! links this crate in for `--gpu sim-amd`. The package `wavebell-hip-library` builds it as
//! `libwavebell_hip.so`, which answers to the name `libamdhip64.so` once it is loaded.
#![allow(unsafe_code, non_snake_case, non_upper_case_globals, clippy::missing_safety_doc)]

pub mod abi;
mod copy;
mod device;
mod event;
mod memory;
mod module;
mod print;
mod program;
mod status;
mod stream;
mod virtual_memory;

pub use copy::*;
pub use device::*;
pub use event::*;
pub use memory::*;
pub use module::*;
pub use program::*;
pub use status::*;
pub use stream::*;
pub use virtual_memory::*;

wavebell_sim::symbols! {
    hipInit hipGetDeviceCount hipGetDevice hipSetDevice hipGetDevicePropertiesR0600
    hipDeviceGetAttribute hipDeviceGetName hipDeviceEnablePeerAccess
    hipGetLastError hipPeekAtLastError hipGetErrorString hipDrvGetErrorString hipDeviceSynchronize
    hipMallocManaged hipHostMalloc hipHostFree hipMemcpy hipMemcpyAsync
    hipMemset hipMemsetAsync hipMemsetD32 hipMemsetD32Async
    hipEventCreate hipEventCreateWithFlags hipEventDestroy hipEventRecord hipEventQuery
    hipEventSynchronize hipEventElapsedTime hipStreamWaitEvent hipStreamCreate
    hipLaunchKernel hipLaunchCooperativeKernel hipOccupancyMaxActiveBlocksPerMultiprocessor
    hipGetSymbolAddress hipMemcpyToSymbol hipMemcpyFromSymbol
    hipMalloc hipExtMallocWithFlags hipFree hipMemGetAddressRange hipPointerGetAttribute
    hipMemGetAllocationGranularity hipMemCreate hipMemRelease hipMemRetainAllocationHandle
    hipMemAddressReserve hipMemAddressFree hipMemMap hipMemSetAccess hipMemUnmap
    hipRuntimeGetVersion hipMemImportFromShareableHandle hsa_amd_vmem_retain_alloc_handle
    hsa_amd_vmem_export_shareable_handle hsa_amd_vmem_handle_release
    hipHostRegister hipHostGetDevicePointer hipHostUnregister
    hipMemcpyHtoDAsync hipMemcpyDtoHAsync hipMemcpyDtoDAsync
    hipIpcGetMemHandle hipIpcOpenMemHandle hipIpcCloseMemHandle hsa_amd_portable_export_dmabuf
    hipModuleLoadData hipModuleUnload hipModuleGetFunction hipFuncGetAttribute
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor hipModuleLaunchKernel
    hipStreamCreateWithFlags hipStreamQuery hipStreamSynchronize hipStreamDestroy
    hipStreamBeginCapture hipStreamIsCapturing hipStreamEndCapture
    hipGraphInstantiateWithFlags hipGraphLaunch hipGraphDestroy hipGraphExecDestroy
}
