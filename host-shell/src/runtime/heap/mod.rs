//! The symmetric heap.

mod array;
mod moe;
mod space;
mod team;

pub use array::{Held, Symmetric};
pub use moe::MoeShape;

use super::{Buffer, Context};
use crate::gpu::MappedMemory;
use crate::limits::MAX_BUFFER_BYTES;
use crate::memory::Memory;
use crate::os::SharedMemory;
use crate::{Access, Error, Result};
use bytemuck::Pod;
use space::Space;
use std::fs::File;
use std::sync::Arc;
use wavebell_core::Sym;

/// Arrays start on a multiple of this, so that no two share a cache line.
const ALIGNMENT: u64 = 256;
/// The least that the heap grows by.
const SEGMENT: u64 = 4 << 20;

/// A memory region from which arrays are allocated.
pub(super) struct Segment {
    buffer: Buffer,
    space: Space,
    /// The bytes from here on have never been given out, and are still zero.
    fresh: u64,
}

/// The symmetric heap: arrays that every rank has at the same offset. It grows and shrinks as
/// needed.
///
/// Its calls are collective: every rank makes the same ones in the same order, with the same sizes.
/// Sizes that differ are an error on every rank.
///
/// ```
/// use wavebell::{Config, Gpu, Net, Nic, Rank, Shape, Sym, kernel};
///
/// /// Every rank enters its number in its own place at rank 0.
/// fn enrol<N: Nic>(net: Net<N>, list: Sym<u32>) -> wavebell_core::Result<()> {
///     let root = net.peer(Rank(0))?;
///     root.put_value(list.at(net.rank().0.into())?, 100 + net.rank().0)?;
///     root.quiet()
/// }
/// kernel!(Enrol = enrol(Sym<u32>));
///
/// let lists = wavebell::run_threads(3, &Gpu::cpu(), &Config::default(), |fabric| {
///     let list = fabric.heap().alloc::<u32>(3)?;
///     fabric.launch(Enrol, Shape::new(1, 1), list.sym())?;
///     fabric.job().barrier()?;
///     list.to_vec()
/// })?;
/// assert_eq!(lists[0], [100, 101, 102]);
/// # Ok::<(), wavebell::Error>(())
/// ```
#[doc(alias = "symmetric heap")]
pub struct Heap<'c> {
    context: &'c Context,
}

impl Context {
    /// The symmetric heap.
    pub fn heap(&self) -> Heap<'_> {
        Heap { context: self }
    }
}

