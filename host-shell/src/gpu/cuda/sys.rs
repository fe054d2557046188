//! The part of `cuda.h` that wavebell calls, for CUDA 12.2 and later.

use crate::gpu::library::api;
use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

pub type Status = c_int;
pub type Pointer = *mut c_void;
pub type Address = c_ulonglong;

pub const CUDA_SUCCESS: Status = 0;
pub const CUDA_ERROR_NOT_READY: Status = 600;
pub const CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_int = 1;
pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
pub const CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: c_int = 33;
pub const CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID: c_int = 34;
pub const CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID: c_int = 50;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: c_int = 75;
pub const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: c_int = 76;
pub const CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING: c_int = 118;
pub const CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: c_int = 124;
pub const CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER: c_int = 100;
pub const CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED: c_int = 3;

pub const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;
pub const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub const CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: c_int = 11;
pub const CU_POINTER_ATTRIBUTE_RANGE_SIZE: c_int = 12;

pub const CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_int = 0;
pub const CU_FUNC_ATTRIBUTE_NUM_REGS: c_int = 4;

pub const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub const CU_MEMHOSTREGISTER_DEVICEMAP: c_uint = 2;
pub const CU_MEMHOSTREGISTER_IOMEMORY: c_uint = 4;
pub const CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
pub const CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
pub const CU_MEM_LOCATION_TYPE_DEVICE: c_int = 1;
pub const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: c_int = 3;

#[repr(C)]
pub struct CUmemLocation {
    pub r#type: c_int,
    pub id: c_int,
}

#[repr(C)]
pub struct CUmemAccessDesc {
    pub location: CUmemLocation,
    pub flags: c_int,
}

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
pub struct IpcMemHandle {
    pub reserved: [u8; 64],
}

api! {
    cuInit(c_uint) -> Status;
    cuGetErrorString(Status, *mut *const c_char) -> Status;
    cuDeviceGetCount(*mut c_int) -> Status;
    cuDeviceGet(*mut c_int, c_int) -> Status;
    cuDeviceGetName(*mut c_char, c_int, c_int) -> Status;
    cuDeviceGetAttribute(*mut c_int, c_int, c_int) -> Status;
    cuDeviceGetByPCIBusId(*mut c_int, *const c_char) -> Status;
    cuDeviceGetP2PAttribute(*mut c_int, c_int, c_int, c_int) -> Status;
    cuDevicePrimaryCtxRetain(*mut Pointer, c_int) -> Status;
    cuDevicePrimaryCtxRelease_v2(c_int) -> Status;
    cuCtxPushCurrent_v2(Pointer) -> Status;
    cuCtxPopCurrent_v2(*mut Pointer) -> Status;
    cuCtxEnablePeerAccess(Pointer, c_uint) -> Status;
    cuMemAlloc_v2(*mut Address, usize) -> Status;
    cuMemFree_v2(Address) -> Status;
    cuPointerGetAttribute(Pointer, c_int, Address) -> Status;
    cuPointerSetAttribute(*const c_void, c_int, Address) -> Status;
    cuMemGetHandleForAddressRange(Pointer, Address, usize, c_int, c_ulonglong) -> Status;
    cuIpcGetMemHandle(*mut IpcMemHandle, Address) -> Status;
    cuIpcOpenMemHandle_v2(*mut Address, IpcMemHandle, c_uint) -> Status;
    cuIpcCloseMemHandle(Address) -> Status;
    cuMemGetAddressRange_v2(*mut Address, *mut usize, Address) -> Status;
    cuMemRetainAllocationHandle(*mut c_ulonglong, Pointer) -> Status;
    cuMemExportToShareableHandle(Pointer, c_ulonglong, c_int, c_ulonglong) -> Status;
    cuMemImportFromShareableHandle(*mut c_ulonglong, Pointer, c_int) -> Status;
    cuMemRelease(c_ulonglong) -> Status;
    cuMemAddressReserve(*mut Address, usize, usize, Address, c_ulonglong) -> Status;
    cuMemAddressFree(Address, usize) -> Status;
    cuMemMap(Address, usize, usize, c_ulonglong, c_ulonglong) -> Status;
    cuMemSetAccess(Address, usize, *const CUmemAccessDesc, usize) -> Status;
    cuMemUnmap(Address, usize) -> Status;
    cuMemHostRegister_v2(Pointer, usize, c_uint) -> Status;
    cuMemHostGetDevicePointer_v2(*mut Address, Pointer, c_uint) -> Status;
    cuMemHostUnregister(Pointer) -> Status;
    cuMemcpyHtoDAsync_v2(Address, *const c_void, usize, Pointer) -> Status;
    cuMemcpyDtoHAsync_v2(Pointer, Address, usize, Pointer) -> Status;
    cuMemcpyDtoDAsync_v2(Address, Address, usize, Pointer) -> Status;
    cuStreamCreate(*mut Pointer, c_uint) -> Status;
    cuStreamQuery(Pointer) -> Status;
    cuStreamSynchronize(Pointer) -> Status;
    cuStreamDestroy_v2(Pointer) -> Status;
    cuModuleLoadData(*mut Pointer, *const c_void) -> Status;
    cuModuleGetFunction(*mut Pointer, Pointer, *const c_char) -> Status;
    cuModuleUnload(Pointer) -> Status;
    cuFuncGetAttribute(*mut c_int, c_int, Pointer) -> Status;
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Pointer, c_int, usize) -> Status;
    cuLaunchKernel(
        Pointer, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Pointer, *mut Pointer,
        *mut Pointer
    ) -> Status;
}
