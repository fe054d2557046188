//! Device memory, registered host memory, and copies between them.

use super::{answer, call, check_flags, require};
use crate::abi::*;
use crate::device::Command;
use crate::runtime::{Handle, Registration, Result, Runtime, fail};
use std::ffi::{c_uint, c_void};
use std::ptr::{with_exposed_provenance_mut, without_provenance_mut};
use wavebell_gfx942::{Buffer, MemoryKind};

/// The size of each device's memory.
const DEVICE_BYTES: u64 = 4 << 30;

fn device_pointer(address: u64) -> hipDeviceptr_t {
    without_provenance_mut(address as usize)
}

pub(super) fn allocate(runtime: &Runtime, kind: MemoryKind, bytes: usize) -> Result<*mut c_void> {
    let mut state = runtime.current().lock();
    let used: u64 =
        state.allocations.iter().map(|buffer| buffer.range().end - buffer.address()).sum();
    if bytes as u64 > DEVICE_BYTES - used {
        return fail(hipErrorOutOfMemory, format!("{bytes} bytes do not fit beside {used}"));
    }
    if bytes == 0 {
        return Ok(std::ptr::null_mut());
    }
    let buffer = state.gpu.allocate(kind, bytes);
    state.allocations.push(buffer.clone());
    Ok(device_pointer(buffer.address()))
}

/// Device memory, full of noise. The host cannot dereference the address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipMalloc(pointer: *mut *mut c_void, bytes: usize) -> hipError_t {
    // SAFETY: the caller passes a place for the result.
    unsafe { answer("hipMalloc", pointer, |runtime| allocate(runtime, MemoryKind::Device, bytes)) }
}

/// Waits until the device is idle, as HIP does, and frees the memory.
#[unsafe(no_mangle)]
pub extern "C" fn hipFree(pointer: *mut c_void) -> hipError_t {
    call("hipFree", |runtime| {
        let is_it = |buffer: &Buffer| buffer.address() == pointer.addr() as u64;
        let owner =
            runtime.devices.iter().find(|device| device.lock().allocations.iter().any(is_it));
        match owner {
            Some(device) => {
                let state = &mut *device.lock_idle();
                state
                    .allocations
                    .extract_if(.., |buffer| is_it(buffer))
                    .for_each(|buffer| state.gpu.free(&buffer));
                Ok(())
            }
            None if pointer.is_null() => Ok(()),
            None => {
                fail(hipErrorInvalidDevicePointer, format!("{pointer:p} is no live allocation"))
            }
        }
    })
}

/// Lets devices map the memory. It must stay valid until it is unregistered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipHostRegister(
    host: *mut c_void,
    bytes: usize,
    flags: c_uint,
) -> hipError_t {
    call("hipHostRegister", |runtime| {
        check_flags(flags, hipHostRegisterPortable | hipHostRegisterMapped)?;
        let start = host.expose_provenance();
        require(
            start != 0 && bytes != 0 && bytes <= usize::MAX - start,
            "the range is null, empty or too long",
        )?;
        let (host, mut registrations) = (start..start + bytes, runtime.registrations());
        if let Some(other) = registrations
            .iter()
            .find(|other| other.host.start < host.end && host.start < other.host.end)
        {
            return fail(
                hipErrorHostMemoryAlreadyRegistered,
                format!("{host:#x?} overlaps {:#x?}", other.host),
            );
        }
        registrations.push(Registration { host, mappings: Vec::new() });
        Ok(())
    })
}

