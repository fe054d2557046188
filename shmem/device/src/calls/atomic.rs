//! Atomics.

use super::{Pe, StateAt, bad_argument};
use crate::Change;
use bytemuck::Pod;
use core::ops::Add;
use wavebell_core::{Atomic, AtomicWord, Nic, Result, Scalar};

/// A word of 32 or 64 bits.
pub trait Bits: AtomicWord + Into<u64> {
    type Float: Scalar + Pod + Add<Output = Self::Float>;
    fn low(bits: u64) -> Self;
}

impl Bits for u32 {
    type Float = f32;

    #[inline(always)]
    fn low(bits: u64) -> Self {
        bits as Self
    }
}

impl Bits for u64 {
    type Float = f64;

    #[inline(always)]
    fn low(bits: u64) -> Self {
        bits
    }
}

/// An atomic, which waits for the old value if it `FETCHES`.
#[cold]
#[inline(never)]
pub fn atomic<N: Nic, T: Bits, const FETCHES: bool>(
    state: StateAt,
    word: u64,
    change: Change,
    value: u64,
    expected: u64,
    pe: i32,
    qp: u32,
) -> u64 {
    let (value, expected) = (T::low(value), T::low(expected));
    let work = {
        #[inline(always)]
        |this: Pe<N>| -> Result<u64> {
            let change = match change {
                Change::SET => Atomic::Swap(value),
                Change::ADD => Atomic::Add(value),
                Change::AND => Atomic::And(value),
                Change::OR => Atomic::Or(value),
                Change::XOR => Atomic::Xor(value),
                Change::COMPARE_SWAP => Atomic::CompareSwap { expected, value },
                _ => return bad_argument(),
            };
            let (peer, word) =
                (this.peer(pe, qp)?, this.array(word, size_of::<T>() as u64)?.cast());
            match FETCHES {
                true => peer.atomic_fetch(word, change).map(T::into),
                false => peer.atomic(word, change).map(|()| 0),
            }
        }
    };
    state.call::<N>(
        #[inline(always)]
        // A NIC without masked atomics fetches for most of them.
        |this| if FETCHES || !N::MASKED_ATOMICS { this.fetching(work) } else { work(this) },
    )
}

/// Adds the float that has the bits of `value`, and returns those of the old one.
#[cold]
#[inline(never)]
pub fn add_float<N: Nic, T: Bits>(state: StateAt, word: u64, value: u64, pe: i32, qp: u32) -> u64 {
    let value: T::Float = bytemuck::cast(T::low(value));
    state.call::<N>(
        #[inline(always)]
        |this| {
            this.fetching(
                #[inline(always)]
                |this| {
                    let word = this.array(word, size_of::<T>() as u64)?.cast();
                    let old = this.peer(pe, qp)?.atomic_fetch_update(word, |old| old + value)?;
                    Ok(bytemuck::cast::<T::Float, T>(old).into())
                },
            )
        },
    )
}
