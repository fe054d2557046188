//! Atomics among the threads of one GPU, in global and in shared memory.
#![allow(unsafe_code)]

use crate::arch::{self, AtomicOp};
use crate::{Result, View};
use bytemuck::Pod;
use core::marker::PhantomData;

/// A number that lanes can exchange, shared memory can hold and atomics can add: `u32`, `i32`,
/// `u64`, `i64`, `f32` or `f64`.
pub trait Scalar: Pod + sealed::Bits {}

/// A [`Scalar`] that is an integer.
pub trait Integer: Scalar + sealed::Ordered {}

mod sealed {
    use super::AtomicOp;

    pub trait Bits {
        const ADD: AtomicOp;
        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }

    pub trait Ordered {
        const MIN: AtomicOp;
        const MAX: AtomicOp;
    }
}

macro_rules! scalars {
    ($($type:ty as $bits:ty: $add:ident $(, $min:ident, $max:ident)?;)*) => {$(
        impl Scalar for $type {}

        impl sealed::Bits for $type {
            const ADD: AtomicOp = AtomicOp::$add;

            #[inline(always)]
            fn to_word(self) -> u64 {
                <$bits>::from_ne_bytes(self.to_ne_bytes()).into()
            }

            #[inline(always)]
            fn from_word(word: u64) -> Self {
                Self::from_ne_bytes((word as $bits).to_ne_bytes())
            }
        }

        $(
            impl Integer for $type {}

            impl sealed::Ordered for $type {
                const MIN: AtomicOp = AtomicOp::$min;
                const MAX: AtomicOp = AtomicOp::$max;
            }
        )?
    )*};
}

scalars! {
    u32 as u32: Add, Min, Max;
    i32 as u32: Add, SignedMin, SignedMax;
    u64 as u64: Add, Min, Max;
    i64 as u64: Add, SignedMin, SignedMax;
    f32 as u32: FloatAdd;
    f64 as u64: FloatAdd;
}

/// One number that the threads of this GPU access atomically, like CUDA's
/// `cuda::atomic_ref<T, cuda::thread_scope_device>`. It comes from [`View::atomic`] or
/// [`SharedArray::atomic`](crate::SharedArray::atomic).
///
/// All accesses are relaxed, so they order no other memory. They are not atomic with those of a NIC
/// or of another GPU: for that, use [`Peer::atomic`](crate::Peer::atomic). Every method that changes
/// the number returns its old value, and integers wrap.
///
/// ```
/// use wavebell_core::{Net, Nic, Result, Sym};
///
/// /// Counts the threads of the launch.
/// fn count<N: Nic>(net: Net<N>, total: Sym<u32>) -> Result<()> {
///     net.view(total)?.atomic(0)?.fetch_add(1);
///     Ok(())
/// }
/// ```
#[derive(Clone, Copy, Debug)]
#[doc(alias = "atomicAdd")]
pub struct AtomicRef<'k, T> {
    pointer: *mut T,
    launch: PhantomData<&'k ()>,
}

impl<'k, T: Scalar> View<'k, T> {
    /// The item at `index`, for atomic accesses by the threads of this GPU.
    #[inline(always)]
    #[track_caller]
    pub fn atomic(self, index: u64) -> Result<AtomicRef<'k, T>> {
        // SAFETY: `address_of` has checked that the item lies within the array, which is aligned.
        Ok(unsafe { AtomicRef::new(arch::global_ptr(self.address_of(index)?)) })
    }
}

impl<T: Scalar> AtomicRef<'_, T> {
    /// # Safety
    /// `pointer` is aligned, and stays readable and writable for as long as the result lives.
    #[inline(always)]
    pub(super) unsafe fn new(pointer: *mut T) -> Self {
        Self { pointer, launch: PhantomData }
    }

    #[inline(always)]
    fn apply(self, op: AtomicOp, value: T, expected: T) -> T {
        let (value, expected) = (value.to_word(), expected.to_word());
        // SAFETY: `new` was given a valid pointer, and the access is as wide as its target.
        T::from_word(unsafe {
            if size_of::<T>() == 4 {
                arch::atomic32(self.pointer.cast(), op, value as u32, expected as u32).into()
            } else {
                arch::atomic64(self.pointer.cast(), op, value, expected)
            }
        })
    }

    /// Reads the number.
    #[inline(always)]
    pub fn load(self) -> T {
        self.apply(AtomicOp::Load, T::zeroed(), T::zeroed())
    }

    /// Writes the number.
    #[inline(always)]
    pub fn store(self, value: T) {
        self.apply(AtomicOp::Store, value, value);
    }

    /// Replaces the number with `value`.
    #[inline(always)]
    pub fn swap(self, value: T) -> T {
        self.apply(AtomicOp::Swap, value, value)
    }

    /// Replaces the number with `value` if it has the bits of `expected`.
    #[inline(always)]
    pub fn compare_swap(self, expected: T, value: T) -> T {
        self.apply(AtomicOp::CompareSwap, value, expected)
    }

    /// Adds `value`. A sum of floats depends on the order in which threads arrive, and a GPU may
    /// flush subnormal `f32` values in it to zero.
    #[inline(always)]
    pub fn fetch_add(self, value: T) -> T {
        self.apply(T::ADD, value, value)
    }
}

macro_rules! integer_atomics {
    ($($(#[$doc:meta])* $name:ident = $op:expr;)*) => {
        impl<T: Integer> AtomicRef<'_, T> {$(
            $(#[$doc])*
            #[inline(always)]
            pub fn $name(self, value: T) -> T {
                self.apply($op, value, value)
            }
        )*}
    };
}

integer_atomics! {
    /// Keeps the lesser of the number and `value`.
    fetch_min = T::MIN;
    /// Keeps the greater of the number and `value`.
    fetch_max = T::MAX;
    /// Clears the bits that `value` lacks.
    fetch_and = AtomicOp::And;
    /// Sets the bits of `value`.
    fetch_or = AtomicOp::Or;
    /// Flips the bits of `value`.
    fetch_xor = AtomicOp::Xor;
}