/// The bytes that an array of `bytes` takes.
fn footprint(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

impl Heap<'_> {
    /// Checks that the ranks ask for the same, and allocates the scratch memory if there is none.
    fn prepare<T>(&self, bytes: u64) -> Result<()> {
        const { assert!(align_of::<T>() as u64 <= ALIGNMENT) };
        self.context.job.agree(&[("item size", size_of::<T>() as u64), ("size", bytes)])?;
        if bytes > MAX_BUFFER_BYTES {
            let problem = format!("an array has at most {MAX_BUFFER_BYTES} bytes");
            return Err(Error::setting("size", problem));
        }
        self.context.allocator().reserve_scratch()
    }

    /// Keeps the regions few, for kernels that search them for each pointer: the heap grows by at least
    /// `segment` bytes, and an array gets no region of its own.
    #[doc(hidden)]
    pub fn use_for_pointers(&mut self, segment: u64) -> Result<()> {
        self.context.job.agree(&[("heap size", segment)])?;
        self.context.allocator().state.pointer_segment = Some(footprint(segment));
        Ok(())
    }

    /// Allocates `len` zeroed items. Kernels may be running.
    #[doc(alias = "shmem_malloc", alias = "shmem_calloc")]
    pub fn alloc<T: Pod>(&mut self, len: u64) -> Result<Symmetric<T>> {
        let bytes = len.saturating_mul(size_of::<T>() as u64);
        self.prepare::<T>(bytes)?;
        let (mut allocator, bytes) = (self.context.allocator(), footprint(bytes));
        let (segment, start) = loop {
            let mut segments = allocator.state.segments.iter_mut().enumerate();
            match segments.find_map(|(at, segment)| Some((at, segment.space.take(bytes)?))) {
                Some((at, start)) => break (&mut allocator.state.segments[at], start),
                None => {
                    let least = allocator.state.pointer_segment.unwrap_or(SEGMENT);
                    let buffer = allocator.alloc(bytes.max(least), Access::Full)?;
                    let space = Space::new(buffer.len());
                    allocator.state.segments.push(Segment { buffer, space, fresh: 0 });
                }
            }
        };
        let used = start..segment.fresh.clamp(start, start + bytes);
        let zeroes = vec![0u8; SEGMENT.min(used.end - start) as usize];
        for offset in used.clone().step_by(SEGMENT as usize) {
            segment.buffer.write(offset, &zeroes[..SEGMENT.min(used.end - offset) as usize])?;
        }
        segment.fresh = segment.fresh.max(start + bytes);
        let buffer = Buffer { memory: Arc::clone(&segment.buffer.memory), ..segment.buffer };
        let region = match allocator.state.pointer_segment {
            Some(_) => buffer.region,
            None => allocator.state.regions.add_array(buffer.region)?,
        };
        allocator.publish()?;
        // No peer writes the array before it has been cleared.
        self.context.job.barrier()?;
        Ok(Symmetric { sym: Sym::new(region, start, len), buffer })
    }

    /// Makes an array of the caller's own `len` items at `start`, as [`Context::register`] makes a
    /// buffer. They keep their values.
    ///
    /// # Safety
    /// As for [`Context::register`].
    #[allow(unsafe_code)]
    pub unsafe fn register<T: Pod>(&mut self, start: *mut T, len: u64) -> Result<Symmetric<T>> {
        let bytes = len.saturating_mul(size_of::<T>() as u64);
        self.prepare::<T>(bytes)?;
        let problem = || format!("{start:p} is not aligned to {} bytes", align_of::<T>());
        let aligned = start.is_aligned().then_some(()).ok_or_else(problem);
        self.context.job.together(aligned.map_err(|why| Error::setting("buffer", why)))?;
        // SAFETY: this function has the same contract, and `bytes` is the size of the items.
        let buffer = unsafe { self.context.register(start.cast(), bytes) }?;
        Ok(Symmetric { sym: Sym::new(buffer.region, 0, len), buffer })
    }

    /// Makes an array of all of `file`, which is in memory (from `memfd_create`, `/dev/shm` or
    /// hugetlbfs) and open for reading and writing. It keeps its contents, and the caller's
    /// mappings of it stay valid.
    ///
    /// # Safety
    /// The file does not shrink until the array has been freed or every rank has disconnected, and
    /// the [`Symmetric`] has been dropped. An access beyond its end would raise `SIGBUS`.
    #[allow(unsafe_code)]
    pub unsafe fn register_shared_file<T: Pod>(&mut self, file: File) -> Result<Symmetric<T>> {
        let memory = self.context.job.together(SharedMemory::of_file(file));
        let memory = memory.map_err(|error| self.context.interface.adapt(error))?;
        let bytes = memory.len() as u64;
        self.prepare::<T>(bytes)?;
        let memory = MappedMemory::new(&self.context.gpu, Arc::new(memory)).map(Memory::Host);
        let buffer = self.context.allocator().register(memory, Access::Full)?;
        Ok(Symmetric { sym: Sym::<u8>::new(buffer.region, 0, bytes).cast(), buffer })
    }

    /// [`register_shared_file`](Self::register_shared_file), which first seals the file against
    /// shrinking if it can. Only a file from `memfd_create` with `MFD_ALLOW_SEALING` can be sealed.
    #[deprecated = "a file that cannot be sealed may shrink; use the unsafe `register_shared_file`"]
    #[allow(unsafe_code)]
    pub fn register_file<T: Pod>(&mut self, file: File) -> Result<Symmetric<T>> {
        let _ = rustix::fs::fcntl_add_seals(&file, rustix::fs::SealFlags::SHRINK);
        // SAFETY: a sealed file cannot shrink. For any other file the condition is not checked,
        // which is why this function is deprecated.
        unsafe { self.register_shared_file(file) }
    }

    /// Frees an array. Each rank first waits as [`Context::free`] does.
    #[doc(alias = "shmem_free")]
    pub fn free<T: Pod>(&mut self, array: Symmetric<T>) -> Result<()> {
        let (mut allocator, Symmetric { sym, buffer }) = (self.context.allocator(), array);
        let holds = |segment: &Segment| Arc::ptr_eq(&segment.buffer.memory, &buffer.memory);
        let Some(at) = allocator.state.segments.iter().position(holds) else {
            return allocator.free(buffer);
        };
        let (start, _launches) = (sym.byte_range().start, self.context.quiesce()?);
        self.context.job.agree(&[("array", sym.region().0), ("array", start)])?;
        if sym.region() != buffer.region {
            allocator.state.regions.remove(sym.region().index())?;
        }
        let space = &mut allocator.state.segments[at].space;
        space.give_back(start..start + footprint(sym.byte_len()));
        if space.is_unused() {
            allocator.state.segments.remove(at);
            allocator.release(&[buffer.region.index()])?;
        }
        Ok(())
    }
}
