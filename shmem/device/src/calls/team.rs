//! Teams and their collectives.

use super::{Pe, StateAt, bad_argument, scope};
use crate::{Kind, State, Threads};
use bytemuck::Zeroable;
use wavebell_core::layout::{Element, Op};
use wavebell_core::raw::{constant, uniform64};
use wavebell_core::{Collective, Nic, Team, View};

impl StateAt {
    /// The team with this number. One that does not exist has no members.
    #[inline(always)]
    pub fn team(self, number: i32) -> Team {
        let teams = self.load().teams;
        // SAFETY: the host keeps the teams for as long as the state has their address.
        let teams = unsafe { View::from_address(teams, if teams == 0 { 0 } else { State::TEAMS }) };
        teams.load(number as u64).unwrap_or(Team::zeroed())
    }
}

impl<N: Nic> Pe<N> {
    #[inline(always)]
    fn team(&self, number: i32) -> Team {
        let number = uniform64(number as u64);
        if number >= State::TEAMS {
            return self.state.team(number as i32);
        }
        // SAFETY: the table has this team, which the host does not change while kernels use it.
        unsafe { constant(self.state.load().teams + number * size_of::<Team>() as u64) }
    }
}

/// The number in team `to` of member `pe` of team `from`, or -1.
#[cold]
#[inline(never)]
pub fn translate<N: Nic>(state: StateAt, from: i32, pe: i32, to: i32) -> i32 {
    state.call::<N>(
        #[inline(always)]
        |this| {
            let (Ok(rank), to) = (this.net.rank_of(state.team(from), pe as u32), state.team(to))
            else {
                return Ok(u64::MAX);
            };
            // A team of all PEs in their order has each at its own number.
            let mut members = [rank.0].into_iter().chain(0..to.size());
            Ok(members.find(|&it| this.net.rank_of(to, it) == Ok(rank)).map_or(u64::MAX, u64::from))
        },
    ) as i32
}

/// Runs a thread's [`collective`], on an AMD GPU for one lane after the other.
///
/// Its arguments can then be in scalar registers. In vector registers they are spilled so heavily that
/// LLVM 22 has put spills before a block's restoring of `exec`, where they are lost.
#[inline(always)]
pub fn by_lanes<N: Nic>(state: StateAt, collective: impl Fn()) {
    if !cfg!(target_arch = "amdgpu") {
        return collective();
    }
    state.call::<N>(
        #[inline(always)]
        |Pe { net, .. }| {
            for lane in 0..net.wave_width() {
                if lane == net.lane() {
                    collective();
                }
            }
            Ok(0)
        },
    );
}

/// `len` is the bytes of one member's part. Unless it is a `GROUP`'s, it is called through [`by_lanes`].
#[cold]
#[inline(never)]
pub fn collective<N: Nic, const GROUP: bool>(
    state: StateAt,
    threads: Threads,
    team: i32,
    kind: Kind,
    to: u64,
    from: u64,
    len: u64,
    root: i32,
    element: u32,
    op: u32,
) {
    let number = |value: u32| uniform64(value.into()) as u32;
    let (kind, root, len) = (Kind(number(kind.0)), number(root as u32), uniform64(len));
    let reduction = Op::numbered(number(op) as u8).zip(Element::numbered(number(element) as u8));
    state.call::<N>(
        #[inline(always)]
        |this| {
            let team = this.team(team);
            let all = len.saturating_mul(team.size().into());
            let (collective, to_len, from_len) = match (kind, reduction) {
                (Kind::SYNC | Kind::BARRIER, _) => (Collective::Barrier, 0, 0),
                (Kind::BROADCAST, _) => (Collective::Broadcast(root), len, len),
                (Kind::BROADCAST_TO_OTHERS, _) => (Collective::BroadcastToOthers(root), len, len),
                (Kind::ALL_GATHER, _) => (Collective::AllGather, all, len),
                (Kind::ALL_TO_ALL, _) => (Collective::AllToAll, all, all),
                (Kind::REDUCE_SCATTER, Some((op, it))) => {
                    (Collective::ReduceScatter(op, it), len, all)
                }
                (Kind::ALL_REDUCE, Some((op, it))) => (Collective::AllReduce(op, it), len, len),
                _ => return bad_argument(),
            };
            let array = {
                #[inline(always)]
                |address, len| match len {
                    0 => Ok(this.nothing()),
                    _ => this.array(uniform64(address), len),
                }
            };
            let channel = this.net.channel_at(team, 0)?.by(scope::<GROUP>(threads));
            channel.call(collective, array(to, to_len)?, array(from, from_len)?).map(|()| 0)
        },
    );
}
