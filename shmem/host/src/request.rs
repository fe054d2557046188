//! The host's one-sided calls, waits and collectives, which a kernel makes for it.

use crate::connection::{Connection, STAGING_BYTES};
use crate::pe::Runtime;
use bytemuck::Zeroable;
use wavebell::layout::Element;
use wavebell::{Error, GpuStream, Result, Shape};
use wavebell_shmem_device::{Call, KernelArgs, Request};

/// The fewest bytes that are worth a block, and the most blocks that share a put or a get.
const BLOCK_BYTES: u64 = 64 << 10;
const TRANSFER_BLOCKS: u64 = 32;

fn shape(request: &Request) -> Shape {
    match request.call {
        Call::PUT | Call::GET => {
            Shape::new((request.len / BLOCK_BYTES).clamp(1, TRANSFER_BLOCKS) as u32, 256)
        }
        Call::PUT_SIGNAL | Call::COLLECTIVE => Shape::new(1, 256),
        _ => Shape::new(1, 64),
    }
    .independent()
}

impl Connection {
    /// Puts the call on the program's `stream`.
    pub fn enqueue(&self, request: Request, stream: GpuStream) -> Result<()> {
        let args = KernelArgs { request, state: self.state_on_gpu.as_ptr() as u64, result: 0 };
        let args = bytemuck::bytes_of(&args);
        self.context().launch_for_caller(Request::KERNEL, shape(&request), args, stream)
    }

    /// Makes a call whose memory the GPU can reach, and waits for its result.
    fn launch(&self, request: Request) -> Result<u64> {
        let (state, result) = (self.state_on_gpu.as_ptr() as u64, self.result.as_ptr() as u64);
        let args = KernelArgs { request, state, result };
        self.context().launch_by_name(
            Request::KERNEL,
            shape(&request),
            bytemuck::bytes_of(&args),
            None,
        )?;
        self.watched.wait();
        Ok(self.result.to_vec()?[0])
    }

    /// Completes what this PE has sent, and waits for all PEs to do so.
    pub fn barrier(&self) -> Result<()> {
        self.launch(Request { call: Call::QUIET, ..Request::zeroed() })?;
        Ok(self.context().job().barrier()?)
    }

    /// # Safety
    /// Both have `len` bytes, of the host or of the GPU.
    unsafe fn copy(&self, to: u64, from: u64, len: u64) -> Result<()> {
        // SAFETY: the caller guarantees the bytes.
        let status = unsafe { (self.runtime.copy)(to as _, from as _, len as usize) };
        Runtime::check(status, "copy the memory of a call")
    }

    /// Makes the call, and waits for its result. Its memory here may be the host's.
    ///
    /// # Safety
    /// Those of its pointers that need not be symmetric are valid for what the call does.
    pub unsafe fn run(&self, request: Request) -> Result<u64> {
        let is_symmetric = |address| request.len == 0 || self.bytes_from(address) != 0;
        // SAFETY: the caller guarantees the request's memory.
        unsafe {
            match request.call {
                Call::PUT | Call::PUT_SIGNAL if !is_symmetric(request.from) => self.staged(request),
                Call::GET if !is_symmetric(request.to) => self.staged(request),
                Call::WAIT | Call::TEST => self.wait(request),
                _ => self.launch(request),
            }
        }
    }

    /// A put or a get in pieces, through the staging memory.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn staged(&self, request: Request) -> Result<u64> {
        let stage = self.staging.as_ptr() as u64;
        for start in (0..request.len).step_by(STAGING_BYTES as usize) {
            let len = STAGING_BYTES.min(request.len - start);
            let (to, from) = (request.to + start, request.from + start);
            // SAFETY: the caller guarantees its own bytes, and the staging memory has as many.
            unsafe {
                if request.call == Call::GET {
                    self.launch(Request { to: stage, from, len, ..request })?;
                    self.copy(to, stage, len)?;
                } else {
                    let call = if start + len == request.len { request.call } else { Call::PUT };
                    self.copy(stage, from, len)?;
                    self.launch(Request { call, to, from: stage, len, ..request })?;
                }
            }
        }
        Ok(0)
    }

    /// A wait, whose values, status and indices go through the staging memory.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn wait(&self, request: Request) -> Result<u64> {
        const MOST: u64 = STAGING_BYTES / 24;
        let Request { len, from, signal, other, .. } = request;
        if len > MOST && from | signal | other != 0 {
            return Err(Error::setting(
                "wait",
                format!("the host takes arrays of {MOST} words, not {len}"),
            ));
        }
        let staged = |array: u64, part: u64| match array {
            0 => 0,
            _ => self.staging.as_ptr() as u64 + part * 8 * MOST,
        };
        let size = Element::numbered(request.element as u8).map_or(0, Element::size);
        let on_gpu = Request {
            from: staged(from, 0),
            signal: staged(signal, 1),
            other: staged(other, 2),
            ..request
        };
        // SAFETY: the caller guarantees an item for each word in each array that it gives.
        unsafe {
            for (to, from, size) in [(on_gpu.from, from, size), (on_gpu.signal, signal, 4)] {
                self.copy(to, from, if from == 0 { 0 } else { len * size })?;
            }
            let result = self.launch(on_gpu)?;
            self.copy(other, on_gpu.other, if other == 0 { 0 } else { 8 * result.min(len) })?;
            Ok(result)
        }
    }
}
