//! Memory whose addresses a program reserves and maps by itself.

use crate::abi::*;
use crate::memory::{address, to_pointer};
use crate::status::{Hip, Runtime};
use std::ffi::{c_int, c_uint, c_ulonglong, c_void};
use std::ops::Range;
use std::os::fd::IntoRawFd;
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{Cause, GRANULARITY, Ordinal, Result, fail, require};

fn range(pointer: *mut c_void, bytes: usize) -> Range<u64> {
    address(pointer)..address(pointer).saturating_add(bytes as u64)
}

fn device_of(runtime: &Runtime, location: &hipMemLocation) -> Result<Ordinal> {
    require(location.r#type == hipMemLocationTypeDevice, "the location is no device")?;
    runtime.ordinal(location.id)
}

/// # Safety
/// The pointer is null or valid.
unsafe fn owner(runtime: &Runtime, properties: *const hipMemAllocationProp) -> Result<Ordinal> {
    // SAFETY: the caller guarantees that a pointer which is not null is valid.
    match unsafe { properties.as_ref() }.filter(|it| it.r#type == hipMemAllocationTypePinned) {
        Some(properties) => device_of(runtime, &properties.location),
        None => fail(Cause::InvalidValue, "the properties are not those of pinned memory"),
    }
}

/// What sizes must be multiples of.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemGetAllocationGranularity(
    bytes: Out<usize>,
    properties: *const hipMemAllocationProp,
    _option: hipMemAllocationGranularity_flags,
) -> hipError_t {
    Hip::answer("hipMemGetAllocationGranularity", bytes, |runtime| {
        // SAFETY: HIP's caller passes null or valid properties.
        unsafe { owner(runtime, properties) }.map(|_| GRANULARITY)
    })
}

/// Device memory that has no address yet.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemCreate(
    handle: Out<hipMemGenericAllocationHandle_t>,
    bytes: usize,
    properties: *const hipMemAllocationProp,
    flags: c_ulonglong,
) -> hipError_t {
    Hip::answer("hipMemCreate", handle, |runtime| {
        require(flags == 0, "the flags must be 0")?;
        // SAFETY: HIP's caller passes null or valid properties.
        let device = unsafe { owner(runtime, properties) }?;
        // The HSA runtime exports memory whatever kind of handle was asked for.
        Ok(runtime.create_memory(device, bytes, true)?.pointer())
    })
}

/// Gives up one reference to the memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemRelease(handle: hipMemGenericAllocationHandle_t) -> hipError_t {
    Hip::call("hipMemRelease", |runtime| runtime.release_memory(handle.into()))
}

/// One more reference to the memory that is mapped at `pointer`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemRetainAllocationHandle(
    handle: Out<hipMemGenericAllocationHandle_t>,
    pointer: *mut c_void,
) -> hipError_t {
    Hip::answer("hipMemRetainAllocationHandle", handle, |runtime| {
        Ok(runtime.retain_memory(address(pointer))?.pointer())
    })
}

/// The memory of a file descriptor. Before ROCm 7.1, `file` points to that, and from then on it is that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemImportFromShareableHandle(
    handle: Out<hipMemGenericAllocationHandle_t>,
    file: *mut c_void,
    kind: hipMemAllocationHandleType,
) -> hipError_t {
    Hip::answer("hipMemImportFromShareableHandle", handle, |runtime| {
        require(kind == hipMemHandleTypePosixFileDescriptor, "only file descriptors are modelled")?;
        let file = match crate::device::version() >= 70_100_000 {
            true => c_int::try_from(file.addr()).ok(),
            // SAFETY: HIP's caller passes null or a pointer to a descriptor.
            false => unsafe { file.cast::<c_int>().as_ref() }.copied(),
        };
        Ok(runtime.import_memory(crate::device::current(), file.unwrap_or(-1))?.pointer())
    })
}

/// [`hipMemRetainAllocationHandle`] in the HSA runtime, which HIP loads.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hsa_amd_vmem_retain_alloc_handle(
    memory: Out<hsa_amd_vmem_alloc_handle_t>,
    pointer: *mut c_void,
) -> c_uint {
    Hip::hsa(|runtime| {
        memory.set(|| {
            let handle = address(runtime.retain_memory(address(pointer))?.pointer());
            Ok(hsa_amd_vmem_alloc_handle_t { handle })
        })
    })
}

/// A file descriptor of the memory. The function is of the HSA runtime.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hsa_amd_vmem_export_shareable_handle(
    file: Out<c_int>,
    memory: hsa_amd_vmem_alloc_handle_t,
    flags: u64,
) -> c_uint {
    Hip::hsa(|runtime| {
        require(flags == 0, "the flags must be 0")?;
        file.set(|| Ok(runtime.export_memory(to_pointer(memory.handle).into())?.into_raw_fd()))
    })
}

/// [`hipMemRelease`] in the HSA runtime.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hsa_amd_vmem_handle_release(memory: hsa_amd_vmem_alloc_handle_t) -> c_uint {
    Hip::hsa(|runtime| runtime.release_memory(to_pointer(memory.handle).into()))
}

/// Addresses with nothing behind them. The hint is not taken, as HIP allows.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemAddressReserve(
    pointer: Out<*mut c_void>,
    bytes: usize,
    alignment: usize,
    _hint: *mut c_void,
    flags: c_ulonglong,
) -> hipError_t {
    Hip::answer("hipMemAddressReserve", pointer, |runtime| {
        require(flags == 0, "the flags must be 0")?;
        runtime.reserve_addresses(bytes, alignment).map(to_pointer)
    })
}

/// Gives one whole reservation back.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemAddressFree(pointer: *mut c_void, bytes: usize) -> hipError_t {
    Hip::call("hipMemAddressFree", |runtime| runtime.free_addresses(range(pointer, bytes)))
}

/// Puts all of the memory behind reserved addresses.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemMap(
    pointer: *mut c_void,
    bytes: usize,
    offset: usize,
    handle: hipMemGenericAllocationHandle_t,
    flags: c_ulonglong,
) -> hipError_t {
    Hip::call("hipMemMap", |runtime| {
        require(offset == 0 && flags == 0, "the offset and the flags must be 0")?;
        runtime.map_memory(range(pointer, bytes), handle.into())
    })
}

/// Lets the memory's own device read and write it, which is the one access that is modelled.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemSetAccess(
    pointer: *mut c_void,
    bytes: usize,
    access: *const hipMemAccessDesc,
    count: usize,
) -> hipError_t {
    Hip::call("hipMemSetAccess", |runtime| {
        // SAFETY: HIP's caller passes null or `count` descriptions.
        let access = if count == 1 { unsafe { access.as_ref() } } else { None };
        match access.filter(|it| it.flags == hipMemAccessFlagsProtReadWrite) {
            Some(it) => {
                runtime.allow_access(range(pointer, bytes), device_of(runtime, &it.location)?)
            }
            None => fail(Cause::NotSupported, "only one device that reads and writes is modelled"),
        }
    })
}

/// Takes one whole mapping away.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemUnmap(pointer: *mut c_void, bytes: usize) -> hipError_t {
    Hip::call("hipMemUnmap", |runtime| runtime.unmap_memory(range(pointer, bytes)))
}
