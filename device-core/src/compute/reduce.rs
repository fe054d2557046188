//! Reductions and prefix sums over the threads of a scope.

use super::shared::LIBRARY_ARRAY;
use super::{Scalar, SharedArray};
use crate::{Net, Nic, Scope, arch};

/// The most waves in a block. On the CPU a wave may be one thread.
const MAX_WAVES: usize = if arch::IS_GPU { 32 } else { 1024 };

/// A word for each wave of the block, through which it hands a value to the others.
#[inline(always)]
pub(crate) fn wave_words<'k, N: Nic>(net: &Net<'k, N>) -> SharedArray<'k, u64> {
    net.shared::<u64, MAX_WAVES, LIBRARY_ARRAY>()
}

/// Gives every thread of the block a way to read the `total` of each wave.
#[inline(always)]
fn publish<'k, N: Nic, T: Scalar>(net: &Net<'k, N>, total: T) -> impl Fn(u32) -> T + use<'k, N, T> {
    let words = wave_words(net);
    // The loads of the previous reduction come before these stores.
    net.sync_block();
    if net.lane() == 0 {
        let _ = words.store(net.wave().index(), total.to_word());
    }
    // The stores come before the other waves' loads.
    net.sync_block();
    move |wave| T::from_word(words.load(wave % MAX_WAVES as u32).unwrap_or(0))
}

impl Scope {
    /// `op` over the `value` of every thread of the scope. The operation must be associative. All
    /// threads get the same bits, and so does every launch of the same shape.
    ///
    /// ```
    /// use wavebell_core::{Net, Nic, Scope};
    ///
    /// fn greatest_in_block<N: Nic>(net: &Net<N>, residual: f32) -> f32 {
    ///     Scope::Block.reduce(net, residual, f32::max)
    /// }
    /// ```
    #[inline(always)]
    #[doc(alias = "BlockReduce")]
    pub fn reduce<N: Nic, T: Scalar>(
        self,
        net: &Net<'_, N>,
        value: T,
        op: impl Fn(T, T) -> T,
    ) -> T {
        if self == Self::Thread {
            return value;
        }
        let mut total = net.wave().reduce(value, &op);
        if self == Self::Block {
            let total_of = publish(net, total);
            total = total_of(0);
            for wave in 1..net.waves() {
                total = op(total, total_of(wave));
            }
        }
        total
    }

    /// The sum of `value` over the scope's threads before the caller, and then over all of them.
    /// Both wrap.
    #[inline(always)]
    #[doc(alias = "BlockScan")]
    pub fn exclusive_sum<N: Nic>(self, net: &Net<'_, N>, value: u32) -> (u32, u32) {
        if self == Self::Thread {
            return (0, value);
        }
        let wave = net.wave();
        let inclusive = wave.scan(value, u32::wrapping_add);
        let (mut before, mut total) =
            (inclusive.wrapping_sub(value), wave.broadcast(inclusive, u32::MAX));
        if self == Self::Block {
            let total_of = publish(net, total);
            total = 0;
            for other in 0..net.waves() {
                before = before.wrapping_add(if other == wave.index() { total } else { 0 });
                total = total.wrapping_add(total_of(other));
            }
        }
        (before, total)
    }
}
