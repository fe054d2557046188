//! Collectives inside a kernel.
//!
//! `schedule.rs` chooses an algorithm and says what goes where, `steps.rs` carries that out, and
//! `fold.rs` has the arithmetic of reductions.

mod call;
mod counted;
mod fold;
pub(crate) mod schedule;
mod sdma;
pub(crate) mod stage;
mod steps;
mod team;
mod value;

pub use schedule::Collective;
pub use team::Team;

use crate::{Net, Nic, Rank, Refusal, Result, Scope, Sym};
use bytemuck::Pod;
use core::marker::PhantomData;
use fold::{Closure, Operation, Typed};
use schedule::{Arrays, Kind, Schedule};

/// Connects one block, wave or thread to its counterpart on every member of a [`Team`].
///
/// All their threads make the same calls in the same order, with the same arrays, and get the same
/// result. A call acts after what the threads stored before it. When it returns `Ok`, its result is
/// visible to them and its arrays may be reused. Any number of calls can follow each other, within a
/// launch and across launches.
///
/// If a member does not take part, those that wait for it get a timeout that names it. The team
/// cannot be used after that.
///
/// ```
/// use wavebell_core::{Net, Nic, Result, Sym, Team};
///
/// /// Every member ends with the sum of all members' `values`.
/// fn sum<N: Nic>(net: Net<N>, team: Team, values: Sym<f32>) -> Result<()> {
///     net.channel(team)?.all_reduce(values, values, |a, b| a + b)
/// }
/// ```
#[derive(Clone, Copy)]
// A `Result` has its error where the first word is. Across two fields it would keep them in scratch memory.
#[repr(C)]
pub struct Channel<'k, N> {
    team: Team,
    net: Net<'k, N>,
    number: u32,
    scope: Scope,
    is_split: bool,
    rounds_each_term: bool,
}

impl<'k, N: Nic> Net<'k, N> {
    /// The channel of `team` that has the calling block's number, for calls by the whole block. It
    /// fails on a rank that is not a member, and in a block beyond the team's number of channels.
    #[inline(always)]
    pub fn channel(&self, team: Team) -> Result<Channel<'k, N>> {
        self.channel_at(team, self.block())
    }

    /// [`Self::channel`] for the channel with this `number`, which nothing else may use meanwhile.
    #[inline(always)]
    pub fn channel_at(&self, team: Team, number: u32) -> Result<Channel<'k, N>> {
        team.index().ok_or(Refusal::NotAMember)?;
        self.view(team.memory.slice(team.bytes(number)..team.bytes(number.wrapping_add(1)))?)?;
        Ok(Channel::new(*self, team, number))
    }
}

impl<N: Nic> Net<'_, N> {
    /// The rank of member number `member` of `team`.
    #[doc(alias = "shmem_team_translate_pe")]
    #[inline(always)]
    pub fn rank_of(&self, team: Team, member: u32) -> Result<Rank> {
        if member >= team.size {
            return Err(Refusal::NotAMember.into());
        }
        Ok(Channel::new(*self, team, 0).rank_of(member))
    }
}

impl<'k, N: Nic> Channel<'k, N> {
    #[inline(always)]
    fn new(net: Net<'k, N>, team: Team, number: u32) -> Self {
        Self { net, team, number, scope: Scope::Block, is_split: false, rounds_each_term: false }
    }

