//! Memory whose addresses a program reserves and maps by itself.

use crate::abi::*;
use crate::status::Cuda;
use std::ffi::{c_int, c_ulonglong, c_void};
use std::ops::Range;
use std::os::fd::IntoRawFd;
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{Cause, Handle, Ordinal, Result, fail, require};

fn range(start: CUdeviceptr, bytes: usize) -> Range<u64> {
    start..start.saturating_add(bytes as u64)
}

fn to_handle(memory: CUmemGenericAllocationHandle) -> Handle {
    std::ptr::without_provenance_mut::<c_void>(memory as usize).into()
}

fn from_handle(handle: Handle) -> CUmemGenericAllocationHandle {
    handle.pointer().addr() as u64
}

fn device_of(location: &CUmemLocation) -> Result<Ordinal> {
    require(location.r#type == CU_MEM_LOCATION_TYPE_DEVICE, "the location is no device")?;
    Cuda::runtime()?.ordinal(location.id)
}

fn require_file(kind: CUmemAllocationHandleType) -> Result {
    require(kind == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, "only file descriptors are modelled")
}

/// Device memory that has no address yet.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemCreate(
    memory: Out<CUmemGenericAllocationHandle>,
    bytes: usize,
    properties: *const CUmemAllocationProp,
    flags: c_ulonglong,
) -> CUresult {
    Cuda::answer("cuMemCreate", memory, |runtime| {
        require(flags == 0, "the flags must be 0")?;
        // SAFETY: the driver's caller passes null or valid properties.
        let properties = unsafe { properties.as_ref() };
        let Some(it) = properties.filter(|it| it.r#type == CU_MEM_ALLOCATION_TYPE_PINNED) else {
            return fail(Cause::InvalidValue, "the properties are not those of pinned memory");
        };
        let is_shareable = it.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR != 0;
        runtime.create_memory(device_of(&it.location)?, bytes, is_shareable).map(from_handle)
    })
}

/// Gives up one reference to the memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemRelease(memory: CUmemGenericAllocationHandle) -> CUresult {
    Cuda::call("cuMemRelease", |runtime| runtime.release_memory(to_handle(memory)))
}

/// One more reference to the memory that is mapped at `address`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemRetainAllocationHandle(
    memory: Out<CUmemGenericAllocationHandle>,
    address: *mut c_void,
) -> CUresult {
    Cuda::answer("cuMemRetainAllocationHandle", memory, |runtime| {
        runtime.retain_memory(address.addr() as u64).map(from_handle)
    })
}

/// A file descriptor of memory that was created to have one.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemExportToShareableHandle(
    file: *mut c_void,
    memory: CUmemGenericAllocationHandle,
    kind: CUmemAllocationHandleType,
    flags: c_ulonglong,
) -> CUresult {
    // SAFETY: the driver's caller passes null or a place for a file descriptor.
    Cuda::answer("cuMemExportToShareableHandle", unsafe { Out::from_raw(file) }, |runtime| {
        require_file(kind).and(require(flags == 0, "the flags must be 0"))?;
        runtime.export_memory(to_handle(memory)).map(IntoRawFd::into_raw_fd)
    })
}

/// The memory of a file descriptor, which is passed in place of the pointer.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemImportFromShareableHandle(
    memory: Out<CUmemGenericAllocationHandle>,
    file: *mut c_void,
    kind: CUmemAllocationHandleType,
) -> CUresult {
    Cuda::answer("cuMemImportFromShareableHandle", memory, |runtime| {
        require_file(kind)?;
        let file = c_int::try_from(file.addr()).unwrap_or(-1);
        runtime.import_memory(crate::context::current()?, file).map(from_handle)
    })
}

/// Addresses with nothing behind them. The hint is not taken, as the driver allows.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemAddressReserve(
    start: Out<CUdeviceptr>,
    bytes: usize,
    alignment: usize,
    _hint: CUdeviceptr,
    flags: c_ulonglong,
) -> CUresult {
    Cuda::answer("cuMemAddressReserve", start, |runtime| {
        require(flags == 0, "the flags must be 0")?;
        runtime.reserve_addresses(bytes, alignment)
    })
}

/// Gives one whole reservation back.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemAddressFree(start: CUdeviceptr, bytes: usize) -> CUresult {
    Cuda::call("cuMemAddressFree", |runtime| runtime.free_addresses(range(start, bytes)))
}

/// Puts all of the memory behind reserved addresses.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemMap(
    start: CUdeviceptr,
    bytes: usize,
    offset: usize,
    memory: CUmemGenericAllocationHandle,
    flags: c_ulonglong,
) -> CUresult {
    Cuda::call("cuMemMap", |runtime| {
        require(offset == 0 && flags == 0, "the offset and the flags must be 0")?;
        runtime.map_memory(range(start, bytes), to_handle(memory))
    })
}

/// Lets the memory's own device read and write it, which is the one access that is modelled.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemSetAccess(
    start: CUdeviceptr,
    bytes: usize,
    access: *const CUmemAccessDesc,
    count: usize,
) -> CUresult {
    Cuda::call("cuMemSetAccess", |runtime| {
        // SAFETY: the driver's caller passes null or `count` descriptions.
        let access = if count == 1 { unsafe { access.as_ref() } } else { None };
        match access.filter(|it| it.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
            Some(it) => runtime.allow_access(range(start, bytes), device_of(&it.location)?),
            None => fail(Cause::NotSupported, "only one device that reads and writes is modelled"),
        }
    })
}

/// Takes one whole mapping away.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemUnmap(start: CUdeviceptr, bytes: usize) -> CUresult {
    Cuda::call("cuMemUnmap", |runtime| runtime.unmap_memory(range(start, bytes)))
}
