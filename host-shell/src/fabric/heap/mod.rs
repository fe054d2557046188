//! The symmetric heap.

mod array;
mod moe;
mod space;
mod team;

pub use array::{Held, Symmetric};
pub use moe::MoeShape;

use super::{Access, Buffer, Fabric, agree};
use crate::gpu::{MappedMemory, Memory};
use crate::limits::MAX_BUFFER_BYTES;
use crate::transport::{SharedMemory, together};
use crate::{Error, GpuKind, Result};
use bytemuck::Pod;
use space::Space;
use std::fs::File;
use std::sync::Arc;
use wavebell_core::Sym;

/// Arrays start on a multiple of this, so that no two share a cache line.
const GRAIN: u64 = 256;
/// The least that the heap grows by.
const SEGMENT: u64 = 4 << 20;
/// Each thread of a launch has this much scratch memory.
const SCRATCH_BYTES: u64 = 16;

/// A buffer that arrays are cut from.
struct Segment {
    buffer: Buffer,
    space: Space,
    /// The bytes from here on have never been given out, and are still zero.
    fresh: u64,
}

/// What a fabric keeps of its heap.
#[derive(Default)]
pub(super) struct HeapState {
    segments: Vec<Segment>,
    scratch: Option<Buffer>,
}

impl HeapState {
    /// The scratch region as a launch's record names it.
    pub fn scratch(&self) -> u16 {
        self.scratch.as_ref().map_or(0, |scratch| scratch.region.0 as u16 + 1)
    }
}

/// Arrays that every rank has, at the same place. It grows and shrinks as needed.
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
pub struct Heap<'f> {
    fabric: &'f mut Fabric,
}

impl Fabric {
    /// The symmetric heap.
    pub fn heap(&mut self) -> Heap<'_> {
        Heap { fabric: self }
    }
}

/// The bytes that an array of `bytes` takes.
fn footprint(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(GRAIN)
}

impl Buffer {
    fn alias(&self) -> Self {
        Self { region: self.region, memory: Arc::clone(&self.memory) }
    }
}

impl Heap<'_> {
    /// Checks that the ranks ask for the same, and makes the scratch memory if there is none.
    fn prepare<T>(&mut self, bytes: u64) -> Result<()> {
        const { assert!(align_of::<T>() as u64 <= GRAIN) };
        let fabric = &mut *self.fabric;
        agree(&fabric.job, &[("item size", size_of::<T>() as u64), ("size", bytes)])?;
        if bytes > MAX_BUFFER_BYTES {
            let problem = format!("an array has at most {MAX_BUFFER_BYTES} bytes");
            return Err(Error::setting("size", problem));
        }
        if fabric.heap.scratch.is_none() {
            // More threads than can be resident.
            let threads = if fabric.gpu.kind() == GpuKind::Cpu { 1 << 16 } else { 1 << 20 };
            fabric.heap.scratch = Some(fabric.alloc(SCRATCH_BYTES * threads)?);
        }
        Ok(())
    }

    /// Allocates `len` zeroed items.
    pub fn alloc<T: Pod>(&mut self, len: u64) -> Result<Symmetric<T>> {
        let bytes = len.saturating_mul(size_of::<T>() as u64);
        self.prepare::<T>(bytes)?;
        let (fabric, bytes) = (&mut *self.fabric, footprint(bytes));
        let (segment, start) = loop {
            let mut segments = fabric.heap.segments.iter_mut().enumerate();
            match segments.find_map(|(at, segment)| Some((at, segment.space.take(bytes)?))) {
                Some((at, start)) => break (&mut fabric.heap.segments[at], start),
                None => {
                    let buffer = fabric.alloc(bytes.max(SEGMENT))?;
                    let space = Space::new(buffer.len());
                    fabric.heap.segments.push(Segment { buffer, space, fresh: 0 });
                }
            }
        };
        let used = start..segment.fresh.clamp(start, start + bytes);
        let zeroes = vec![0u8; SEGMENT.min(used.end - start) as usize];
        for offset in used.clone().step_by(SEGMENT as usize) {
            segment.buffer.write(offset, &zeroes[..SEGMENT.min(used.end - offset) as usize])?;
        }
        segment.fresh = segment.fresh.max(start + bytes);
        let buffer = segment.buffer.alias();
        // No peer writes the array before it has been cleared.
        fabric.job.barrier()?;
        Ok(Symmetric { sym: Sym::new(buffer.region, start, len), buffer })
    }

    /// Makes an array of the caller's own `len` items at `start`, as [`Fabric::register`] makes a
    /// buffer. They keep their values.
    ///
    /// # Safety
    /// As for [`Fabric::register`].
    #[allow(unsafe_code)]
    pub unsafe fn register<T: Pod>(&mut self, start: *mut T, len: u64) -> Result<Symmetric<T>> {
        let bytes = len.saturating_mul(size_of::<T>() as u64);
        self.prepare::<T>(bytes)?;
        let problem = || format!("{start:p} is not aligned to {} bytes", align_of::<T>());
        let aligned = start.is_aligned().then_some(()).ok_or_else(problem);
        together(&self.fabric.job, aligned.map_err(|why| Error::setting("buffer", why)))?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { self.fabric.register(start.cast(), bytes) }?;
        Ok(Symmetric { sym: Sym::new(buffer.region, 0, len), buffer })
    }

    /// Makes an array of all of `file`, which is in memory (from `memfd_create`, `/dev/shm` or
    /// hugetlbfs) and open for reading and writing. It keeps its contents, and the caller's
    /// mappings of it stay valid. It must not shrink before it is freed.
    pub fn register_file<T: Pod>(&mut self, file: File) -> Result<Symmetric<T>> {
        let memory = together(&self.fabric.job, SharedMemory::of_file(file))?;
        let bytes = memory.len() as u64;
        self.prepare::<T>(bytes)?;
        let memory = MappedMemory::new(&self.fabric.gpu, Arc::new(memory)).map(Memory::Host);
        let buffer = self.fabric.adopt(memory, Access::Full)?;
        Ok(Symmetric { sym: Sym::<u8>::new(buffer.region, 0, bytes).cast(), buffer })
    }

    /// Frees an array, once the NICs of all ranks have finished what has been rung.
    pub fn free<T: Pod>(&mut self, array: Symmetric<T>) -> Result<()> {
        let (fabric, Symmetric { sym, buffer }) = (&mut *self.fabric, array);
        let holds = |segment: &Segment| Arc::ptr_eq(&segment.buffer.memory, &buffer.memory);
        let Some(at) = fabric.heap.segments.iter().position(holds) else {
            return fabric.free(buffer);
        };
        let start = sym.byte_range().start;
        fabric.transport.settle();
        agree(&fabric.job, &[("array", buffer.region.0), ("array", start)])?;
        let space = &mut fabric.heap.segments[at].space;
        space.give_back(start..start + footprint(sym.byte_len()));
        if space.is_unused() {
            fabric.heap.segments.remove(at);
            fabric.free(buffer)?;
        }
        Ok(())
    }
}
