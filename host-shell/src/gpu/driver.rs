//! What HIP and CUDA have in common: copies and launches on a pool of streams.

use super::rdma::Rdma;
use super::{Device, Dispatch, Sequence, Shape, Traits};
use crate::os::lock;
use crate::{Error, Result};
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};

/// One of a runtime's opaque objects, which any thread may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Handle(usize);

impl Handle {
    pub fn new<T>(pointer: *mut T) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// A HIP or CUDA stream of the caller's, for [`Fabric::on_stream`](crate::Fabric::on_stream).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuStream(Handle);

impl GpuStream {
    /// A `hipStream_t`, `cudaStream_t` or `CUstream`. Null is the default stream. The CPU has no
    /// streams, and ignores it.
    ///
    /// # Safety
    /// It is a stream of the GPU that it is used with, and outlives its use.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(Handle::new(stream))
    }
}

/// The text of a C string that a runtime has written into `bytes`.
pub(super) fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

/// The largest block that a kernel can have, and the usual reason for that.
pub(super) struct BlockLimit {
    pub threads: u32,
    /// The registers of each thread.
    pub registers: u32,
}

/// The calls of a vendor's runtime, for one GPU with its code loaded. Any thread may make them,
/// and each leaves that thread's current device or context as it was.
pub(super) trait Runtime: Rdma + Send + Sync + 'static {
    fn traits(&self) -> &Traits;
    fn alloc(&self, len: usize) -> Result<u64>;
    fn free(&self, address: u64) -> Result<()>;
    fn map(&self, host: *mut u8, len: usize) -> Result<u64>;
    fn unmap(&self, host: *mut u8) -> Result<()>;
    /// A stream that does not wait for the default one.
    fn create_stream(&self) -> Result<Handle>;
    fn destroy_stream(&self, stream: Handle) -> Result<()>;
    fn is_idle(&self, stream: Handle) -> Result<bool>;
    fn synchronize(&self, stream: Handle) -> Result<()>;
    /// Copies on `stream`, and waits for it.
    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()>;
    /// Copies on `stream`, and waits for it.
    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()>;
    fn function(&self, symbol: &str) -> Result<Option<Handle>>;
    fn resident_blocks(&self, function: Handle, threads: u32) -> Result<u32>;
    fn block_limit(&self, function: Handle) -> Result<BlockLimit>;
    fn launch(
        &self,
        stream: Handle,
        function: Handle,
        shape: Shape,
        parameters: &mut [*mut c_void],
    ) -> Result<()>;
}

pub(super) struct Driver<R: Runtime> {
    runtime: R,
    /// Streams share a few hardware queues, where one may stand behind another's waiting kernel.
    /// So there are only ever as many as are in use at once.
    idle_streams: Mutex<Vec<Handle>>,
}

impl<R: Runtime> Driver<R> {
    pub fn new(runtime: R) -> Self {
        Self { runtime, idle_streams: Mutex::default() }
    }

    fn take_stream(&self) -> Result<Handle> {
        let idle = lock(&self.idle_streams).pop();
        idle.map_or_else(|| self.runtime.create_stream(), Ok)
    }

    fn on_stream(&self, work: impl FnOnce(Handle) -> Result<()>) -> Result<()> {
        let stream = self.take_stream()?;
        let result = work(stream);
        lock(&self.idle_streams).push(stream);
        result
    }

    fn function(&self, symbol: &str) -> Result<Handle> {
        self.runtime.function(symbol)?.ok_or_else(|| {
            Error::Gpu(format!(
                "the GPU's code has no kernel {symbol}: build it from the same source, and for this NIC family"
            ))
        })
    }
}

impl<R: Runtime> Device for Driver<R> {
    fn traits(&self) -> &Traits {
        self.runtime.traits()
    }

    fn alloc(&self, len: usize) -> Result<u64> {
        self.runtime.alloc(len)
    }

    fn free(&self, address: u64, _: usize) {
        // It fails only on a device that is lost, with all its memory.
        let _ = self.runtime.free(address);
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        self.on_stream(|stream| self.runtime.write(stream, address, bytes))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.on_stream(|stream| self.runtime.read(stream, address, bytes))
    }

    fn map(&self, host: *mut u8, len: usize) -> Result<u64> {
        self.runtime.map(host, len)
    }

    fn unmap(&self, host: *mut u8) {
        let _ = self.runtime.unmap(host);
    }

    fn rdma(&self) -> Option<&dyn Rdma> {
        Some(&self.runtime)
    }

    fn resident_blocks(&self, dispatch: &Dispatch) -> Result<u32> {
        let (function, wanted) = (self.function(&dispatch.symbol)?, dispatch.shape.threads);
        let BlockLimit { threads, registers } = self.runtime.block_limit(function)?;
        if wanted > threads {
            let problem = format!(
                "{} takes {registers} registers a thread, and with those and its launch bounds a \
                 block has at most {threads} threads on {}, not {wanted}",
                dispatch.symbol,
                self.traits().name
            );
            return Err(Error::setting("shape", problem));
        }
        self.runtime.resident_blocks(function, wanted)
    }

    fn has_kernel(&self, symbol: &str) -> bool {
        self.function(symbol).is_ok()
    }

    fn launch_on(&self, stream: GpuStream, mut dispatch: Dispatch) -> Result<()> {
        let function = self.function(&dispatch.symbol)?;
        let mut pointers = dispatch.parameters.0.each_mut().map(|word| (&raw mut *word).cast());
        self.runtime.launch(stream.0, function, dispatch.shape, &mut pointers)
    }

    fn sequence(self: Arc<Self>, callers: Option<GpuStream>) -> Result<Box<dyn Sequence>> {
        let stream = callers.map_or_else(|| self.take_stream(), |stream| Ok(stream.0))?;
        Ok(Box::new(OnStream { driver: self, stream, is_pooled: callers.is_none() }))
    }
}

impl<R: Runtime> Drop for Driver<R> {
    fn drop(&mut self) {
        for stream in lock(&self.idle_streams).drain(..) {
            let _ = self.runtime.destroy_stream(stream);
        }
    }
}

struct OnStream<R: Runtime> {
    driver: Arc<Driver<R>>,
    stream: Handle,
    is_pooled: bool,
}

impl<R: Runtime> Sequence for OnStream<R> {
    fn push(&mut self, dispatch: Dispatch) -> Result<()> {
        self.driver.launch_on(GpuStream(self.stream), dispatch)
    }

    fn is_done(&mut self) -> Result<bool> {
        self.driver.runtime.is_idle(self.stream)
    }

    /// The runtimes' own wait spins, on a core that a soft NIC may need.
    fn wait(&mut self) -> Result<()> {
        let mut turns = crate::os::POLLS_BEFORE_SLEEP;
        while !self.is_done()? {
            crate::os::back_off(turns);
            turns = turns.saturating_add(1);
        }
        self.driver.runtime.synchronize(self.stream)
    }
}

impl<R: Runtime> Drop for OnStream<R> {
    fn drop(&mut self) {
        let _ = self.wait();
        lock(&self.driver.idle_streams).extend(self.is_pooled.then_some(self.stream));
    }
}
