//! Words of 1, 2, 4 or 8 bytes that peers change meanwhile, and waits for them that name no peer.
#![allow(unsafe_code)]

use crate::arch::{SystemWord, global_ptr};
use crate::deadline::{Deadline, PollResult};
use crate::nic::Side;
use crate::sym::size;
use crate::{Error, Net, Nic, Refusal, Result, View, Wait};
use bytemuck::Pod;
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, Ordering::Relaxed};

/// An array of words whose size is chosen at run time. Each access is whole and of `system` scope.
#[derive(Clone, Copy)]
pub struct Words<'k> {
    bytes: View<'k, u8>,
    size_log2: u32,
}

impl<'k> Words<'k> {
    /// `bytes` as words of `size` bytes, to which they must be aligned.
    #[inline(always)]
    pub fn new(bytes: View<'k, u8>, size: u64) -> Result<Self> {
        if !size.is_power_of_two() | (size > 8) {
            return Err(Refusal::BadArgument.into());
        }
        if bytes.address() & (size - 1) != 0 {
            return Err(Refusal::Misaligned.into());
        }
        Ok(Self { bytes, size_log2: size.trailing_zeros() })
    }

    /// `bytes` as the widest words that divide them.
    #[inline(always)]
    fn widest(bytes: View<'k, u8>) -> Self {
        Self { bytes, size_log2: (bytes.address() | bytes.len() | 8).trailing_zeros() }
    }

    #[inline(always)]
    fn len(self) -> u64 {
        self.bytes.len() >> self.size_log2
    }

    /// The word at `index`, which is less than their number.
    #[inline(always)]
    fn load(self, index: u64) -> u64 {
        let address = self.bytes.address() + (index << self.size_log2);
        // SAFETY: the word is aligned, and lies within the view.
        unsafe {
            match self.size_log2 {
                0 => AtomicU8::from_ptr(global_ptr(address)).load(Relaxed).into(),
                1 => AtomicU16::from_ptr(global_ptr(address)).load(Relaxed).into(),
                2 => AtomicU32::from_ptr(global_ptr(address)).load(Relaxed).into(),
                _ => SystemWord::at(address).load(),
            }
        }
    }

    /// Stores the low bytes of `value` at `index`, which is less than their number.
    #[inline(always)]
    fn store(self, index: u64, value: u64) {
        let address = self.bytes.address() + (index << self.size_log2);
        // SAFETY: the word is aligned, and lies within the view.
        unsafe {
            match self.size_log2 {
                0 => AtomicU8::from_ptr(global_ptr(address)).store(value as u8, Relaxed),
                1 => AtomicU16::from_ptr(global_ptr(address)).store(value as u16, Relaxed),
                2 => AtomicU32::from_ptr(global_ptr(address)).store(value as u32, Relaxed),
                _ => SystemWord::at(address).store(value),
            }
        }
    }

    /// Up to 16 `bytes` as a little-endian number.
    #[inline(always)]
    pub(super) fn read(bytes: View<'k, u8>) -> u128 {
        let (words, mut value) = (Self::widest(bytes), 0);
        for index in 0..words.len() {
            let shift = (8 * index as u32) << words.size_log2;
            value |= u128::from(words.load(index)).wrapping_shl(shift);
        }
        value
    }

    /// Stores the low bytes of `value` in up to 16 `bytes`.
    #[inline(always)]
    pub fn write(bytes: View<'k, u8>, value: u128) {
        let words = Self::widest(bytes);
        for index in 0..words.len() {
            words.store(index, value.wrapping_shr((8 * index as u32) << words.size_log2) as u64);
        }
    }

    /// [`Self::write`] for the first of `items`, of 1 to 8 bytes. If their type is aligned to its size, as an integer
    /// is, that comes to one store with no branch.
    #[inline(always)]
    pub(super) fn write_first<T: Pod>(items: View<'k, T>, value: u128) -> Result<()> {
        let bytes = items.part(0, 1)?.bytes();
        match size_of::<T>() == align_of::<T>() {
            true => Self { bytes, size_log2: size_of::<T>().ilog2() }.store(0, value as u64),
            false => Self::write(bytes, value),
        }
        Ok(())
    }
}

/// Which of some words a wait is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// The first that meets the condition.
    Any,
    /// All that meet it, once one does.
    Some,
    /// Each has met it at some time.
    All,
}

