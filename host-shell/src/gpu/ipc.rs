//! The calls of a GPU's runtime for sharing its memory between processes and between GPUs.

use super::Gpu;
use super::driver::{Handle, Runtime};
use super::virtual_memory::VirtualMemory;
use crate::Result;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The handle with which another process opens an allocation. HIP's and CUDA's have the same size.
pub(crate) type IpcHandle = [u8; 64];

/// The calls of a GPU's runtime for memory that is the caller's or another rank's.
pub(crate) trait Ipc: VirtualMemory {
    /// The GPU's number in this process.
    fn ordinal(&self) -> i32;
    /// The addresses of the allocation that holds `address`, and the number of its GPU.
    fn allocation(&self, address: u64) -> Result<(Range<u64>, i32)>;
    /// Exports the allocation that begins at `start`.
    fn ipc_handle(&self, start: u64) -> Result<IpcHandle>;
    /// Opens another process's allocation, and returns its start.
    fn open_ipc(&self, handle: IpcHandle) -> Result<u64>;
    fn close_ipc(&self, start: u64) -> Result<()>;
    /// Lets kernels use this process's memory on another GPU, for good.
    fn enable_peer(&self, ordinal: i32) -> Result<()>;
    /// Whether atomics on the memory of the GPU at `pci_address` are atomic with that GPU's own.
    fn has_atomics_with(&self, pci_address: &CStr) -> bool;
    /// Times `times` of the runtime's copies of `len` bytes of device memory.
    fn copy(&self, to: u64, from: u64, len: usize, times: u32) -> Result<Duration>;
}

/// Times `times` calls of `enqueue` on a stream of their own, after one that warms it up.
pub(super) fn repeat(
    runtime: &impl Runtime,
    times: u32,
    enqueue: impl Fn(Handle) -> Result<()>,
) -> Result<Duration> {
    let stream = runtime.create_stream()?;
    let run = |times| {
        let start = Instant::now();
        let queued = (0..times).try_for_each(|_| enqueue(stream));
        queued.and(runtime.synchronize(stream)).map(|()| start.elapsed())
    };
    let time = run(1).and_then(|_| run(times));
    runtime.destroy_stream(stream).and(time)
}

impl Gpu {
    /// Whether both are clones of the same `Gpu`.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.device, &other.device)
    }

    /// Times the platform's own copy between two addresses of kernels, `times` times in a row.
    ///
    /// # Safety
    /// Both have `len` bytes, which nothing else uses meanwhile.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn copy(
        &self,
        to: u64,
        from: u64,
        len: usize,
        times: u32,
    ) -> Result<Duration> {
        if let Some(runtime) = self.device.rdma() {
            return runtime.copy(to, from, len, times);
        }
        let [to, from] = [to, from].map(|at| std::ptr::with_exposed_provenance_mut::<u8>(at as _));
        let start = Instant::now();
        // SAFETY: the caller guarantees `len` bytes at both addresses, which are the host's on the
        // CPU.
        (0..times).for_each(|_| unsafe { std::hint::black_box(to).copy_from(from, len) });
        Ok(start.elapsed())
    }
}
