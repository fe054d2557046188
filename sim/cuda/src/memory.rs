//! Device memory, registered host memory, copies and IPC.

use crate::abi::*;
use crate::context::current;
use crate::status::Cuda;
use crate::stream::on;
use std::ffi::{c_uint, c_ulonglong, c_void};
use std::os::fd::IntoRawFd;
use wavebell_sim::MemoryKind;
use wavebell_sim::runtime::ffi::{Interface, Out};
use wavebell_sim::runtime::{AllocationInfo, Cause, End, check_flags, fail, require};

/// Device memory, full of noise. The host cannot dereference the address.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemAlloc_v2(address: Out<CUdeviceptr>, bytes: usize) -> CUresult {
    Cuda::answer("cuMemAlloc", address, |runtime| {
        require(bytes > 0, "the size is zero")?;
        runtime.allocate(current()?, MemoryKind::Device, bytes)
    })
}

/// Waits for the device's work, as the driver does, and frees the memory.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemFree_v2(address: CUdeviceptr) -> CUresult {
    Cuda::call("cuMemFree", |runtime| current().and_then(|_| runtime.free(address)))
}

/// The device, the start or the size of the allocation that holds `address`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuPointerGetAttribute(
    value: *mut c_void,
    attribute: CUpointer_attribute,
    address: CUdeviceptr,
) -> CUresult {
    Cuda::call("cuPointerGetAttribute", |runtime| {
        let AllocationInfo { device, buffer } = runtime.allocation(address)?;
        // SAFETY: the driver's caller passes null or a place of the attribute's type.
        unsafe {
            match attribute {
                CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
                    Out::from_raw(value).set(|| Ok(device.number()))
                }
                CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => {
                    Out::from_raw(value).set(|| Ok(buffer.address()))
                }
                CU_POINTER_ATTRIBUTE_RANGE_SIZE => Out::from_raw(value)
                    .set(|| Ok((buffer.range().end - buffer.address()) as usize)),
                _ => fail(Cause::NotSupported, format!("attribute {attribute} is not modelled")),
            }
        }
    })
}

/// The start and the size of the allocation or the mapping that holds `address`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemGetAddressRange_v2(
    start: Out<CUdeviceptr>,
    bytes: Out<usize>,
    address: CUdeviceptr,
) -> CUresult {
    Cuda::answer("cuMemGetAddressRange", start, |runtime| {
        let range = current().and_then(|_| runtime.allocation(address))?.buffer.range();
        bytes.set(|| Ok((range.end - range.start) as usize)).map(|()| range.start)
    })
}

/// Takes `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`, which changes nothing, since only asynchronous copies
/// are modelled.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuPointerSetAttribute(
    value: *const c_void,
    attribute: CUpointer_attribute,
    address: CUdeviceptr,
) -> CUresult {
    Cuda::call("cuPointerSetAttribute", |runtime| {
        runtime.allocation(address)?;
        require(
            !value.is_null() && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
            "that cannot be set",
        )
    })
}

/// Lets devices map the memory. It must stay valid until it is unregistered.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemHostRegister_v2(
    host: *mut c_void,
    bytes: usize,
    flags: c_uint,
) -> CUresult {
    Cuda::call("cuMemHostRegister", |runtime| {
        current()?;
        check_flags(
            flags,
            CU_MEMHOSTREGISTER_PORTABLE
                | CU_MEMHOSTREGISTER_DEVICEMAP
                | CU_MEMHOSTREGISTER_IOMEMORY,
        )?;
        if flags & CU_MEMHOSTREGISTER_IOMEMORY != 0 && crate::device::is_off("PEER_MAPPING") {
            return fail(Cause::NotSupported, "I/O memory needs PeerMappingOverride");
        }
        // SAFETY: the driver's caller keeps the memory valid until it is unregistered.
        unsafe { runtime.register_host(host, bytes) }
    })
}

/// The current device's address for registered memory, which is never the host's address.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemHostGetDevicePointer_v2(
    address: Out<CUdeviceptr>,
    host: *mut c_void,
    flags: c_uint,
) -> CUresult {
    Cuda::answer("cuMemHostGetDevicePointer", address, |runtime| {
        check_flags(flags, 0)?;
        runtime.map_host(current()?, host)
    })
}

