//! The calls that wait for sends to complete, and for signals to arrive.

use super::access::SignalWord;
use super::poll::{self, Polled};
use super::record::{Progress, Reserved};
use super::send::post_empty_write;
use super::{Outcome, Qp, Sharing, Ticket, wait};
use crate::arch;
use crate::deadline::{Deadline, PollResult};
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::Side;
use crate::{Error, ErrorKind, Memory, Nic, Refusal, Result, Status, View, Wait};
use core::cell::Cell;

/// A quiet of many queue pairs first posts on all of them and then waits, so that it takes one round
/// trip and not one for each.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Post,
    /// It posts again only if something else has been posted since.
    Wait,
}

impl<N: Nic, S: Sharing> Qp<'_, N, S> {
    #[inline(always)]
    fn check(&self, ticket: Ticket) -> core::result::Result<(), Refusal> {
        let ours = ticket == self.ticket(Side::Send, ticket.end);
        if ours { Ok(()) } else { Err(Refusal::ForeignTicket) }
    }

    /// Whether the request of `ticket`, and so every earlier one, has completed. It does not wait.
    #[doc(alias = "ibv_poll_cq")]
    #[inline(always)]
    pub fn poll(&self, ticket: Ticket) -> Result<bool> {
        let done = self.each_qp(
            self.check(ticket),
            #[inline(always)]
            |group, qp| {
                let queue = qp.queue(Side::Send);
                let progress = wait::elect(
                    group,
                    #[inline(always)]
                    || poll::drain(queue).check_status(qp),
                );
                Outcome::of(progress, !wait::is_outstanding(queue, progress, ticket.end))
            },
        )?;
        if done {
            self.acquire_completed()?;
        }
        Ok(done)
    }

    /// Waits until the request of `ticket`, and so every earlier one, has completed. Their buffers
    /// may then be reused, and the data that they fetched is visible.
    #[inline(always)]
    pub fn wait(&self, ticket: Ticket) -> Result<()> {
        self.wait_for(ticket)?;
        self.acquire_completed()
    }

    #[inline(always)]
    fn wait_for(&self, ticket: Ticket) -> Result<()> {
        self.each_qp(
            self.check(ticket),
            #[inline(always)]
            |mut waiting, qp| {
                let queue = qp.queue(Side::Send);
                loop {
                    let progress = wait::elect(
                        waiting,
                        #[inline(always)]
                        || wait::completion(queue, ticket.end),
                    );
                    waiting = waiting.filter(wait::is_outstanding(queue, progress, ticket.end));
                    if waiting.is_empty() || progress.has_failed() {
                        return Outcome::of(progress, ());
                    }
                }
            },
        )
    }

    /// [`Self::wait`] for the signalled request whose end is in the first word of `note`, if there is
    /// one, and clears that word. It makes no fetched data visible.
    #[inline(always)]
    pub(crate) fn wait_for_noted(&self, note: View<'_, u64>) -> Result<()> {
        let end = note.get(0);
        if end == 0 {
            return Ok(());
        }
        note.set(0, 0);
        self.wait_for(self.ticket(Side::Send, Position(end as u32)))
    }

    /// Waits until every request whose post has returned, deferred or not, has completed. Their
    /// buffers may then be reused, and the data that they fetched is visible.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.quiet_phase::<true>(Phase::Wait)?;
        self.acquire_completed()
    }

    /// Makes what completed requests have fetched visible to the caller.
    #[inline(always)]
    pub(crate) fn acquire_completed(&self) -> Result<()> {
        self.flush_nic_writes()?;
        // The completion comes before the caller's loads of what reads and atomics fetched.
        arch::acquire_from_nic();
        Ok(())
    }

    /// Whether it is connected, and has failed or has requests outstanding. Lanes ask side by side.
    #[inline(always)]
    pub(crate) fn needs_quiet(&self) -> bool {
        let queue = self.state().queue(Side::Send);
        let reserved = Reserved(queue.reserved().load_each());
        let progress = Progress(queue.progress().load_each());
        let is_connected =
            poll::first_error(self.state()) != self.refuse(Refusal::NoSuchQp).to_bits();
        is_connected & (progress.has_failed() | (reserved.position() != progress.completed()))
    }

    /// Its error, if it is connected and has failed. Lanes ask side by side.
    #[inline(always)]
    pub(crate) fn failure(&self) -> Option<Error> {
        let bits = poll::first_error(self.state());
        Error::from_bits(bits).filter(|_| bits != self.refuse(Refusal::NoSuchQp).to_bits())
    }

    /// Fails it as the host's abort does, unless it has failed before.
    #[inline(always)]
    pub(crate) fn abort(&self) {
        poll::fail(self.state(), Cause::new(ErrorKind::Completion(Status::WrFlushErr)));
    }

    /// One half of a quiet, or the `WHOLE` of it, without the acquire.
    #[inline(always)]
    pub(crate) fn quiet_phase<const WHOLE: bool>(&self, phase: Phase) -> Result<()> {
        self.each_qp(
            Ok(()),
            #[inline(always)]
            |group, qp| {
                let queue = qp.queue(Side::Send);
                let (mut idle, mut is_posted, mut end) = (false, false, Position(0));
                let progress = wait::elect(
                    group,
                    #[inline(always)]
                    || {
                        let reserved = queue.reserved().fetch();
                        let hint = if WHOLE { 0 } else { queue.quiet_hint().load_each() };
                        let progress = poll::progress(queue);
                        end = Reserved(reserved.get()).position();
                        (idle, is_posted) = (end == progress.completed(), hint == end.to_note());
                        progress
                    },
                );
                if progress.has_failed() || group.any(idle) {
                    return Outcome::of(progress, ());
                }
                // Requests complete in order, so the completion of one more signalled request
                // covers them all. Its doorbell also rings for the deferred ones. If this post
                // fails, the wait returns at once.
                if WHOLE || !group.any(is_posted) {
                    end = post_empty_write::<N, S>(group, qp, true).value;
                }
                // Lanes that quiet by themselves may meet here in different phases. All then wait.
                if !WHOLE && !group.any(phase == Phase::Wait) {
                    if group.leads() {
                        queue.quiet_hint().store(end.to_note());
                    }
                    return Outcome::of(progress, ());
                }
                Outcome::of(
                    wait::elect(
                        group,
                        #[inline(always)]
                        || wait::completion(queue, end),
                    ),
                    (),
                )
            },
        )
    }

    /// Ends a quiet in two phases, so that its hint cannot match again once the counters have wrapped.
    #[inline(always)]
    pub(crate) fn clear_quiet_hint(&self) {
        self.state().queue(Side::Send).quiet_hint().store(0);
    }

    /// Waits until the 64-bit word at byte `offset` of `memory` is `at_least` that value, and
    /// returns it. What was written before the signal is then visible.
    ///
    /// The peer is the rank that is expected to signal: a timeout names it and fails this queue
    /// pair, and a failure of this queue pair ends the wait. Any change of the word is progress.
    #[inline(always)]
    pub fn wait_signal(&self, memory: &Memory<'_>, offset: u64, at_least: u64) -> Result<u64> {
        self.wait_word(memory, offset, |value| value >= at_least)
    }

    /// [`Self::wait_signal`] for any test of the word.
    #[inline(always)]
    pub(crate) fn wait_word(
        &self,
        memory: &Memory<'_>,
        offset: u64,
        is_done: impl Fn(u64) -> bool,
    ) -> Result<u64> {
        let word = SignalWord::new(memory, offset)?;
        let value = Cell::new(word.load());
        // The lanes wait one after the other, but the timeout of each starts here.
        let deadline = Deadline::start(self.net.thread, fold_word(value.get()));
        self.each_lane(
            #[inline(always)]
            || {
                if !is_done(value.get()) {
                    value.set(word.load());
                }
                !is_done(value.get())
            },
            #[inline(always)]
            |qp| {
                let queue = qp.queue(Side::Send);
                wait::until(
                    queue,
                    deadline,
                    Wait::Signal,
                    #[inline(always)]
                    || {
                        value.set(word.load());
                        let done = is_done(value.get());
                        let progress =
                            if done { Progress::default() } else { poll::check_sends(qp) };
                        let polled = Polled { progress, status: Status::Success };
                        PollResult { value: polled, done, progress: fold_word(value.get()) }
                    },
                )
            },
        )?;
        self.flush_nic_writes()?;
        // The signal comes before the caller's loads of the data that went ahead of it.
        arch::acquire_from_nic();
        Ok(value.get())
    }
}

/// A number that changes when either half of a signal's word does.
#[inline(always)]
fn fold_word(value: u64) -> u32 {
    (value as u32).wrapping_add(((value >> 32) as u32).wrapping_mul(0x9e37_79b1))
}
