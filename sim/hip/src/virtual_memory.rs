//! Memory whose addresses a program reserves and maps by itself.

use crate::abi::*;
use crate::memory::{address, to_pointer};
use crate::status::{Hip, Runtime};
use std::ffi::{c_ulonglong, c_void};
use std::ops::Range;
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
        Ok(runtime.create_memory(unsafe { owner(runtime, properties) }?, bytes)?.pointer())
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
        if !GRANULARITY.is_multiple_of(alignment.max(1)) {
            return fail(
                Cause::NotSupported,
                format!("an alignment of {alignment} is not modelled"),
            );
        }
        runtime.reserve_addresses(bytes).map(to_pointer)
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
