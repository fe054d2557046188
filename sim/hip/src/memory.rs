//! Device memory, registered host memory, copies and IPC.

use crate::abi::*;
use crate::device::current;
use crate::status::{Hip, Runtime};
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::IntoRawFd;
use wavebell_sim::MemoryKind;
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{Cause, End, Result, check_flags, fail, require};

pub(crate) fn to_pointer(address: u64) -> hipDeviceptr_t {
    std::ptr::without_provenance_mut(address as usize)
}

pub(crate) fn address(pointer: *const c_void) -> u64 {
    pointer.addr() as u64
}

fn allocate(runtime: &Runtime, kind: MemoryKind, bytes: usize) -> Result<hipDeviceptr_t> {
    match bytes {
        0 => Ok(std::ptr::null_mut()),
        _ => runtime.allocate(current(), kind, bytes).map(to_pointer),
    }
}

/// Device memory, full of noise. Only a single-source program can dereference the address.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMalloc(pointer: Out<*mut c_void>, bytes: usize) -> hipError_t {
    Hip::answer("hipMalloc", pointer, |runtime| allocate(runtime, MemoryKind::Device, bytes))
}

/// Device memory that no L2 holds, which is the one flag that is modelled.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipExtMallocWithFlags(
    pointer: Out<*mut c_void>,
    bytes: usize,
    flags: c_uint,
) -> hipError_t {
    Hip::answer("hipExtMallocWithFlags", pointer, |runtime| match flags {
        hipDeviceMallocUncached => allocate(runtime, MemoryKind::Uncached, bytes),
        _ => fail(Cause::NotSupported, format!("flags {flags:#x} are not modelled")),
    })
}

/// Memory that the host and every device use at one address.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMallocManaged(
    pointer: Out<*mut c_void>,
    bytes: usize,
    flags: c_uint,
) -> hipError_t {
    Hip::answer("hipMallocManaged", pointer, |runtime| {
        require(
            [hipMemAttachGlobal, hipMemAttachHost].contains(&flags),
            "the flags attach to nothing",
        )?;
        allocate(runtime, MemoryKind::Registered, bytes)
    })
}

/// The same, which in HIP stays on the host.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipHostMalloc(
    pointer: Out<*mut c_void>,
    bytes: usize,
    flags: c_uint,
) -> hipError_t {
    Hip::answer("hipHostMalloc", pointer, |runtime| {
        check_flags(flags, hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent)?;
        allocate(runtime, MemoryKind::Registered, bytes)
    })
}

/// [`hipFree`] for that memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipHostFree(pointer: *mut c_void) -> hipError_t {
    hipFree(pointer)
}

/// Waits for the device's work, as HIP does, and frees the memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipFree(pointer: *mut c_void) -> hipError_t {
    Hip::call(
        "hipFree",
        |runtime| if pointer.is_null() { Ok(()) } else { runtime.free(address(pointer)) },
    )
}

/// The start and the size of the allocation that holds `pointer`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemGetAddressRange(
    start: Out<hipDeviceptr_t>,
    bytes: Out<usize>,
    pointer: hipDeviceptr_t,
) -> hipError_t {
    Hip::answer("hipMemGetAddressRange", start, |runtime| {
        let range = runtime.allocation(address(pointer))?.buffer.range();
        bytes.set(|| Ok((range.end - range.start) as usize)).map(|()| to_pointer(range.start))
    })
}

/// The number of the device that `pointer` is on, which is the one attribute that is modelled.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipPointerGetAttribute(
    value: *mut c_void,
    attribute: hipPointer_attribute,
    pointer: hipDeviceptr_t,
) -> hipError_t {
    Hip::call("hipPointerGetAttribute", |runtime| {
        if attribute != HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL {
            return fail(Cause::NotSupported, format!("attribute {attribute} is not modelled"));
        }
        let device = runtime.allocation(address(pointer))?.device;
        // SAFETY: HIP's caller passes null or a place for this attribute, which is an `int`.
        unsafe { Out::from_raw(value) }.set(|| Ok(device.number()))
    })
}

/// Lets devices map the memory. It must stay valid until it is unregistered.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipHostRegister(
    host: *mut c_void,
    bytes: usize,
    flags: c_uint,
) -> hipError_t {
    Hip::call("hipHostRegister", |runtime| {
        check_flags(flags, hipHostRegisterPortable | hipHostRegisterMapped)?;
        // SAFETY: HIP's caller keeps the memory valid until it is unregistered.
        unsafe { runtime.register_host(host, bytes) }
    })
}