/// The current device's address for registered memory, which is never the host's address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipHostGetDevicePointer(
    pointer: *mut *mut c_void,
    host: *mut c_void,
    flags: c_uint,
) -> hipError_t {
    let translate = |runtime: &'static Runtime| {
        check_flags(flags, 0)?;
        let (device, mut registrations) = (runtime.current(), runtime.registrations());
        let Some(found) = registrations.iter_mut().find(|found| found.host.contains(&host.addr()))
        else {
            return fail(hipErrorInvalidValue, format!("{host:p} is not registered"));
        };
        let index =
            found.mappings.iter().position(|(mapped, _)| mapped.is(device)).unwrap_or_else(|| {
                let start = with_exposed_provenance_mut(found.host.start);
                // SAFETY: registered memory stays valid until `hipHostUnregister`, which frees the mapping.
                found
                    .mappings
                    .push((device, unsafe { device.lock().gpu.map_host(start, found.host.len()) }));
                found.mappings.len() - 1
            });
        Ok(device_pointer(
            found.mappings[index].1.address() + (host.addr() - found.host.start) as u64,
        ))
    };
    // SAFETY: the caller passes a place for the result.
    unsafe { answer("hipHostGetDevicePointer", pointer, translate) }
}

/// Waits until the devices that mapped the memory are idle, and unmaps it.
#[unsafe(no_mangle)]
pub extern "C" fn hipHostUnregister(host: *mut c_void) -> hipError_t {
    call("hipHostUnregister", |runtime| {
        let found =
            runtime.registrations().extract_if(.., |found| found.host.start == host.addr()).next();
        let Some(registration) = found else {
            return fail(
                hipErrorHostMemoryNotRegistered,
                format!("no registration starts at {host:p}"),
            );
        };
        registration
            .mappings
            .iter()
            .for_each(|(device, buffer)| device.lock_idle().gpu.free(buffer));
        Ok(())
    })
}

/// Queues `copy`, which gets the buffer and offset behind a device pointer, and the host's pointer.
fn queue_copy(
    runtime: &Runtime,
    stream: hipStream_t,
    (pointer, host, bytes): (hipDeviceptr_t, *mut c_void, usize),
    copy: impl FnOnce(&Buffer, usize, *mut u8) + Send + 'static,
) -> Result {
    let (stream, address) = (Handle::of(stream), pointer.addr() as u64);
    let device = runtime.stream(stream)?;
    if bytes == 0 {
        return Ok(());
    }
    let holds = |buffer: &Buffer| {
        buffer.range().contains(&address) && bytes as u64 <= buffer.range().end - address
    };
    let mut buffers = device.lock().allocations.clone();
    for (mapped, buffer) in runtime.registrations().iter().flat_map(|found| &found.mappings) {
        buffers.extend(mapped.is(device).then(|| buffer.clone()));
    }
    let is_device_pointer =
        buffers.iter().any(|buffer| buffer.range().contains(&(host.addr() as u64)));
    require(!host.is_null() && !is_device_pointer, "the host pointer is null or a device pointer")?;
    let Some(buffer) = buffers.into_iter().find(holds) else {
        return fail(
            hipErrorInvalidValue,
            format!("{bytes} bytes at {pointer:p} are not memory of the stream's device"),
        );
    };
    let (offset, host) = ((address - buffer.address()) as usize, host.expose_provenance());
    device.enqueue(
        stream,
        Command::Copy(Box::new(move || copy(&buffer, offset, with_exposed_provenance_mut(host)))),
    )
}

/// Copies to the device when the stream gets there. The source must stay valid until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipMemcpyHtoDAsync(
    to: hipDeviceptr_t,
    from: *mut c_void,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    call("hipMemcpyHtoDAsync", |runtime| {
        queue_copy(runtime, stream, (to, from, bytes), move |buffer, offset, from| {
            // SAFETY: the caller keeps the source readable and unchanged until the copy has run.
            buffer.write_bytes(offset, unsafe { std::slice::from_raw_parts(from, bytes) });
        })
    })
}

/// Copies from the device when the stream gets there. The destination must stay valid until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipMemcpyDtoHAsync(
    to: *mut c_void,
    from: hipDeviceptr_t,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    call("hipMemcpyDtoHAsync", |runtime| {
        queue_copy(runtime, stream, (from, to, bytes), move |buffer, offset, to| {
            // SAFETY: the caller keeps the destination writable and untouched until the copy has
            // run. It may be uninitialised, so it is zeroed before it becomes a slice.
            let to = unsafe {
                to.write_bytes(0, bytes);
                std::slice::from_raw_parts_mut(to, bytes)
            };
            buffer.read_bytes(offset, to);
        })
    })
}
