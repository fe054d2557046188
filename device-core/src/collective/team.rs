//! A team: its members, how they are spread over hosts, and the layout of its memory.

use crate::{Rank, Reduce, Sym};
use bytemuck::{Pod, Zeroable};

/// How many chunks each inbox and the outbox hold. They are used in turn.
pub(super) const SLOTS: u64 = 4;
/// A call is small if the data of all members together has at most 2^16 bytes.
const SMALL_LOG2: u32 = 16;

/// Some ranks in a fixed order, with the memory for their collectives. The host creates it with
/// `Heap::team`, and a kernel takes it as an argument and passes it to
/// [`Net::channel`](crate::Net::channel).
#[doc(alias = "shmem_team_t")]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Team {
    /// The members' ranks, and then the channels, which start as zero.
    pub(super) memory: Sym<u8>,
    pub(super) size: u32,
    /// This rank's index in the team, or `size` if it is not a member.
    pub(super) index: u32,
    /// The rank of member 0 if the members' ranks are consecutive, or else [`Self::SCATTERED`].
    pub(super) first: Rank,
    /// Each run of this many members maps each other's memory. It is 1 for a team on one host.
    pub(super) host_size: u16,
    pub(super) slot_log2: u8,
    pub(super) reduces_early: u8,
}

/// The members `first + stride * position`, for positions below `count`.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub(super) first: u32,
    pub(super) stride: u32,
    /// The number of members. It is 0 where there is nothing to wait for.
    pub count: u32,
    /// This member's position.
    pub own: u32,
}

impl Group {
    /// The host of `size` members on which member `me` has the number `local`.
    #[inline(always)]
    pub(super) fn host(me: u32, local: u32, size: u32) -> Self {
        Self { first: me - local, stride: 1, count: size, own: local }
    }

    /// The rail of the member at `(host, local)`, on `hosts` hosts of `size` members.
    #[inline(always)]
    pub(super) fn rail((host, local): (u32, u32), size: u32, hosts: u32) -> Self {
        Self { first: local, stride: size, count: hosts, own: host }
    }

    /// The index in the team of the member at `position`.
    #[inline(always)]
    pub fn member(self, position: u32) -> u32 {
        self.first + self.stride * position
    }

    /// The position of other member number `other`. Members start at different peers, so that they
    /// spread out.
    #[inline(always)]
    pub(super) fn other(self, other: u32) -> u32 {
        let position = self.own + 1 + other;
        if position < self.count { position } else { position - self.count }
    }
}

/// The bytes of `count` words, so that what follows starts on another cache line.
#[inline(always)]
const fn lines(count: u64) -> u64 {
    (8 * count).next_multiple_of(256)
}

impl Team {
    pub(super) const SCATTERED: Rank = Rank(u32::MAX);

    /// The team as rank `me` has it, with no memory yet. `host_size` divides the number of members.
    #[doc(hidden)]
    pub fn new(members: &[Rank], me: Rank, host_size: u16, reduce: Reduce) -> Self {
        let size = members.len() as u64;
        let is_consecutive = members.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0);
        // A slot holds 8 KiB from each member, and each member's counts for an all-to-all.
        let slot = (size * (8 << 10)).max(8 * size * size).max(256 << 10);
        Self {
            memory: Sym::zeroed(),
            size: size as u32,
            index: members.iter().position(|&member| member == me).unwrap_or(members.len()) as u32,
            first: members.first().copied().filter(|_| is_consecutive).unwrap_or(Self::SCATTERED),
            host_size: if u64::from(host_size) < size { host_size } else { 1 },
            slot_log2: slot.next_power_of_two().ilog2() as u8,
            reduces_early: (reduce == Reduce::Early).into(),
        }
    }

    /// The same team with slots of `2^log2` bytes, so that tests reach every slot with little data.
    #[doc(hidden)]
    pub fn with_slots(self, log2: u8) -> Self {
        Self { slot_log2: log2, ..self }
    }

    /// The same team in `memory`, which starts with the members' ranks and is otherwise zero.
    #[doc(hidden)]
    pub fn in_memory(self, memory: Sym<u8>) -> Self {
        Self { memory, ..self }
    }

    /// The bytes before channel number `channel`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn bytes(&self, channel: u32) -> u64 {
        let boxes = SLOTS * (self.slot() + 2 * self.small_slot());
        lines(self.size.into()) + u64::from(channel) * (self.boxes_offset() + boxes)
    }

    /// Where a channel has the six words for the values of one `place` of the host and then of the rail.
    /// The members' signals come before them.
    #[inline(always)]
    pub(super) fn value_offset(&self, place: u32) -> u64 {
        8 * u64::from(self.size + 6 * place)
    }

    /// Where a channel's notes start.
    #[inline(always)]
    pub(super) fn notes_offset(&self) -> u64 {
        lines(self.value_offset(self.size + 1) / 8)
    }

    /// Where a channel's first inbox starts. Its second inbox and its outbox follow.
    #[inline(always)]
    pub(super) fn boxes_offset(&self) -> u64 {
        self.notes_offset() + lines(4 + 3 * u64::from(self.size))
    }

    /// The bytes of a slot of the first inbox.
    #[inline(always)]
    pub(super) fn slot(&self) -> u64 {
        1u64.wrapping_shl(self.slot_log2.into())
    }

    /// The most bytes that all members together have in a small call.
    #[inline(always)]
    pub(super) fn small_limit(&self) -> u64 {
        self.slot().min(1 << SMALL_LOG2)
    }

    /// The bytes of a slot of the second inbox or of the outbox. These hold a small call, or one
    /// member's share of what its host has reduced.
    #[inline(always)]
    pub(super) fn small_slot(&self) -> u64 {
        let share = if self.host_size > 1 { self.slot() >> self.host_size.ilog2() } else { 0 };
        share.max(self.small_limit())
    }

    /// This member's host, or else its rail.
    #[inline(always)]
    pub(super) fn group(&self, is_host: bool) -> Group {
        let size = u32::from(self.host_size).max(1);
        let (host, local) = (self.index / size, self.index % size);
        match is_host {
            true => Group::host(self.index, local, size),
            false => Group::rail((host, local), size, self.size / size),
        }
    }

    /// The number of members.
    #[doc(alias = "shmem_team_n_pes")]
    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size
    }

    /// This rank's index in the team, if it is a member.
    #[doc(alias = "shmem_team_my_pe")]
    #[inline(always)]
    pub fn index(&self) -> Option<u32> {
        (self.index < self.size).then_some(self.index)
    }

    /// How many members in a row share a host's memory, and so reduce first in a team that reduces
    /// early. It is 1 without peer memory, and for a team on one host.
    pub fn host_size(&self) -> u32 {
        self.host_size.into()
    }

    /// The number of channels.
    pub fn channels(&self) -> u32 {
        let channel = self.bytes(1) - self.bytes(0);
        (self.memory.len().saturating_sub(self.bytes(0)) / channel) as u32
    }
}
