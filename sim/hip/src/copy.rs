//! Copies whose direction follows from their addresses, and filling memory.

use crate::abi::*;
use crate::device::current;
use crate::status::{Hip, Runtime};
use std::ffi::{c_int, c_void};
use wavebell_sim::runtime::ffi::Interface;
use wavebell_sim::runtime::{Handle, Result};

/// # Safety
/// Memory of the host stays valid until the copy has run.
unsafe fn copy(
    runtime: &'static Runtime,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    stream: Handle,
) -> Result {
    let [to, from] = [to.cast_const(), from].map(|pointer| runtime.end_at(current(), pointer));
    // SAFETY: the caller guarantees the host's memory.
    unsafe { runtime.copy((current(), stream), to, from, bytes) }
}

/// # Safety
/// Memory of the host has this many bytes.
pub(crate) unsafe fn copy_and_wait(
    runtime: &'static Runtime,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> Result {
    // SAFETY: the caller guarantees the bytes, and the copy has run when this returns.
    unsafe { copy(runtime, to, from, bytes, Handle::NULL) }?;
    runtime.synchronize_stream((current(), Handle::NULL))
}

/// Copies on the null stream, and waits for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpy(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    _kind: hipMemcpyKind,
) -> hipError_t {
    // SAFETY: HIP's caller passes this many bytes.
    Hip::call("hipMemcpy", |runtime| unsafe { copy_and_wait(runtime, to, from, bytes) })
}

/// Copies when the stream gets there. Memory of the host must stay valid until then.
#[cfg_attr(exported, unsafe(no_mangle))]
pub unsafe extern "C" fn hipMemcpyAsync(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    _kind: hipMemcpyKind,
    stream: hipStream_t,
) -> hipError_t {
    // SAFETY: HIP's caller keeps its memory valid until the copy has run.
    Hip::call("hipMemcpyAsync", |runtime| unsafe { copy(runtime, to, from, bytes, stream.into()) })
}

fn fill(
    name: &str,
    to: *mut c_void,
    pattern: [u8; 4],
    bytes: usize,
    stream: Option<hipStream_t>,
) -> hipError_t {
    let on = (current(), stream.map_or(Handle::NULL, Handle::from));
    Hip::call(name, |runtime| {
        runtime.fill(on, to.addr() as u64, pattern, bytes)?;
        // HIP waits for memory that the host can read, which here is all.
        if stream.is_none() { runtime.synchronize_stream(on) } else { Ok(()) }
    })
}

/// Sets bytes of device memory, and waits for that.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemset(to: *mut c_void, byte: c_int, bytes: usize) -> hipError_t {
    fill("hipMemset", to, [byte as u8; 4], bytes, None)
}

/// Sets bytes of device memory when the stream gets there.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemsetAsync(
    to: *mut c_void,
    byte: c_int,
    bytes: usize,
    stream: hipStream_t,
) -> hipError_t {
    fill("hipMemsetAsync", to, [byte as u8; 4], bytes, Some(stream))
}

/// [`hipMemset`] for words of 32 bits.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemsetD32(to: hipDeviceptr_t, word: c_int, words: usize) -> hipError_t {
    fill("hipMemsetD32", to, word.to_le_bytes(), words.saturating_mul(4), None)
}

/// [`hipMemsetAsync`] for words of 32 bits.
#[cfg_attr(exported, unsafe(no_mangle))]
pub extern "C" fn hipMemsetD32Async(
    to: hipDeviceptr_t,
    word: c_int,
    words: usize,
    stream: hipStream_t,
) -> hipError_t {
    fill("hipMemsetD32Async", to, word.to_le_bytes(), words.saturating_mul(4), Some(stream))
}
