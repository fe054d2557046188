//! The barrier among all blocks of a launch.

use super::AtomicRef;
use super::reduce::wave_words;
use crate::deadline::{Deadline, PollResult};
use crate::nic::Side;
use crate::{Error, ErrorKind, Net, Nic, Result, View, Wait, arch};

/// What all blocks together add to the count at each barrier.
const ALL_ARRIVED: u64 = 1 << 32;

impl<N: Nic> Net<'_, N> {
    /// Waits for every thread of the launch, whose blocks must all be resident. What any of them
    /// stored before is then visible to all, and to the NICs and mapped peers that they signal.
    ///
    /// `state` is two words that start as zero and that only this call uses, in one launch at a
    /// time. Later launches may use them again, whatever their shape.
    ///
    /// If any thread passes an error as its `result`, the barrier ends at once and gives that error
    /// to every thread. It times out with [`Wait::Blocks`] after twice the fabric's timeout, so that
    /// a block which waits for a dead peer can name that peer first. Either kind of error stays in
    /// the second word, and fails every later barrier until both words are zeroed.
    ///
    /// ```
    /// use wavebell_core::{Net, Nic, Result, Sym};
    ///
    /// /// Every thread learns how many threads the launch has.
    /// fn census<N: Nic>(net: Net<N>, state: Sym<u64>, count: Sym<u32>) -> Result<u32> {
    ///     let count = net.view(count)?.atomic(0)?;
    ///     count.fetch_add(1);
    ///     net.sync_grid(net.view(state)?, Ok(()))?;
    ///     Ok(count.load())
    /// }
    /// ```
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    #[doc(alias = "grid_group::sync")]
    pub fn sync_grid(&self, state: View<'_, u64>, result: Result<()>) -> Result<()> {
        let (count, error, outcome) = (state.atomic(0)?, state.atomic(1)?, wave_words(self));
        if let Err(own) = result {
            error.compare_swap(0, own.to_bits());
        }
        // All stores of the block come before its first thread arrives for it.
        self.sync_block();
        if self.thread() == 0 {
            outcome.store(0, self.arrive(count, error))?;
        }
        // The outcome, and what the first thread has acquired, come before the others go on.
        self.sync_block();
        Error::from_bits(arch::uniform64(outcome.load(0)?)).map_or(Ok(()), Err)
    }

    /// Counts the caller's block, waits for the others, and returns the bits of the error, or 0.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn arrive(&self, count: AtomicRef<'_, u64>, error: AtomicRef<'_, u64>) -> u64 {
        // The block's stores come before its arrival, for the other blocks, the NICs and the peers.
        arch::release_to_nic();
        // The shares add up to `ALL_ARRIVED` only with the last one, so the count is never reset.
        let share = if self.block() == 0 { ALL_ARRIVED + 1 - u64::from(self.blocks()) } else { 1 };
        let passed = count.fetch_add(share) / ALL_ARRIVED;
        let own = self.nearest_peer(self.rank(), 0).qp().state();
        let (timeout, host) = (2 * own.queue(Side::Send).layout().timeout, || own.timeout_words());
        let poll = || {
            let done = (count.load() / ALL_ARRIVED != passed) | (error.load() != 0);
            PollResult { value: (), done, progress: 0 }
        };
        if let ((), true) = Deadline::start(self.thread, 0).wait(timeout, host, poll) {
            let timed_out = Error::on_qp(ErrorKind::Timeout(Wait::Blocks), self.rank(), 0);
            error.compare_swap(0, timed_out.to_bits());
        }
        // The count comes before the loads of what the other blocks stored, their errors included.
        arch::acquire_from_nic();
        error.load()
    }
}
