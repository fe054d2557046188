//! The part of `hip_runtime_api.h` that wavebell calls, for HIP 6 and later.
#![allow(non_camel_case_types)]

use crate::Error;
use crate::gpu::library::api;
use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

pub type Status = c_int;
pub type Pointer = *mut c_void;

pub const HIP_SUCCESS: Status = 0;
pub const HIP_ERROR_NOT_FOUND: Status = 500;
pub const HIP_ERROR_NOT_READY: Status = 600;
pub const HIP_ERROR_PEER_ACCESS_ALREADY_ENABLED: Status = 704;

pub const HIP_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_int = 56;
pub const HIP_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 63;
pub const HIP_DEVICE_ATTRIBUTE_WARP_SIZE: c_int = 87;
/// In kHz.
pub const HIP_DEVICE_ATTRIBUTE_WALL_CLOCK_RATE: c_int = 10017;

pub const HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_int = 0;
pub const HIP_FUNC_ATTRIBUTE_NUM_REGS: c_int = 4;

pub const HIP_STREAM_NON_BLOCKING: c_uint = 1;
pub const HIP_HOST_REGISTER_MAPPED: c_uint = 2;
pub const HIP_DEVICE_MALLOC_UNCACHED: c_uint = 3;
pub const HIP_IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;
pub const HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
pub const HIP_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_int = 1;
pub const HIP_MEM_LOCATION_TYPE_DEVICE: c_int = 1;
pub const HIP_MEM_ACCESS_FLAGS_PROT_READ_WRITE: c_int = 3;

#[repr(C)]
pub struct hipMemLocation {
    pub r#type: c_int,
    pub id: c_int,
}

#[repr(C)]
pub struct hipMemAccessDesc {
    pub location: hipMemLocation,
    pub flags: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct hsa_amd_vmem_alloc_handle_t {
    pub handle: u64,
}

/// Turns the status of `call`, which is of the HSA runtime, into a result.
pub fn check_hsa(call: &str, status: c_uint) -> crate::Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Gpu(format!("{call} failed ({status:#x})"))) }
}

/// `hipIpcMemHandle_t`, which is passed by value.
#[repr(C)]
pub struct IpcMemHandle {
    pub reserved: [u8; 64],
}

/// `hipDeviceProp_tR0600`, of which only the architecture's name is read.
#[repr(C, align(8))]
pub struct DeviceProperties {
    pub before: [u8; 1160],
    pub gcn_arch_name: [u8; 256],
    pub after: [u8; 56],
}

api! {
    hipInit(c_uint) -> Status;
    hipGetErrorString(Status) -> *const c_char;
    hipGetLastError() -> Status;
    hipGetDeviceCount(*mut c_int) -> Status;
    hipGetDevice(*mut c_int) -> Status;
    hipSetDevice(c_int) -> Status;
    hipGetDevicePropertiesR0600(*mut DeviceProperties, c_int) -> Status;
    hipDeviceGetAttribute(*mut c_int, c_int, c_int) -> Status;
    hipDeviceGetName(*mut c_char, c_int, c_int) -> Status;
    hipMalloc(*mut Pointer, usize) -> Status;
    hipFree(Pointer) -> Status;
    hipMemGetAddressRange(*mut Pointer, *mut usize, Pointer) -> Status;
    hipPointerGetAttribute(Pointer, c_int, Pointer) -> Status;
    hipIpcGetMemHandle(*mut IpcMemHandle, Pointer) -> Status;
    hipIpcOpenMemHandle(*mut Pointer, IpcMemHandle, c_uint) -> Status;
    hipIpcCloseMemHandle(Pointer) -> Status;
    hipRuntimeGetVersion(*mut c_int) -> Status;
    hipMemImportFromShareableHandle(*mut Pointer, Pointer, c_int) -> Status;
    hipMemRelease(Pointer) -> Status;
    hipMemAddressReserve(*mut Pointer, usize, usize, Pointer, c_ulonglong) -> Status;
    hipMemAddressFree(Pointer, usize) -> Status;
    hipMemMap(Pointer, usize, usize, Pointer, c_ulonglong) -> Status;
    hipMemSetAccess(Pointer, usize, *const hipMemAccessDesc, usize) -> Status;
    hipMemUnmap(Pointer, usize) -> Status;
    hipDeviceEnablePeerAccess(c_int, c_uint) -> Status;
    hipMemcpyDtoDAsync(Pointer, Pointer, usize, Pointer) -> Status;
    hipHostRegister(Pointer, usize, c_uint) -> Status;
    hipHostGetDevicePointer(*mut Pointer, Pointer, c_uint) -> Status;
    hipHostUnregister(Pointer) -> Status;
    hipMemcpyHtoDAsync(Pointer, Pointer, usize, Pointer) -> Status;
    hipMemcpyDtoHAsync(Pointer, Pointer, usize, Pointer) -> Status;
    hipStreamCreateWithFlags(*mut Pointer, c_uint) -> Status;
    hipStreamQuery(Pointer) -> Status;
    hipStreamSynchronize(Pointer) -> Status;
    hipStreamDestroy(Pointer) -> Status;
    hipModuleLoadData(*mut Pointer, *const c_void) -> Status;
    hipModuleGetFunction(*mut Pointer, Pointer, *const c_char) -> Status;
    hipFuncGetAttribute(*mut c_int, c_int, Pointer) -> Status;
    hipModuleUnload(Pointer) -> Status;
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Pointer, c_int, usize) -> Status;
    hipModuleLaunchKernel(
        Pointer, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Pointer, *mut Pointer,
        *mut Pointer
    ) -> Status;
}
