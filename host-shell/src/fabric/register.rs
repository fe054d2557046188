//! Buffers of the caller's own memory.
#![allow(unsafe_code)]

use super::{Access, Buffer, Fabric};
use crate::Result;
use crate::config::within;
use crate::gpu::Memory;
use crate::limits::MAX_BUFFER_BYTES;

impl Fabric {
    /// Registers the caller's own `len` bytes at `start`, together with all ranks. Their sizes may
    /// differ, and they keep their contents. If one rank's are refused, all are.
    ///
    /// `start` is an address in kernels, with any alignment: on a GPU a device pointer, anywhere
    /// within an allocation, and on the CPU ordinary memory.
    ///
    /// ```
    /// use wavebell::{Config, Gpu};
    ///
    /// wavebell::run_threads(2, &Gpu::cpu(), &Config::default(), |fabric| {
    ///     let mut bytes = vec![7u8; 100];
    ///     // SAFETY: the bytes are left alone until they have been freed.
    ///     let buffer = unsafe { fabric.register(bytes.as_mut_ptr().add(10), 80) }?;
    ///     buffer.write(0, &[8u8])?;
    ///     fabric.free(buffer)?;
    ///     assert_eq!(bytes[9..12], [7, 8, 7]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), wavebell::Error>(())
    /// ```
    ///
    /// # Safety
    /// The bytes stay readable and writable, and no Rust reference to them is used while a peer or
    /// a kernel may write them. That lasts until [`free`](Self::free) or [`close`](Self::close)
    /// returns `Ok`, or else until all ranks' fabrics have been dropped. The [`Buffer`] is not used
    /// once the bytes are gone.
    pub unsafe fn register(&mut self, start: *mut u8, len: u64) -> Result<Buffer> {
        let memory = within("size", len, 0, MAX_BUFFER_BYTES).and_then(|()| match len {
            // A NIC registers at least one byte.
            0 => self.new_memory(0),
            // SAFETY: the caller's promise.
            _ => unsafe { Memory::lent(&self.gpu, start, len as usize) },
        });
        self.adopt(memory, Access::Full)
    }
}
