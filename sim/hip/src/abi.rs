//! HIP's types and constants, under the names that its headers use.
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, missing_docs)]

use std::ffi::{c_char, c_int, c_uint, c_void};

pub type hipError_t = c_int;
pub type hipDeviceAttribute_t = c_int;
pub type hipPointer_attribute = c_int;
pub type hipFunction_attribute = c_int;
pub type hipStreamCaptureMode = c_int;
pub type hipStreamCaptureStatus = c_int;
pub type hipMemcpyKind = c_int;
pub type hipMemAllocationGranularity_flags = c_int;
pub type hipMemAllocationHandleType = c_int;
pub type hipMemGenericAllocationHandle_t = *mut c_void;
pub type hipEvent_t = *mut c_void;
pub type hipDeviceptr_t = *mut c_void;
pub type hipStream_t = *mut c_void;
pub type hipModule_t = *mut c_void;
pub type hipFunction_t = *mut c_void;
pub type hipGraph_t = *mut c_void;
pub type hipGraphExec_t = *mut c_void;

pub const hipSuccess: hipError_t = 0;
pub const hipErrorInvalidValue: hipError_t = 1;
pub const hipErrorOutOfMemory: hipError_t = 2;
pub const hipErrorNotInitialized: hipError_t = 3;
pub const hipErrorInvalidDevicePointer: hipError_t = 17;
pub const hipErrorNoDevice: hipError_t = 100;
pub const hipErrorInvalidDevice: hipError_t = 101;
pub const hipErrorInvalidImage: hipError_t = 200;
pub const hipErrorInvalidContext: hipError_t = 201;
pub const hipErrorNoBinaryForGpu: hipError_t = 209;
pub const hipErrorInvalidHandle: hipError_t = 400;
pub const hipErrorIllegalState: hipError_t = 401;
pub const hipErrorNotFound: hipError_t = 500;
pub const hipErrorNotReady: hipError_t = 600;
pub const hipErrorIllegalAddress: hipError_t = 700;
pub const hipErrorPeerAccessAlreadyEnabled: hipError_t = 704;
pub const hipErrorHostMemoryAlreadyRegistered: hipError_t = 712;
pub const hipErrorHostMemoryNotRegistered: hipError_t = 713;
pub const hipErrorLaunchFailure: hipError_t = 719;
pub const hipErrorNotSupported: hipError_t = 801;
pub const hipErrorStreamCaptureUnsupported: hipError_t = 900;
pub const hipErrorStreamCaptureInvalidated: hipError_t = 901;
pub const hipErrorStreamCaptureWrongThread: hipError_t = 908;

pub const hipDeviceAttributeMaxThreadsPerBlock: hipDeviceAttribute_t = 56;
pub const hipDeviceAttributeMultiprocessorCount: hipDeviceAttribute_t = 63;
pub const hipDeviceAttributeWarpSize: hipDeviceAttribute_t = 87;
pub const hipDeviceAttributeHdpMemFlushCntl: hipDeviceAttribute_t = 10005;
pub const hipDeviceAttributeWallClockRate: hipDeviceAttribute_t = 10017;

pub const HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: hipFunction_attribute = 0;
pub const HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: hipFunction_attribute = 1;
pub const HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: hipFunction_attribute = 3;
pub const HIP_FUNC_ATTRIBUTE_NUM_REGS: hipFunction_attribute = 4;

pub const hipStreamCaptureModeGlobal: hipStreamCaptureMode = 0;
pub const hipStreamCaptureModeThreadLocal: hipStreamCaptureMode = 1;
pub const hipStreamCaptureModeRelaxed: hipStreamCaptureMode = 2;
pub const hipStreamCaptureStatusNone: hipStreamCaptureStatus = 0;
pub const hipStreamCaptureStatusActive: hipStreamCaptureStatus = 1;
pub const hipStreamCaptureStatusInvalidated: hipStreamCaptureStatus = 2;

pub const hipStreamNonBlocking: c_uint = 1;
pub const hipDeviceMallocUncached: c_uint = 3;
pub const hipHostRegisterPortable: c_uint = 1;
pub const hipHostRegisterMapped: c_uint = 2;
pub const hipHostMallocPortable: c_uint = 1;
pub const hipHostMallocMapped: c_uint = 2;
pub const hipHostMallocCoherent: c_uint = 0x4000_0000;
pub const hipMemAttachGlobal: c_uint = 1;
pub const hipMemAttachHost: c_uint = 2;
pub const hipEventBlockingSync: c_uint = 1;
pub const hipEventDisableTiming: c_uint = 2;
pub const hipIpcMemLazyEnablePeerAccess: c_uint = 1;
pub const hipMemAllocationTypePinned: c_int = 1;
pub const hipMemHandleTypePosixFileDescriptor: hipMemAllocationHandleType = 1;
pub const hipMemLocationTypeDevice: c_int = 1;
pub const hipMemAccessFlagsProtReadWrite: c_int = 3;
pub const HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL: hipPointer_attribute = 9;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct dim3 {
    pub x: u32,
    pub y: u32,
    pub z: u32,
}

#[repr(C)]
pub struct hipIpcMemHandle_t {
    pub reserved: [u8; 64],
}

#[repr(C)]
pub struct hipMemLocation {
    pub r#type: c_int,
    pub id: c_int,
}

#[repr(C, align(8))]
pub struct hipMemAllocationProp {
    pub r#type: c_int,
    pub requestedHandleType: c_int,
    pub location: hipMemLocation,
    pub _after_location: [u8; 16],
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

/// The fields that the stand-in fills. Those between them read as zero.
#[repr(C, align(8))]
pub struct hipDeviceProp_tR0600 {
    pub name: [c_char; 256],
    pub _before_memory: [u8; 32],
    pub totalGlobalMem: usize,
    pub sharedMemPerBlock: usize,
    pub regsPerBlock: c_int,
    pub warpSize: c_int,
    pub memPitch: usize,
    pub maxThreadsPerBlock: c_int,
    pub maxThreadsDim: [c_int; 3],
    pub maxGridSize: [c_int; 3],
    pub _before_version: [u8; 12],
    pub major: c_int,
    pub minor: c_int,
    pub _before_units: [u8; 20],
    pub multiProcessorCount: c_int,
    pub _before_arch: [u8; 768],
    pub gcnArchName: [c_char; 256],
    pub _after_arch: [u8; 56],
}
