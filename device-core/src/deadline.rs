//! The one polling loop with a timeout, which every wait in a kernel uses.
#![allow(unsafe_code)]

use crate::arch::{SystemWord, Thread};

/// What one poll has found.
pub struct PollResult<T> {
    /// What the wait returns if this is its last poll.
    pub value: T,
    /// Whether the wait is over, with success or with an error.
    pub done: bool,
    /// Any number that changes when there is progress. A change restarts the timeout.
    pub progress: u32,
}

/// The address of two words in host memory, through which the host confirms that a wait has timed out.
///
/// A GPU runs on while its job is stopped, as by Ctrl-Z, so its clock alone would end waits that only
/// need the job to continue. With the address 0 there is no host to ask.
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct TimeoutWords(pub u64);

impl TimeoutWords {
    /// Kernels keep setting the word at this offset once a timeout has passed, and the host clears it.
    pub const EXPIRED: usize = 0;
    /// The host sets the word at this offset in answer, unless it has been stopped of late.
    pub const CONFIRMED: usize = 8;
    /// The bytes that they take.
    pub const LEN: usize = 16;

    #[inline(always)]
    fn confirm(self) -> bool {
        if self.0 == 0 {
            return true;
        }
        // SAFETY: these come only from a record, and the host keeps the words for as long as that.
        let word = |offset: usize| unsafe { SystemWord::at(self.0 + offset as u64) };
        word(Self::EXPIRED).store(1);
        word(Self::CONFIRMED).load() != 0
    }
}

/// When a wait last saw progress.
#[derive(Clone, Copy)]
pub struct Deadline<'k> {
    thread: Thread<'k>,
    since: u64,
    progress: u32,
}

impl<'k> Deadline<'k> {
    /// Starts the clock. `progress` is the value that counts as no progress yet.
    #[inline(always)]
    pub fn start(thread: Thread<'k>, progress: u32) -> Self {
        Self { thread, since: thread.now(), progress }
    }

    /// Calls `poll` until it is done, or has shown no progress for `timeout` ticks of the clock and
    /// the `host` has confirmed that. Returns its last value, and whether the wait timed out.
    #[inline(always)]
    pub fn wait<T>(
        mut self,
        timeout: u64,
        host: impl Fn() -> TimeoutWords,
        mut poll: impl FnMut() -> PollResult<T>,
    ) -> (T, bool) {
        let mut idle_polls = 0u32;
        loop {
            // The clock is read before the poll, so a lane that was descheduled for the whole
            // timeout polls once more before it gives up.
            let now = self.thread.now();
            let PollResult { value, done, progress } = poll();
            let moved = progress != self.progress;
            (self.since, self.progress) = (if moved { now } else { self.since }, progress);
            let mut is_over = done;
            if !done & (now.wrapping_sub(self.since) > timeout) {
                core::hint::cold_path();
                is_over = host().confirm();
            }
            if is_over {
                return (value, !done);
            }
            idle_polls = if moved { 0 } else { idle_polls.saturating_add(1) };
            self.thread.pause(idle_polls);
        }
    }
}
