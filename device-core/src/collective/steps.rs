//! Taking the steps of a [`Schedule`]: waiting, reducing, copying and posting.

use super::call::Call;
use super::fold::{Operation, Run};
use super::schedule::{Schedule, Transfer};
use super::stage::Step;
use super::{Channel, Team};
use crate::queue::SignalFlags;
use crate::scope::Crew;
use crate::{Nic, Peer, Rank, Result, Signal, Sym, View};

/// The notes of a channel: the number of the last step of the last call, the chunks so far, the
/// all-reduces so far of a value of one word and of two, and then each member's ticket.
const STEPS: u64 = 0;
const CHUNKS: u64 = 1;
pub(super) const VALUE_CALLS: u64 = 2;
pub(super) const TICKETS: u64 = 4;

impl<'k, N: Nic> Channel<'k, N> {
    #[inline(always)]
    pub(super) fn rank_of(&self, member: u32) -> Rank {
        if self.team.first != Team::SCATTERED {
            return Rank(self.team.first.0 + member);
        }
        self.own(self.team.memory).recast().get(member.into())
    }

    #[inline(always)]
    pub(super) fn peer(&self, member: u32) -> Peer<'k, N> {
        self.net.nearest_peer(self.rank_of(member), self.number % self.net.qps().max(1))
    }

    /// This rank's bytes of an array that has been checked.
    #[inline(always)]
    pub(super) fn own(&self, array: Sym<u8>) -> View<'k, u8> {
        self.net.peer_view(self.net.rank(), array)
    }

    #[inline(always)]
    pub(super) fn notes(&self) -> View<'k, u64> {
        self.own(self.memory()).clip(self.team.notes_offset(), u64::MAX).recast()
    }

    #[inline(always)]
    pub(super) fn boxes(&self) -> Sym<u8> {
        self.memory().clip(self.team.boxes_offset(), u64::MAX)
    }

    /// The word in which `member` signals the number of its last step.
    #[inline(always)]
    fn signal_of(&self, member: u32) -> Sym<u8> {
        self.memory().clip(8 * u64::from(member), 8)
    }

    /// Takes all steps, and returns the last with the schedule. `transfer` says what each sends.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(super) fn take_steps(
        &self,
        schedule: Schedule,
        operation: &impl Operation,
        transfer: impl Fn(&Schedule, Step, u32, u32) -> Transfer,
    ) -> Result<(Schedule, Step)> {
        let (net, scope) = (&self.net, self.scope);
        // The caller's stores, and the last call's use of the notes, come before all of this call.
        scope.sync(net);
        let notes = self.notes();
        let call =
            Call::new(self, schedule.after_chunks(notes.get(CHUNKS) as u32), notes.get(STEPS));
        if !crate::arch::IS_GPU | (scope != crate::Scope::Block) {
            // All loads of the notes come before their stores. A GPU's block has just waited for that.
            scope.sync(net);
        }
        let (mut step, mut result) = (Step::default(), Ok(()));
        loop {
            if scope.uniform(call.schedule().senders(step).count) > 0 {
                if result.is_ok() {
                    result = call.wait(step);
                }
                // What each thread has acquired comes before all threads' loads.
                scope.agree(net, result)?;
            }
            // The last step's notes stay. Stored here, they take no trip to memory of their own.
            if scope.index(net) == 0 {
                let notes = call.channel().notes();
                notes.set(STEPS, call.earlier_steps() + step.number());
                notes.set(CHUNKS, call.schedule().chunks_after(step).into());
            }
            if scope.uniform(call.schedule().reductions(step)) > 0 {
                call.reduce(step, operation);
                // The whole result comes before the copies of it.
                scope.sync(net);
            }
            call.copy(step, &transfer);
            // Every thread's copies, and its loads of the inbox, come before the signals.
            scope.sync(net);
            if result.is_ok() {
                result = call.post(step, &transfer);
            }
            let next = call.schedule().after(step);
            if scope.uniform(next.is_some().into()) == 0 {
                break;
            }
            step = next.unwrap_or(step).map(|number| scope.uniform(number));
        }
        if call.schedule().sends_from_arrays() & result.is_ok() {
            result = call.wait_for_completions();
        }
        scope.agree(net, result)?;
        Ok((call.schedule(), step))
    }
}