/// Waits for the work of the devices that mapped the memory, and unmaps it.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemHostUnregister(host: *mut c_void) -> CUresult {
    Cuda::call("cuMemHostUnregister", |runtime| {
        current().and_then(|_| runtime.unregister_host(host))
    })
}

/// Copies to the device when the stream gets there. The source must stay valid until then.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: CUdeviceptr,
    from: *const c_void,
    bytes: usize,
    stream: CUstream,
) -> CUresult {
    // SAFETY: the driver's caller keeps the source valid until the copy has run.
    Cuda::call("cuMemcpyHtoDAsync", |runtime| unsafe {
        runtime.copy(on(stream)?, End::Device(to), End::host(from), bytes)
    })
}

/// Copies from the device when the stream gets there. The destination must stay valid until then.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut c_void,
    from: CUdeviceptr,
    bytes: usize,
    stream: CUstream,
) -> CUresult {
    // SAFETY: the driver's caller keeps the destination valid until the copy has run.
    Cuda::call("cuMemcpyDtoHAsync", |runtime| unsafe {
        runtime.copy(on(stream)?, End::host(to), End::Device(from), bytes)
    })
}

/// Copies between memory that the stream's device can use, when the stream gets there.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuMemcpyDtoDAsync_v2(
    to: CUdeviceptr,
    from: CUdeviceptr,
    bytes: usize,
    stream: CUstream,
) -> CUresult {
    // SAFETY: neither end is on the host.
    Cuda::call("cuMemcpyDtoDAsync", |runtime| unsafe {
        runtime.copy(on(stream)?, End::Device(to), End::Device(from), bytes)
    })
}

/// A handle of the allocation that starts at `address`.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuIpcGetMemHandle(handle: Out<CUipcMemHandle>, address: CUdeviceptr) -> CUresult {
    Cuda::answer("cuIpcGetMemHandle", handle, |runtime| {
        current()?;
        Ok(CUipcMemHandle { reserved: runtime.ipc_handle(address)? })
    })
}

/// Maps another process's allocation in the current context, which counts how often it is opened.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuIpcOpenMemHandle_v2(
    address: Out<CUdeviceptr>,
    handle: CUipcMemHandle,
    flags: c_uint,
) -> CUresult {
    Cuda::answer("cuIpcOpenMemHandle", address, |runtime| {
        require(
            flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
            "the flag for peer access is required",
        )?;
        runtime.open_ipc(current()?, handle.reserved)
    })
}

/// Undoes one [`cuIpcOpenMemHandle_v2`]. The last waits for the device's work.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn cuIpcCloseMemHandle(address: CUdeviceptr) -> CUresult {
    Cuda::call("cuIpcCloseMemHandle", |runtime| current().and_then(|_| runtime.close_ipc(address)))
}

/// What a stand-in NIC takes for a dma-buf of whole pages.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn cuMemGetHandleForAddressRange(
    file: *mut c_void,
    address: CUdeviceptr,
    bytes: usize,
    kind: CUmemRangeHandleType,
    flags: c_ulonglong,
) -> CUresult {
    const PAGE: u64 = 4096;
    // SAFETY: the driver's caller passes null or a place for a file descriptor.
    Cuda::answer("cuMemGetHandleForAddressRange", unsafe { Out::from_raw(file) }, |runtime| {
        current()?;
        require(
            kind == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && flags == 0,
            "only a plain dma-buf is modelled",
        )?;
        require((address | bytes as u64).is_multiple_of(PAGE), "the range is not of whole pages")?;
        runtime.export_dma_buf(address, bytes, 0).map(IntoRawFd::into_raw_fd)
    })
}

/// Where a stand-in NIC finds these bytes of device memory, or null. It is no function of the driver.
#[cfg(exported)]
#[unsafe(no_mangle)]
pub extern "C" fn standin_device_bytes(address: u64, len: usize) -> *mut u8 {
    Cuda::runtime().ok().and_then(|runtime| runtime.device_bytes(address, len)).unwrap_or_default()
}
