//! Memory that the threads of a block share.
#![allow(unsafe_code)]

use super::{AtomicRef, Scalar};
use crate::arch::{self, SHARED_ARRAYS, SHARED_BYTES};
use crate::diagnostics::out_of_bounds;
use crate::{Net, Nic, Result};
use core::marker::PhantomData;

/// The number of the array that block reductions and the grid barrier use.
pub(crate) const LIBRARY_ARRAY: u32 = 4;

/// An array in the memory that the threads of a block share: CUDA's `__shared__`, or AMD's LDS. It
/// comes from [`Net::shared`].
///
/// A thread sees what another has stored once both have passed [`Net::sync_block`].
#[derive(Clone, Copy, Debug)]
#[doc(alias = "__shared__", alias = "LDS")]
pub struct SharedArray<'k, T> {
    start: *mut T,
    len: u32,
    launch: PhantomData<&'k ()>,
}

impl<'k, N: Nic> Net<'k, N> {
    /// The block's shared array number `ID`, of `LEN` items. It holds arbitrary values when the block
    /// starts.
    ///
    /// Calls with the same `ID` and the same size in bytes give the same memory, and arrays with
    /// different numbers never overlap. Numbers 0 to 3 are free for your kernel. Calls by a whole
    /// block and [`Net::sync_grid`] overwrite number 4, and [`moe`](crate::moe) overwrites number 5.
    ///
    /// An array has at most 32 KiB, and takes its size rounded up to a power of two. The memory is
    /// part of the kernel's code, so a launch does not have to ask for it.
    ///
    /// ```
    /// use wavebell_core::{Net, Nic, Result, Sym};
    ///
    /// /// Reverses `values`, which has an item for each thread of a block of up to 256.
    /// fn reverse<N: Nic>(net: Net<N>, values: Sym<f32>) -> Result<()> {
    ///     let (tile, values) = (net.shared::<f32, 256, 0>(), net.view(values)?);
    ///     tile.store(net.thread(), values.load(net.thread().into())?)?;
    ///     net.sync_block();
    ///     values.store(net.thread().into(), tile.load(net.threads() - 1 - net.thread())?)
    /// }
    /// ```
    #[inline(always)]
    pub fn shared<T: Scalar, const LEN: usize, const ID: u32>(&self) -> SharedArray<'k, T> {
        const {
            assert!(ID < SHARED_ARRAYS, "shared arrays have the numbers 0 to 5");
            assert!(LEN * size_of::<T>() <= *SHARED_BYTES.end(), "a shared array has up to 32 KiB");
        }
        let bytes = const {
            let bytes = (LEN * size_of::<T>()).next_power_of_two();
            if bytes < *SHARED_BYTES.start() { *SHARED_BYTES.start() } else { bytes }
        };
        let memory = self.thread.shared(ID, bytes);
        let len = LEN.min(memory.len() / size_of::<T>()) as u32;
        SharedArray { start: memory.cast(), len, launch: PhantomData }
    }
}

impl<'k, T: Scalar> SharedArray<'k, T> {
    /// The number of items.
    #[inline(always)]
    pub fn len(self) -> u32 {
        self.len
    }

    /// Whether there are no items.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    #[track_caller]
    fn item(self, index: u32) -> Result<*mut T> {
        if index >= self.len {
            return Err(out_of_bounds(index.into(), self.len.into()));
        }
        // SAFETY: the index has just been checked against the array's length.
        Ok(unsafe { self.start.add(index as usize) })
    }

    /// The item at `index`, or [`Refusal::OutOfBounds`](crate::Refusal::OutOfBounds).
    #[inline(always)]
    #[track_caller]
    pub fn load(self, index: u32) -> Result<T> {
        if !arch::IS_GPU {
            // A race of plain accesses would be undefined behaviour on the CPU.
            return Ok(self.atomic(index)?.load());
        }
        // SAFETY: `item` gives an aligned pointer into the array, and any bits are a `T`.
        Ok(unsafe { self.item(index)?.read() })
    }

    /// Stores the item at `index`.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, index: u32, value: T) -> Result<()> {
        if arch::IS_GPU {
            // SAFETY: `item` gives an aligned pointer into the array.
            unsafe { self.item(index)?.write(value) };
        } else {
            self.atomic(index)?.store(value);
        }
        Ok(())
    }

    /// The item at `index`, for atomic accesses.
    #[inline(always)]
    #[track_caller]
    pub fn atomic(self, index: u32) -> Result<AtomicRef<'k, T>> {
        // SAFETY: `item` gives an aligned pointer into the array, which lasts as long as the block.
        Ok(unsafe { AtomicRef::new(self.item(index)?) })
    }
}