impl<N: Nic> Call<'_, N> {
    /// Waits for this thread's share of the step's senders.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn wait(&self, step: Step) -> Result<()> {
        let others = self.schedule().senders(step).count - 1;
        for other in self.scope.across_lanes(&self.net, others) {
            let (channel, senders) = (self.channel(), self.schedule().senders(step));
            let member = senders.member(senders.other(other));
            let word = channel.own(channel.signal_of(member)).recast();
            let number = self.earlier_steps().wrapping_add(step.awaited_number());
            channel.peer(member).qp().wait_signal_at(word, number)?;
        }
        Ok(())
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn reduce(&self, step: Step, operation: &impl Operation) {
        let (crew, runs) = Crew::divide(&self.net, self.scope, self.schedule().reductions(step));
        for run in runs {
            let (channel, terms) = (self.channel(), self.schedule().terms(step, run));
            let arrays = [channel.own(terms.to), channel.own(terms.own), channel.own(terms.inbox)];
            operation.reduce(&Run::new(terms, arrays, crew));
        }
    }

    /// Copies what goes to this rank or to mapped memory. Each transfer has threads of its own, so
    /// that all links are busy at once.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn copy(&self, step: Step, transfer: &impl Fn(&Schedule, Step, u32, u32) -> Transfer) {
        let all = self.schedule().receivers(step).count * self.schedule().runs(step);
        let (crew, numbers) = Crew::divide(&self.net, self.scope, all);
        for number in numbers {
            let (channel, schedule) = (self.channel(), self.schedule());
            let receivers = schedule.receivers(step);
            let count = receivers.count.max(1);
            let position = receivers.other(number % count);
            let (to, from) = transfer(&schedule, step, position, number / count);
            if from.is_empty() {
                continue;
            }
            let to = self.net.peer_view(channel.rank_of(receivers.member(position)), to);
            let from = channel.own(from);
            if to.address() != from.address() {
                to.copy_clipped(crew, from);
            }
        }
    }

    /// Posts the other transfers and the signals, to this thread's share of the step's receivers.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn post(
        &self,
        step: Step,
        transfer: &impl Fn(&Schedule, Step, u32, u32) -> Transfer,
    ) -> Result<()> {
        let others = self.schedule().receivers(step).count.saturating_sub(1);
        for other in self.scope.across_waves(&self.net, others) {
            let mut run = 0;
            loop {
                let (channel, schedule) = (self.channel(), self.schedule());
                let position = schedule.receivers(step).other(other);
                let member = schedule.receivers(step).member(position);
                let (peer, (to, from)) =
                    (channel.peer(member), transfer(&schedule, step, position, run));
                // All runs lie in one array, so either all have been copied or none.
                let is_copied = !self.net.peer_view(peer.rank(), to).is_empty();
                let from = if is_copied { from.none() } else { from };
                let is_last = is_copied | (run + 1 == schedule.runs(step));
                // A run that is not the last repeats what has been signalled before.
                let signal =
                    Signal::Set(self.earlier_steps() + step.number() - u64::from(!is_last));
                let word = channel.signal_of(schedule.team.index).cast();
                let is_signaled = schedule.sends_from_arrays() & !from.is_empty();
                let end =
                    peer.post_signal(to, from, word, signal, SignalFlags::own(is_signaled))?;
                if is_signaled {
                    self.channel().notes().set(TICKETS + u64::from(member), end.to_note());
                }
                if is_last {
                    break;
                }
                run += 1;
            }
        }
        Ok(())
    }

    /// Waits until the NIC has read the caller's arrays. All requests have been posted before, so
    /// the waits overlap.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn wait_for_completions(&self) -> Result<()> {
        for member in self.scope.across_waves(&self.net, self.schedule().team.size) {
            let channel = self.channel();
            let ticket = channel.notes().clip(TICKETS + u64::from(member), 1);
            channel.peer(member).qp().wait_for_noted(ticket)?;
        }
        Ok(())
    }
}