impl<N: Nic> Net<'_, N> {
    /// Polls `words` until those that are `wanted` meet a condition, or only once unless it `blocks`.
    /// Returns whether they do. `holds` and `found` take a word's index and its bits.
    #[doc(hidden)]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn poll_words(
        &self,
        words: Words<'_>,
        (wanted, blocks): (Wanted, bool),
        holds: impl Fn(u64, u64) -> bool,
        mut found: impl FnMut(u64, u64),
    ) -> Result<bool> {
        // An abort fails the queue pair to this rank too.
        let (own, mut first) = (self.nearest_peer(self.rank(), 0).qp(), 0);
        let ((is_met, failure), timed_out) = Deadline::start(self.thread, 0).wait(
            own.state().queue(Side::Send).layout().timeout,
            #[inline(always)]
            || own.state().timeout_words(),
            #[inline(always)]
            || {
                let (mut is_met, mut progress) = (wanted == Wanted::All, first as u32);
                let mut index = first;
                while index < words.len() {
                    let value = words.load(index);
                    progress = progress.wrapping_mul(0x9e37_79b1).wrapping_add(value as u32);
                    progress =
                        progress.wrapping_mul(0x9e37_79b1).wrapping_add((value >> 32) as u32);
                    let is_one = holds(index, value);
                    if wanted == Wanted::All {
                        (is_met, first) = (is_one, index);
                    } else if is_one {
                        is_met = true;
                        found(index, value);
                    }
                    if (wanted != Wanted::Some) & (is_one == (wanted == Wanted::Any)) {
                        break;
                    }
                    index += 1;
                }
                let failure = if is_met { None } else { own.failure() };
                let done = is_met | failure.is_some() | !blocks;
                PollResult { value: (is_met, failure), done, progress }
            },
        );
        if let Some(error) = if timed_out { Some(Error::timeout(Wait::Signal)) } else { failure } {
            return Err(error);
        }
        if is_met {
            own.acquire_completed()?;
        }
        Ok(is_met)
    }

    #[inline(always)]
    fn wait_for_words<T: Pod>(
        &self,
        words: View<'_, T>,
        wanted: Wanted,
        holds: impl Fn(u64, T) -> bool,
        mut found: impl FnMut(u64),
    ) -> Result<()> {
        const { assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8), "a word has 1, 2, 4 or 8 bytes") };
        let words = Words::new(words.bytes(), size::<T>())?;
        let holds = |index, bits: u64| holds(index, super::transfer::from_bits(bits.into()));
        self.poll_words(words, (wanted, true), holds, |index, _| found(index)).map(drop)
    }

    /// Waits until `holds` is true of the index and the value of any of this rank's `words`, and returns
    /// the first such index. What was put before the signal or the fence that changed it is then visible.
    ///
    /// A word is any number of 1, 2, 4 or 8 bytes. The wait names no peer, and a change of any word is
    /// progress. A timeout fails no queue pair, and [`abort`](Self::abort) ends the wait.
    #[doc(alias = "shmem_wait_until_any")]
    #[inline(always)]
    pub fn wait_until_any<T: Pod>(
        &self,
        words: View<'_, T>,
        holds: impl Fn(u64, T) -> bool,
    ) -> Result<u64> {
        let mut first = 0;
        self.wait_for_words(words, Wanted::Any, holds, |index| first = index).map(|()| first)
    }

    /// [`Self::wait_until_any`], which gives `found` the index of each word that then meets the condition.
    #[doc(alias = "shmem_wait_until_some")]
    #[inline(always)]
    pub fn wait_until_some<T: Pod>(
        &self,
        words: View<'_, T>,
        holds: impl Fn(u64, T) -> bool,
        found: impl FnMut(u64),
    ) -> Result<()> {
        self.wait_for_words(words, Wanted::Some, holds, found)
    }

    /// [`Self::wait_until_any`], until each word in turn has met the condition.
    #[doc(alias = "shmem_wait_until_all")]
    #[inline(always)]
    pub fn wait_until_all<T: Pod>(
        &self,
        words: View<'_, T>,
        holds: impl Fn(u64, T) -> bool,
    ) -> Result<()> {
        self.wait_for_words(words, Wanted::All, holds, |_| {})
    }
}
