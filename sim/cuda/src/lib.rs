//! The CUDA driver for machines with no NVIDIA GPU: the calls that wavebell and its users'
//! launchers make, on the PTX interpreter.
//!
//! Each function takes what the driver's function of the same name takes, and has its contract.
//! wavebell links this crate in for `--gpu sim-nvidia`. The package `wavebell-cuda-library` builds it
//! as `libwavebell_cuda.so`, which answers to the name `libcuda.so.1` once it is loaded.
#![allow(unsafe_code, non_snake_case, clippy::missing_safety_doc)]

pub mod abi;
mod context;
mod device;
mod memory;
mod module;
mod status;
mod stream;
mod virtual_memory;

pub use context::*;
pub use device::*;
pub use memory::*;
pub use module::*;
pub use status::*;
pub use stream::*;
pub use virtual_memory::*;

wavebell_sim::symbols! {
    cuInit cuGetErrorString
    cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute cuDeviceGetByPCIBusId
    cuDeviceGetP2PAttribute
    cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 cuCtxGetCurrent cuCtxSetCurrent
    cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuCtxEnablePeerAccess
    cuMemAlloc_v2 cuMemFree_v2 cuPointerGetAttribute cuPointerSetAttribute
    cuMemGetAddressRange_v2 cuMemCreate cuMemRelease cuMemRetainAllocationHandle
    cuMemExportToShareableHandle cuMemImportFromShareableHandle
    cuMemAddressReserve cuMemAddressFree cuMemMap cuMemSetAccess cuMemUnmap
    cuMemHostRegister_v2 cuMemHostGetDevicePointer_v2 cuMemHostUnregister
    cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2
    cuIpcGetMemHandle cuIpcOpenMemHandle_v2 cuIpcCloseMemHandle cuMemGetHandleForAddressRange
    cuModuleLoadData cuModuleUnload cuModuleGetFunction cuFuncGetAttribute
    cuOccupancyMaxActiveBlocksPerMultiprocessor cuLaunchKernel
    cuStreamCreate cuStreamQuery cuStreamSynchronize cuStreamDestroy_v2
    cuStreamBeginCapture_v2 cuStreamIsCapturing cuStreamEndCapture
    cuGraphInstantiateWithFlags cuGraphLaunch cuGraphDestroy cuGraphExecDestroy
}