/// The current device's address for registered memory, which is never the host's address.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipHostGetDevicePointer(
    pointer: Out<*mut c_void>,
    host: *mut c_void,
    flags: c_uint,
) -> hipError_t {
    Hip::answer("hipHostGetDevicePointer", pointer, |runtime| {
        check_flags(flags, 0)?;
        runtime.map_host(current(), host).map(to_pointer)
    })
}

/// Waits for the work of the devices that mapped the memory, and unmaps it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipHostUnregister(host: *mut c_void) -> hipError_t {
    Hip::call("hipHostUnregister", |runtime| runtime.unregister_host(host))
}

/// Copies to the device when the stream gets there. The source must stay valid until then.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpyHtoDAsync(
    to: hipDeviceptr_t,
    from: *mut c_void,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    let (to, from) = (End::Device(address(to)), End::host(from));
    // SAFETY: HIP's caller keeps the source valid until the copy has run.
    Hip::call("hipMemcpyHtoDAsync", |runtime| unsafe {
        runtime.copy((current(), stream.into()), to, from, bytes)
    })
}

/// Copies from the device when the stream gets there. The destination must stay valid until then.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpyDtoHAsync(
    to: *mut c_void,
    from: hipDeviceptr_t,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    let (to, from) = (End::host(to), End::Device(address(from)));
    // SAFETY: HIP's caller keeps the destination valid until the copy has run.
    Hip::call("hipMemcpyDtoHAsync", |runtime| unsafe {
        runtime.copy((current(), stream.into()), to, from, bytes)
    })
}

/// Copies between memory that the stream's device can use, when the stream gets there.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemcpyDtoDAsync(
    to: hipDeviceptr_t,
    from: hipDeviceptr_t,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    let [to, from] = [to, from].map(|pointer| End::Device(address(pointer)));
    // SAFETY: neither end is on the host.
    Hip::call("hipMemcpyDtoDAsync", |runtime| unsafe {
        runtime.copy((current(), stream.into()), to, from, bytes)
    })
}

/// A handle of the allocation that starts at `pointer`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipIpcGetMemHandle(
    handle: Out<hipIpcMemHandle_t>,
    pointer: *mut c_void,
) -> hipError_t {
    Hip::answer("hipIpcGetMemHandle", handle, |runtime| {
        Ok(hipIpcMemHandle_t { reserved: runtime.ipc_handle(address(pointer))? })
    })
}

/// Maps another process's allocation for the current device, at an address of its own.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipIpcOpenMemHandle(
    pointer: Out<*mut c_void>,
    handle: hipIpcMemHandle_t,
    flags: c_uint,
) -> hipError_t {
    Hip::answer("hipIpcOpenMemHandle", pointer, |runtime| {
        require(flags == hipIpcMemLazyEnablePeerAccess, "the flag for peer access is required")?;
        runtime.open_ipc(current(), handle.reserved).map(to_pointer)
    })
}

/// Waits for the device's work, and unmaps what [`hipIpcOpenMemHandle`] gave.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipIpcCloseMemHandle(pointer: *mut c_void) -> hipError_t {
    Hip::call("hipIpcCloseMemHandle", |runtime| runtime.close_ipc(address(pointer)))
}

/// What a stand-in NIC takes for a dma-buf. The function is of the HSA runtime, which HIP loads.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hsa_amd_portable_export_dmabuf(
    pointer: *const c_void,
    bytes: usize,
    file: Out<c_int>,
    offset: Out<u64>,
) -> c_uint {
    /// How far into its dma-buf an allocation lies, since the real runtime cuts many from one.
    const LEAD: u64 = 1 << 16;
    Hip::hsa(|runtime| {
        let at = address(pointer);
        let within = LEAD + at - runtime.allocation(at)?.buffer.address();
        offset.set(|| Ok(within))?;
        file.set(|| runtime.export_dma_buf(at, bytes, within).map(IntoRawFd::into_raw_fd))
    })
}

/// Where a stand-in NIC finds these bytes of device memory, or null. It is no function of HIP.
#[cfg(exported)]
#[unsafe(no_mangle)]
pub extern "C" fn standin_device_bytes(address: u64, len: usize) -> *mut u8 {
    Hip::runtime().ok().and_then(|runtime| runtime.device_bytes(address, len)).unwrap_or_default()
}
