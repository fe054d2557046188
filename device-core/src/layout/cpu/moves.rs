//! Copies of one run, made for its size.

use crate::arch::global_ptr;
use core::mem::MaybeUninit;

/// What is done with each run of a layout and its packed bytes.
pub trait Action: Copy {
    /// # Safety
    /// `len` bytes at each address may be used as the action does.
    unsafe fn run(self, laid: u64, packed: u64, len: u64);

    /// Runs `each` with the fastest way to treat runs of `len` bytes, which is not 0.
    #[inline(always)]
    fn sized<L: RunLoop>(self, len: u64, each: L) -> L::Output {
        // SAFETY: the promise of `RunLoop::go`.
        each.go::<1>(move |laid, packed| unsafe { self.run(laid, packed, len) })
    }
}

/// A loop over runs of one size.
pub trait RunLoop {
    type Output;

    /// Calls `treat` with the addresses of each run, laid out and packed, and with no others.
    /// `AT_ONCE` calls are short enough to be worth writing out.
    fn go<const AT_ONCE: u64>(self, treat: impl Fn(u64, u64)) -> Self::Output;
}

/// Copies out of a layout, or into it.
#[derive(Clone, Copy)]
pub struct Copying<const PACKS: bool>;

impl<const PACKS: bool> Copying<PACKS> {
    #[inline(always)]
    fn to_and_from(laid: u64, packed: u64) -> (*mut u8, *const u8) {
        let (to, from) = if PACKS { (packed, laid) } else { (laid, packed) };
        (global_ptr(to), global_ptr(from))
    }

    /// Copies `N` bytes at `offset` in a run.
    ///
    /// # Safety
    /// As for [`Action::run`].
    #[inline(always)]
    unsafe fn block<const N: usize>(laid: u64, packed: u64, offset: u64) {
        let (to, from) = Self::to_and_from(laid + offset, packed + offset);
        // SAFETY: the caller's promise. An array of bytes needs no alignment.
        unsafe {
            to.cast::<MaybeUninit<[u8; N]>>().write(from.cast::<MaybeUninit<[u8; N]>>().read())
        }
    }
}

impl<const PACKS: bool> Action for Copying<PACKS> {
    #[inline(always)]
    unsafe fn run(self, laid: u64, packed: u64, len: u64) {
        let (to, from) = Self::to_and_from(laid, packed);
        // SAFETY: the caller's promise.
        unsafe { to.copy_from(from, len as usize) }
    }

    #[inline(always)]
    fn sized<L: RunLoop>(self, len: u64, each: L) -> L::Output {
        /// Runs of one block, or of one at the start and one at the end, which may overlap.
        macro_rules! blocks {
            ($first:literal $(, $last:literal)?) => {
                // SAFETY: the promise of `RunLoop::go`, and no block is longer than `len`.
                each.go::<{ if $first <= 16 { 4 } else { 1 } }>(#[inline(always)] move |laid, packed| unsafe {
                    Self::block::<$first>(laid, packed, 0);
                    $(Self::block::<$last>(laid, packed, len - $last);)?
                })
            };
        }
        match len {
            1 => blocks!(1),
            2 => blocks!(2),
            3 => blocks!(2, 1),
            4 => blocks!(4),
            5..=7 => blocks!(4, 4),
            8 => blocks!(8),
            9..=15 => blocks!(8, 8),
            16 => blocks!(16),
            17..=24 => blocks!(16, 8),
            25..=32 => blocks!(16, 16),
            33..=48 => blocks!(32, 16),
            49..=64 => blocks!(32, 32),
            65..=96 => blocks!(64, 32),
            97..=128 => blocks!(64, 64),
            // SAFETY: the promise of `RunLoop::go`.
            _ => each.go::<1>(move |laid, packed| unsafe { self.run(laid, packed, len) }),
        }
    }
}
