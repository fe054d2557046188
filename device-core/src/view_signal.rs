//! Signals in any word that a kernel can address.
#![allow(unsafe_code)]

use crate::memory::RegionRecord;
use crate::{Address, Memory, Net, Nic, Qp, Result, Sharing, View, arch};

/// How often a wait looks at its word alone, before it also polls the queue pair and the clock.
const QUICK_LOOKS: u32 = if arch::IS_GPU { 1024 } else { 64 };

impl<N: Nic> Net<'_, N> {
    /// Stores `value` in the first item of `word`, after all that the caller stored before. The word
    /// is in this rank's memory or a mapped peer's, where any GPU that maps it can wait for it with
    /// [`Qp::wait_signal_at`].
    #[inline(always)]
    pub fn signal_at(&self, word: View<'_, u64>, value: u64) -> Result<()> {
        let word = word.word(0)?;
        // The caller's stores, and those that it has synchronised with, come before the signal.
        arch::release_to_nic();
        word.store(value);
        Ok(())
    }
}

impl<N: Nic, S: Sharing> Qp<'_, N, S> {
    /// [`wait_signal`](Self::wait_signal) for the first item of `word`, which may lie in a mapped
    /// peer's memory.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn wait_signal_at(&self, word: View<'_, u64>, at_least: u64) -> Result<u64> {
        self.wait_at(word, |value| value >= at_least)
    }

    /// [`Self::wait_signal_at`] for any test of the word.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(crate) fn wait_at(
        &self,
        word: View<'_, u64>,
        is_done: impl Fn(u64) -> bool,
    ) -> Result<u64> {
        let (address, word) = (Address(word.address_of(0)?), word.word(0)?);
        // Most waits are short. Lanes do this part side by side, and touch no state that waves share.
        let (mut value, mut looks) = (word.load(), 0);
        while !is_done(value) & (looks < QUICK_LOOKS) {
            self.state().thread.pause(looks);
            (value, looks) = (word.load(), looks + 1);
        }
        if !is_done(value) {
            // SAFETY: the view's first word is at this address, and outlives the wait.
            let memory =
                unsafe { Memory::new(RegionRecord { address, len: 8, ..Default::default() }) };
            return self.wait_word(&memory, 0, is_done);
        }
        self.flush_nic_writes()?;
        // The signal comes before the caller's loads of the data that went ahead of it.
        arch::acquire_from_nic();
        Ok(value)
    }
}
