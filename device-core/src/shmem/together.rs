//! How the threads of a scope agree on one result.
//!
//! A wave does so through its registers, and a block through a word of its shared memory.

use crate::arch::{self, uniform64};
use crate::compute::wave_words;
use crate::scope::wave_mask;
use crate::{Error, Net, Nic, Refusal, Region, Result, Scope, Sym, View};

/// The calling thread's 16 bytes of the heap's scratch memory, where the NIC leaves what it fetches.
/// It is refused unless every thread of the launch has its own.
#[inline(always)]
pub fn landing<N: Nic>(net: &Net<'_, N>) -> Result<Sym<u64>> {
    let region = Region(net.record.scratch.wrapping_sub(1).into());
    let len = net.memory(region).map_or(0, |memory| memory.len());
    let (slot, slots) = match net.landing {
        0 => (net.block() * net.threads() + net.thread(), net.blocks() * net.threads()),
        end => (end - 1, end),
    };
    if len < 16 * u64::from(slots) {
        return Err(Refusal::NoScratch.into());
    }
    Ok(Sym::new(region, 16 * u64::from(slot), 2))
}

impl<N: Nic> Net<'_, N> {
    /// Runs `work`, whose calls are the calling thread's alone, with a slot of the scratch memory that no
    /// other thread has meanwhile, whichever launch it is of.
    ///
    /// `taken` starts as zero, and has a bit for each slot. Its length is a power of two, and its bits are
    /// more than the threads that can be resident, so a search always ends.
    #[doc(hidden)]
    #[inline(always)]
    pub fn with_own_scratch<T>(
        &self,
        taken: View<'_, u32>,
        work: impl FnOnce(Self) -> Result<T>,
    ) -> Result<T> {
        let last = (32 * taken.len() as u32).wrapping_sub(1);
        let mut slot = self.block().wrapping_mul(self.threads()).wrapping_add(self.thread()) & last;
        let bit = |slot: u32| 1 << (slot % 32);
        while taken.atomic((slot / 32).into())?.fetch_or(bit(slot)) & bit(slot) != 0 {
            // The step is odd, so it reaches every slot, and long, so it leaves another launch's run.
            slot = slot.wrapping_add(0x9e37_79b1) & last;
        }
        let mut own = *self;
        own.landing = slot + 1;
        let result = work(own);
        // The load of what was fetched comes before the next owner's request.
        arch::order_device();
        taken.atomic((slot / 32).into())?.fetch_and(!bit(slot));
        result
    }
}

#[inline(always)]
pub fn pack(result: Result<()>) -> u64 {
    result.err().map_or(0, Error::to_bits)
}

#[inline(always)]
pub fn unpack(bits: u64) -> Result<()> {
    Error::from_bits(bits).map_or(Ok(()), Err)
}

#[inline(always)]
fn of_lane<N: Nic>(net: &Net<'_, N>, lane: u32, value: u64) -> u64 {
    let high = net.thread.broadcast(wave_mask(net), (value >> 32) as u32, lane);
    u64::from(high) << 32 | u64::from(net.thread.broadcast(wave_mask(net), value as u32, lane))
}

impl Scope {
    /// Gives every thread the first one's `value`, after all that this did before.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(crate) fn share<N: Nic>(self, net: &Net<'_, N>, value: u64) -> Result<u64> {
        // For a block, also the last loads of the word come before its next store.
        self.sync(net);
        match self {
            Self::Thread => Ok(value),
            Self::Wave => Ok(of_lane(net, 0, value)),
            Self::Block => {
                let words = wave_words(net);
                if net.thread() == 0 {
                    words.store(0, value)?;
                }
                net.sync_block();
                Ok(uniform64(words.load(0)?))
            }
        }
    }

    /// Waits as [`Self::sync`] does, and gives every thread the same result: an error, if any of
    /// them has one. So they all go on or all return, and none is missed at a later call.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn agree<N: Nic>(self, net: &Net<'_, N>, result: Result<()>) -> Result<()> {
        match self {
            Self::Thread => result,
            Self::Wave => {
                self.sync(net);
                match net.thread.ballot(wave_mask(net), result.is_err()) {
                    0 => Ok(()),
                    failed => unpack(of_lane(net, failed.trailing_zeros(), pack(result))),
                }
            }
            Self::Block => {
                let words = wave_words(net);
                // The last loads of the word come before it is cleared, that before any error is
                // stored, and those stores before the loads.
                net.sync_block();
                if net.thread() == 0 {
                    words.store(0, 0)?;
                }
                net.sync_block();
                if result.is_err() {
                    words.store(0, pack(result))?;
                }
                net.sync_block();
                unpack(uniform64(words.load(0)?))
            }
        }
    }

    /// Runs `work` in the first thread, between what all did before and what they do next.
    #[inline(always)]
    pub(crate) fn lead<N: Nic>(
        self,
        net: &Net<'_, N>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.sync(net);
        let result = if self.index(net) == 0 { work() } else { Ok(()) };
        unpack(self.share(net, pack(result))?)
    }

    /// [`Self::lead`] for work that gives a value.
    #[inline(always)]
    pub(crate) fn lead_for<N: Nic>(
        self,
        net: &Net<'_, N>,
        work: impl FnOnce() -> Result<u64>,
    ) -> Result<u64> {
        let mut value = 0;
        self.lead(
            net,
            #[inline(always)]
            || {
                value = work()?;
                Ok(())
            },
        )?;
        self.share(net, value)
    }
}
