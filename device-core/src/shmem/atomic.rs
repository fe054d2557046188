//! Atomics of 32 and 64 bits, on every NIC.
//!
//! Every NIC, and PCIe, has a 64-bit add and compare-and-swap. mlx5 has the rest as masked atomics.
//! Elsewhere they are a loop of compare-and-swaps on the 64 bits around the word.

use super::{Peer, first_word, together};
use crate::{Nic, Request, Result, Scalar, Sym, arch};
use bytemuck::Pod;

/// What an atomic does to a word of type `T`.
pub type Atomic<T> = crate::Masked<T>;

/// An integer that a peer can change atomically.
pub trait AtomicWord: Pod + sealed::Bits {}

mod sealed {
    pub trait Bits {
        fn to_bits(self) -> u64;
        fn from_bits(bits: u64) -> Self;
    }
}

macro_rules! atomic_words {
    ($($word:ty: $unsigned:ty),*) => {$(
        impl AtomicWord for $word {}

        impl sealed::Bits for $word {
            #[inline(always)]
            fn to_bits(self) -> u64 {
                (self as $unsigned).into()
            }

            #[inline(always)]
            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}
atomic_words!(u32: u32, i32: u32, u64: u64, i64: u64);

#[inline(always)]
fn map<T, U>(change: Atomic<T>, convert: impl Fn(T) -> U) -> Atomic<U> {
    match change {
        Atomic::Add(value) => Atomic::Add(convert(value)),
        Atomic::Swap(value) => Atomic::Swap(convert(value)),
        Atomic::And(value) => Atomic::And(convert(value)),
        Atomic::Or(value) => Atomic::Or(convert(value)),
        Atomic::Xor(value) => Atomic::Xor(convert(value)),
        Atomic::CompareSwap { expected, value } => {
            Atomic::CompareSwap { expected: convert(expected), value: convert(value) }
        }
    }
}

/// An atomic on the bits of `mask << shift` in a 64-bit word.
#[derive(Clone, Copy)]
struct Update {
    change: Atomic<u64>,
    mask: u64,
    shift: u32,
}

impl Update {
    #[inline(always)]
    fn field(self, word: u64) -> u64 {
        word.wrapping_shr(self.shift) & self.mask
    }

    /// The value that the atomic turns `word` into.
    #[inline(always)]
    fn applied(self, word: u64) -> u64 {
        let old = self.field(word);
        let new = match self.change {
            Atomic::Add(value) => old.wrapping_add(value),
            Atomic::And(value) => old & value,
            Atomic::Or(value) => old | value,
            Atomic::Xor(value) => old ^ value,
            Atomic::CompareSwap { expected, .. } if old != expected => old,
            Atomic::Swap(value) | Atomic::CompareSwap { value, .. } => value,
        };
        word ^ ((old ^ new) & self.mask).wrapping_shl(self.shift)
    }

    /// A first guess at the word.
    #[inline(always)]
    fn guess(self) -> u64 {
        match self.change {
            Atomic::CompareSwap { expected, .. } => expected.wrapping_shl(self.shift),
            _ => 0,
        }
    }

    /// Whether a compare-and-swap from `guess` that found `found` ends the loop. An atomic that
    /// would leave `found` as it is has in effect been done. Any other miss is another's success,
    /// so the loop is lock-free.
    #[inline(always)]
    fn is_done(self, guess: u64, found: u64) -> bool {
        found == guess || self.applied(found) == found
    }
}

/// What becomes of an atomic's old value.
#[derive(Clone, Copy)]
enum Old<T> {
    Dropped,
    Returned,
    Stored(Sym<T>),
}

impl<N: Nic> Peer<'_, N> {
    /// Does the atomic in one thread. It returns the old value if it had to wait for that.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn update<T: AtomicWord>(
        &self,
        word: Sym<T>,
        change: Atomic<u64>,
        old: Old<T>,
    ) -> Result<Option<u64>> {
        let (wide, start) = (size_of::<T>() == 8, word.byte_range().start);
        let mask = if wide { u64::MAX } else { u32::MAX.into() };
        let update = Update { change, mask, shift: 8 * (start % 8) as u32 };
        let around = Sym::<u64>::new(word.region(), start & !7, 1);
        let mut guess = update.guess();

        if let Some(around) = self.mapped_word(around, true)? {
            // The scope's stores come before the atomic for the peer, as on a queue pair.
            arch::release_to_nic();
            let found = loop {
                if let (true, Atomic::Add(value)) = (wide, change) {
                    break around.fetch_add(value);
                }
                let found = around.compare_swap(guess, update.applied(guess));
                if update.is_done(guess, found) {
                    break found;
                }
                guess = found;
            };
            // The atomic comes before the caller's loads of what it guards.
            arch::acquire_from_nic();
            return Ok(Some(update.field(found)));
        }

        let plain = wide && matches!(change, Atomic::Add(_) | Atomic::CompareSwap { .. });
        let native = plain || N::MASKED_ATOMICS;
        let (target, waits) = match old {
            Old::Dropped if native => (self.qp().state().sink(), false),
            Old::Stored(old) if native && wide => (self.local(old)?, false),
            _ => (self.local(together::landing(&self.net)?.at(0)?)?, true),
        };
        let remote = if native { self.remote(word)? } else { self.remote(around)? };
        loop {
            let request = match change {
                _ if !native => Request::compare_swap(remote, target, guess, update.applied(guess)),
                _ if !wide => Request::masked32(remote, target, map(change, |bits| bits as u32)),
                Atomic::Add(value) => Request::fetch_add(remote, target, value),
                Atomic::CompareSwap { expected, value } => {
                    Request::compare_swap(remote, target, expected, value)
                }
                _ => Request::masked64(remote, target, change),
            };
            if !waits {
                return self.qp().post(request).map(|()| None);
            }
            self.complete(request)?;
            let found = self.net.view(together::landing(&self.net)?)?.word(0)?.load();
            if native {
                return Ok(Some(if wide { found } else { u32::from_be(found as u32).into() }));
            }
            if update.is_done(guess, found) {
                return Ok(Some(update.field(found)));
            }
            guess = found;
        }
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn start<T: AtomicWord>(&self, word: Sym<T>, change: Atomic<T>, old: Old<T>) -> Result<()> {
        let word = first_word(word)?;
        let place = match old {
            Old::Stored(old) => Some(self.net.view(first_word(old)?)?),
            _ => None,
        };
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || match (self.update(word, map(change, T::to_bits), old)?, place) {
                (Some(bits), Some(place)) => place.store(0, T::from_bits(bits)),
                _ => Ok(()),
            },
        )
    }

    /// Changes the peer's `word` atomically, after the caller's earlier puts to it on this queue
    /// pair. It is complete after a [`quiet`](Self::quiet).
    ///
    /// bnxt and ionic have only the 64-bit add and compare-and-swap. For the others this blocks,
    /// needs a heap, and rewrites the other half of a 32-bit word's 64 bits with the value that it
    /// has: change that half only by atomics meanwhile. Memory of the user's own must have all
    /// those 64 bits, and start on a multiple of 8.
    #[doc(alias = "shmem_atomic_add", alias = "shmem_atomic_set")]
    #[inline(always)]
    pub fn atomic<T: AtomicWord>(&self, word: Sym<T>, change: Atomic<T>) -> Result<()> {
        self.start(word, change, Old::Dropped)
    }

    /// [`atomic`](Self::atomic), which leaves the word's old value in this rank's `old`.
    #[doc(alias = "shmem_atomic_fetch_add_nbi")]
    #[inline(always)]
    pub fn atomic_fetch_nbi<T: AtomicWord>(
        &self,
        old: Sym<T>,
        word: Sym<T>,
        change: Atomic<T>,
    ) -> Result<()> {
        self.start(word, change, Old::Stored(old))
    }

    /// [`atomic`](Self::atomic), which waits for the word's old value. It needs a heap.
    #[doc(alias = "shmem_atomic_fetch_add", alias = "shmem_atomic_compare_swap")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn atomic_fetch<T: AtomicWord>(&self, word: Sym<T>, change: Atomic<T>) -> Result<T> {
        let word = first_word(word)?;
        let old = self.scope.lead_for(
            &self.net,
            #[inline(always)]
            || Ok(self.update(word, map(change, T::to_bits), Old::Returned)?.unwrap_or(0)),
        );
        old.map(T::from_bits)
    }

    /// Replaces the peer's `word` by what `change` makes of it, atomically, and returns its old value.
    /// So floats have atomics too. It is a loop of compare-and-swaps, and needs a heap.
    #[doc(alias = "nvshmemx_float_atomic_fetch_add")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn atomic_fetch_update<T: Scalar>(
        &self,
        word: Sym<T>,
        change: impl Fn(T) -> T,
    ) -> Result<T> {
        let mut expected = 0;
        loop {
            let value = change(T::from_word(expected)).to_word();
            let swap = Atomic::CompareSwap { expected, value };
            let found = if const { size_of::<T>() == 8 } {
                self.atomic_fetch(word.cast(), swap)?
            } else {
                self.atomic_fetch(word.cast(), map(swap, |bits| bits as u32))?.into()
            };
            if found == expected {
                return Ok(T::from_word(found));
            }
            expected = found;
        }
    }
}
