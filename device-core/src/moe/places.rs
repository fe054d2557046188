//! What lies where in an exchange's memory.

use super::Call;
use crate::{Nic, Rank, Sym, View};
use bytemuck::{Pod, Zeroable};

/// The sizes of an exchange.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Geometry {
    pub ranks: u32,
    pub experts: u32,
    pub local_experts: u32,
    pub top_k: u32,
    pub hidden: u32,
    pub value_bytes: u32,
    pub scales: u32,
    pub max_tokens: u32,
    /// The most rows that a rank's experts get.
    pub capacity: u32,
    pub padding: u32,
}

/// The parts of the memory, in order.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// The words of the barrier among the blocks.
    Control,
    /// The last round of each rank's dispatch, and then of its combine.
    Arrivals,
    /// Each pair's place among this rank's, sorted by expert.
    Positions,
    /// Which row of its message each pair's token is.
    Slots,
    /// Each expert's first place among the sorted pairs.
    Starts,
    /// The tokens for each rank, and then the number of pairs.
    Sent,
    /// The first grouped row of each local expert and rank, and then the number of rows.
    Runs,
    /// Each rank's first row in `ReturnOutbox`.
    Staged,
    /// A message from each rank.
    Inbox,
    /// A message for each rank whose memory is not mapped.
    Outbox,
    /// The experts' output for each sorted pair.
    Returns,
    /// The outputs for ranks whose memory is not mapped.
    ReturnOutbox,
    End,
}

/// Rows start on a multiple of this, so that they are copied with the widest accesses.
#[inline(always)]
const fn padded(bytes: u64) -> u64 {
    bytes.next_multiple_of(16)
}

impl Geometry {
    #[inline(always)]
    fn max_pairs(&self) -> u64 {
        u64::from(self.max_tokens) * u64::from(self.top_k)
    }

    /// Where a token's scales start in a message's row.
    #[inline(always)]
    pub(super) fn scales_at(&self) -> u64 {
        padded(self.value_bytes.into())
    }

    #[inline(always)]
    pub(super) fn row_bytes(&self) -> u64 {
        self.scales_at() + padded(4 * u64::from(self.scales))
    }

    #[inline(always)]
    pub(super) fn return_bytes(&self) -> u64 {
        padded(2 * u64::from(self.hidden))
    }

    /// Where row number `row` starts in a message of `pairs` pairs. Before the rows are 32-bit
    /// words: the starts of the receiver's experts with the end of the last, and each pair's row.
    #[inline(always)]
    pub(super) fn row_at(&self, pairs: u64, row: u64) -> u64 {
        padded(4 * (u64::from(self.local_experts) + 1 + pairs)) + row * self.row_bytes()
    }

    #[inline(always)]
    fn message_bytes(&self) -> u64 {
        self.row_at(self.max_pairs(), self.max_tokens.into()).next_multiple_of(256)
    }

    /// The bytes of the longest write.
    pub fn longest_write(&self) -> u64 {
        self.message_bytes().max(self.max_pairs() * self.return_bytes())
    }

    /// The bytes of the parts before number `part`.
    #[inline(always)]
    fn start(&self, part: u8) -> u64 {
        let ranks = u64::from(self.ranks);
        let experts = ranks * u64::from(self.local_experts);
        let before = |other: Part, bytes: u64| match (other as u8) < part {
            true => bytes.next_multiple_of(256),
            false => 0,
        };
        before(Part::Control, 24)
            + before(Part::Arrivals, 16 * ranks)
            + before(Part::Positions, 4 * self.max_pairs())
            + before(Part::Slots, 4 * self.max_pairs())
            + before(Part::Starts, 4 * (experts + 1))
            + before(Part::Sent, 4 * (ranks + 1))
            + before(Part::Runs, 4 * (experts + 1))
            + before(Part::Staged, 4 * ranks)
            + before(Part::Inbox, ranks * self.message_bytes())
            + before(Part::Outbox, ranks * self.message_bytes())
            + before(Part::Returns, self.max_pairs() * self.return_bytes())
            + before(Part::ReturnOutbox, u64::from(self.capacity) * self.return_bytes())
    }

    /// The bytes of the whole memory.
    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        self.start(Part::End as u8)
    }
}

/// Some bytes of the memory.
#[derive(Clone, Copy)]
pub(super) struct Place {
    start: u64,
    pub len: u64,
}

impl Place {
    /// These bytes of it, as far as it has them.
    #[inline(always)]
    pub fn clip(self, first: u64, len: u64) -> Self {
        let first = first.min(self.len);
        Self { start: self.start + first, len: len.min(self.len - first) }
    }
}

impl<'k, N: Nic> Call<'k, N> {
    #[inline(always)]
    pub(super) fn part(&self, part: Part) -> Place {
        let start = self.geometry.start(part as u8);
        Place { start, len: self.geometry.start(part as u8 + 1) - start }
    }

    #[inline(always)]
    pub(super) fn view<T: Pod>(&self, place: Place) -> View<'k, T> {
        self.memory.clip(place.start, place.len).recast()
    }

    #[inline(always)]
    pub(super) fn sym(&self, place: Place) -> Sym<u8> {
        Sym::new(self.sym.region(), self.sym.byte_range().start + place.start, place.len)
    }

    #[inline(always)]
    pub(super) fn table(&self, part: Part) -> View<'k, u32> {
        self.view(self.part(part))
    }

    /// The place for `rank`'s message in the inbox or the outbox.
    #[inline(always)]
    pub(super) fn message(&self, part: Part, rank: u64) -> Place {
        let bytes = self.geometry.message_bytes();
        self.part(part).clip(rank * bytes, bytes)
    }

    /// The words at the head of the message from `rank`.
    #[inline(always)]
    pub(super) fn head(&self, rank: u64) -> View<'k, u32> {
        self.view(self.message(Part::Inbox, rank))
    }

    /// The memory of `rank`, if stores can reach it, or else nothing.
    #[inline(always)]
    pub(super) fn memory_of(&self, rank: u64) -> View<'k, u8> {
        if rank == self.me() { self.memory } else { self.net.mapped(Rank(rank as u32), self.sym) }
    }

    /// Where to store what is bound for `to` at `rank`: there if possible, and else in `staging`.
    #[inline(always)]
    pub(super) fn bound_for(&self, rank: u64, to: Place, staging: Place) -> View<'k, u8> {
        let theirs = self.memory_of(rank);
        if theirs.is_empty() { self.view(staging) } else { theirs.clip(to.start, to.len) }
    }
}