    /// The same channel, for calls that the threads of `scope` make together. Members may differ in it.
    #[inline(always)]
    #[must_use]
    pub fn by(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// The same channel, for calls that all blocks of the launch make with the same arrays. Each block
    /// moves and sees only its share of them. All members must launch as many blocks.
    #[inline(always)]
    #[must_use]
    pub fn split_among_blocks(self) -> Self {
        Self { is_split: true, ..self }
    }

    /// The same channel, on which [`Self::call`] rounds floats of 16 bits after each term.
    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub fn rounding_each_term(self) -> Self {
        Self { rounds_each_term: true, ..self }
    }

    /// Its part of the team's memory.
    #[inline(always)]
    fn memory(&self) -> Sym<u8> {
        let start = self.team.bytes(self.number);
        self.team.memory.clip(start, self.team.bytes(self.number + 1) - start)
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn run(
        &self,
        (kind, root): (Kind, u32),
        to: Sym<u8>,
        from: Sym<u8>,
        operation: &impl Operation,
    ) -> Result<Schedule> {
        let (item, alignment) = operation.item();
        if kind != Kind::Barrier {
            let addresses = self.net.view(to)?.address() | self.net.view(from)?.address();
            if addresses & (alignment - 1) != 0 {
                return Err(Refusal::Misaligned.into());
            }
        }
        let share = if self.is_split { (self.net.block(), self.net.blocks()) } else { (0, 1) };
        let schedule =
            Schedule::new(self.team, self.boxes(), kind, root, Arrays { to, from, item, share })?;
        self.take_steps(
            schedule,
            operation,
            #[inline(always)]
            |schedule, step, position, run| schedule.transfer(step, position, run),
        )
        .map(|(schedule, _)| schedule)
    }

    /// Any collective, on arrays of bytes. A kernel that chooses at run time has its code only once.
    ///
    /// Reductions of `f16` and `bf16` are carried out in `f32`. They are rounded once, and in a team
    /// that reduces early also once for each host.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn call(&self, collective: Collective, to: Sym<u8>, from: Sym<u8>) -> Result<()> {
        let operation = match collective {
            Collective::ReduceScatter(op, element) | Collective::AllReduce(op, element) => {
                if (to.len() | from.len()) & (element.size() - 1) != 0 {
                    return Err(Refusal::Misaligned.into());
                }
                Typed::new(op, element, self.rounds_each_term)?
            }
            _ => Typed::BYTES,
        };
        let schedule = self.run((collective.kind(), collective.root()), to, from, &operation)?;
        if collective == Collective::Broadcast(self.team.index) {
            let (to, from) = schedule.arrays();
            if self.own(to).address() != self.own(from).address() {
                self.own(to).copy_from(&self.net, self.scope, self.own(from))?;
            }
            // The whole copy comes before what any thread does next.
            self.scope.sync(&self.net);
        }
        Ok(())
    }

    /// Waits until every member has called it. It does not complete the caller's own puts: call
    /// [`Net::quiet`] first for that.
    #[doc(alias = "shmem_team_sync")]
    #[inline(always)]
    pub fn barrier(&self) -> Result<()> {
        self.call(Collective::Barrier, self.team.memory.none(), self.team.memory.none())
    }

    /// Copies `from` of member number `root` to the start of `to` on every member, the root too.
    /// They may be the same array.
    #[doc(alias = "shmem_broadcast")]
    #[inline(always)]
    pub fn broadcast<T: Pod>(&self, to: Sym<T>, from: Sym<T>, root: u32) -> Result<()> {
        self.call(Collective::Broadcast(root), to.cast(), from.cast())
    }

    /// Gathers every member's `from` into `to`, in the members' order. `from` may be this member's
    /// part of `to`.
    #[doc(alias = "shmem_fcollect")]
    #[inline(always)]
    pub fn all_gather<T: Pod>(&self, to: Sym<T>, from: Sym<T>) -> Result<()> {
        self.call(Collective::AllGather, to.cast(), from.cast())
    }

    /// Sends each member `count` items. `from` has them one member after the other, and `to`, which
    /// must not overlap it, gets `count` from each member likewise.
    #[doc(alias = "shmem_alltoall")]
    #[inline(always)]
    pub fn all_to_all_equal<T: Pod>(&self, to: Sym<T>, from: Sym<T>, count: u64) -> Result<()> {
        let from = from.part(0, count.saturating_mul(self.team.size.into()))?;
        self.call(Collective::AllToAll, to.cast(), from.cast())
    }

    /// `from` has a part as long as `to` for each member. Reduces all members' parts for this
    /// member into `to`, item by item: `operation(operation(first, second), third)` and so on. A team
    /// that reduces early does so within each host, and then over the hosts.
    ///
    /// `to` may be this member's part of `from`.
    #[inline(always)]
    pub fn reduce_scatter<T: Pod>(
        &self,
        to: Sym<T>,
        from: Sym<T>,
        operation: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let operation = Closure(&operation, PhantomData);
        self.run((Kind::ReduceScatter, 0), to.cast(), from.cast(), &operation).map(drop)
    }

    /// Reduces `from` of all members into the start of `to` on every member, in the same order as
    /// [`reduce_scatter`](Self::reduce_scatter). They may be the same array.
    #[doc(alias = "shmem_sum_reduce")]
    #[inline(always)]
    pub fn all_reduce<T: Pod>(
        &self,
        to: Sym<T>,
        from: Sym<T>,
        operation: impl Fn(T, T) -> T,
    ) -> Result<()> {
        let operation = Closure(&operation, PhantomData);
        self.run((Kind::AllReduce, 0), to.cast(), from.cast(), &operation).map(drop)
    }
}
