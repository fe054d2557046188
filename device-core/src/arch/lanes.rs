//! Lanes of a wave that work together.
//!
//! The active lanes are taken once, and every one of them then takes part in every exchange, in
//! the same order. So nothing depends on where a compiler makes diverged lanes meet again.

use super::Thread;

/// The lanes of a wave that reached one call together.
#[derive(Clone, Copy)]
pub struct Lanes<'k> {
    thread: Thread<'k>,
    active: u64,
}

/// Some of the active lanes, the lowest of which leads. The other active lanes go through the same
/// exchanges, and take no part in the work.
#[derive(Clone, Copy)]
pub struct Group<'k> {
    lanes: Lanes<'k>,
    mask: u64,
    member: bool,
}

impl<'k> Lanes<'k> {
    /// The lanes that are here. `Site` is a type that tells this call from others.
    #[inline(always)]
    pub fn active<Site>(thread: Thread<'k>) -> Self {
        Self { thread, active: thread.active(core::any::type_name::<Site>()) }
    }

    /// The lanes for which `member` holds.
    #[inline(always)]
    pub fn group(self, member: bool) -> Group<'k> {
        Group { lanes: self, mask: self.thread.ballot(self.active, member), member }
    }
}

impl<'k> Group<'k> {
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.mask == 0
    }

    /// Whether this lane is of the group.
    #[inline(always)]
    pub fn is_member(self) -> bool {
        self.member
    }

    #[inline(always)]
    fn leader(self) -> u32 {
        self.mask.trailing_zeros()
    }

    /// Whether this lane is the leader.
    #[inline(always)]
    pub fn leads(self) -> bool {
        self.lanes.thread.lane() == self.leader()
    }

    /// The members for which `condition` holds.
    #[inline(always)]
    pub fn filter(self, condition: bool) -> Self {
        self.lanes.group(self.member & condition)
    }

    /// The members that are not in `other`.
    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        Self { mask: self.mask & !other.mask, member: self.member & !other.member, ..self }
    }

    /// The leader's `value`. The group must not be empty.
    #[inline(always)]
    pub fn broadcast(self, value: u32) -> u32 {
        self.lanes.thread.broadcast(self.lanes.active, value, self.leader())
    }

    /// [`Self::broadcast`] for 64 bits.
    #[inline(always)]
    pub fn broadcast64(self, value: u64) -> u64 {
        let high = self.broadcast((value >> 32) as u32);
        u64::from(high) << 32 | u64::from(self.broadcast(value as u32))
    }

    /// Runs `work` in the leader alone, and gives every lane its result.
    #[inline(always)]
    pub fn elect(self, work: impl FnOnce() -> u64) -> u64 {
        self.broadcast64(if self.leads() { work() } else { 0 })
    }

    /// Orders every active lane's earlier accesses before the later ones of all.
    #[inline(always)]
    pub fn sync(self) {
        self.lanes.thread.sync(self.lanes.active);
    }

    /// The sum of `value` over the members below this lane, and over all members.
    ///
    /// No value is less than `least`. It takes one ballot for each bit by which they exceed it, and
    /// none if the compiler can see that they do not.
    #[inline(always)]
    pub fn sum(self, value: u32, least: u32, may_exceed: bool) -> (u32, u32) {
        let thread = self.lanes.thread;
        let mut below = thread.count_below(self.mask) * least;
        let mut total = self.mask.count_ones() * least;
        let (mut excess, mut bit) = (value - least, 0);
        while may_exceed && !self.filter(excess != 0).is_empty() {
            let set = self.filter(excess & 1 != 0).mask;
            below = below.wrapping_add(thread.count_below(set).wrapping_shl(bit));
            total = total.wrapping_add(set.count_ones().wrapping_shl(bit));
            excess >>= 1;
            bit += 1;
        }
        (below, total)
    }
}
