//! Registered buffers, as a kernel names and uses them.
#![allow(unsafe_code)]

use crate::arch::{self, Word};
use crate::{Address, LocalKey, Refusal, RemoteKey, Result};
use bytemuck::{Pod, Zeroable};
use core::marker::PhantomData;

/// The name of a buffer that every rank has allocated together. Pass it in a kernel's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Region(#[doc(hidden)] pub u64);

/// One rank's part of a [`Region`], as one NIC knows it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct RegionRecord {
    /// Its address, in the owner's kernels and for the NIC alike.
    pub address: Address,
    /// Its size in bytes.
    pub len: u64,
    /// The key for the owner.
    pub local_key: LocalKey,
    /// The key for the owner's peers.
    pub remote_key: RemoteKey,
    /// Its address in this rank's kernels, if it is peer memory, or else 0.
    pub mapped: u64,
}

/// This rank's bytes of a [`Region`].
///
/// Loads and stores are plain: a post on this wave releases them to the NIC, and a wait that
/// returns makes what has arrived visible.
#[derive(Clone, Copy, Debug)]
pub struct Memory<'k> {
    address: u64,
    len: u64,
    launch: PhantomData<&'k ()>,
}

impl Memory<'_> {
    /// # Safety
    /// The record is of this rank, and its memory lives as long as the result.
    #[inline(always)]
    pub(crate) unsafe fn new(record: RegionRecord) -> Self {
        Self { address: record.address.0, len: record.len, launch: PhantomData }
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte. It is aligned to a page, unless the memory is the user's own.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut u8 {
        arch::global_ptr(self.address)
    }

    /// The address of the `T` at byte `offset`.
    #[inline(always)]
    pub(crate) fn word<T: Word>(&self, offset: u64) -> Result<u64> {
        let size = size_of::<T>() as u64;
        if offset > self.len || self.len - offset < size {
            return Err(Refusal::OutOfBounds.into());
        }
        if !(self.address + offset).is_multiple_of(size) {
            return Err(Refusal::Misaligned.into());
        }
        Ok(self.address + offset)
    }

    /// The word at byte `offset`.
    #[inline(always)]
    pub fn load<T: Word>(&self, offset: u64) -> Result<T> {
        let address = self.word::<T>(offset)?;
        // SAFETY: the word is aligned and lies within the buffer.
        Ok(unsafe { T::load(address) })
    }

    /// Stores a word at byte `offset`.
    #[inline(always)]
    pub fn store<T: Word>(&self, offset: u64, value: T) -> Result<()> {
        let address = self.word::<T>(offset)?;
        // SAFETY: the word is aligned and lies within the buffer.
        unsafe { value.store(address) };
        Ok(())
    }
}
