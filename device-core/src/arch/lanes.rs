//! Lanes of a wave that work together.
//!
//! The active lanes are taken once, and every one of them then takes part in every exchange, in
//! the same order, but for those in [`Group::for_members`]. So nothing depends on where a compiler
//! makes diverged lanes meet again.

use super::Thread;

/// The lanes of a wave that reached one call together.
#[derive(Clone, Copy)]
pub struct Lanes<'k> {
    thread: Thread<'k>,
    active: u64,
}

/// Some of the active lanes, the lowest of which leads. The other active lanes go through the same
/// exchanges, and take no part in the work.
///
/// It is the same in every lane, so an AMD GPU keeps it in scalar registers.
#[derive(Clone, Copy)]
pub struct Group<'k> {
    lanes: Lanes<'k>,
    mask: u64,
    /// The lowest member, if there is one.
    leader: u32,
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
        self.of(self.thread.ballot(self.active, member))
    }

    /// Runs `work` once in each lane that `takes_part`, with the lanes that have the same `key` as
    /// its only active ones. It gets that key as a value that they share, which is never
    /// `u32::MAX`. What it does comes before what any lane does next.
    ///
    /// An NVIDIA GPU runs all those groups at once. Elsewhere they take turns.
    #[inline(always)]
    pub fn by_key(self, takes_part: bool, key: u32, mut work: impl FnMut(Group<'k>, u32)) {
        let key = if takes_part { key } else { u32::MAX };
        cfg_select! {
            target_arch = "nvptx64" => {
                let same = self.thread.matching(self.active, key);
                if takes_part {
                    // These lanes may have run apart until now. What each has done and seen comes
                    // before what their leader does for all.
                    self.thread.sync(same);
                    work(Self { active: same, ..self }.of(same), key);
                }
                self.thread.sync(self.active);
            }
            _ => {
                let mut pending = self.group(true);
                loop {
                    // SAFETY: at first this lane is pending, and later the loop has tested for none.
                    #[allow(unsafe_code)]
                    unsafe { core::hint::assert_unchecked(!pending.is_empty()) };
                    // The leader is found again here, where the compiler knows that there is one.
                    let first = self.of(pending.mask);
                    let shared = first.broadcast(key);
                    let same = self.group(key == shared);
                    if takes_part & same.is_member() {
                        let lanes = Self { active: same.mask, ..self };
                        work(Group { lanes, mask: same.mask, ..first }, shared);
                    }
                    same.sync();
                    pending = pending.without(same);
                    if pending.is_empty() {
                        return;
                    }
                    // One key for all lanes is the case to lay out as a straight line.
                    core::hint::cold_path();
                }
            }
        }
    }

    #[inline(always)]
    fn of(self, mask: u64) -> Group<'k> {
        let has_32_lanes = cfg!(target_arch = "nvptx64");
        let leader =
            if has_32_lanes { (mask as u32).trailing_zeros() } else { mask.trailing_zeros() };
        Group { lanes: self, mask, leader }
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
        self.lanes.thread.is_in(self.mask)
    }

    /// The leader alone. The group must not be empty.
    #[inline(always)]
    pub fn first(self) -> Self {
        Self { mask: 1u64.wrapping_shl(self.leader), ..self }
    }

    /// Whether this lane is the leader. The group must not be empty.
    #[inline(always)]
    pub fn leads(self) -> bool {
        self.first().is_member()
    }

    /// The members for which `condition` holds.
    #[inline(always)]
    pub fn filter(self, condition: bool) -> Self {
        self.lanes.of(self.mask & self.lanes.group(condition).mask)
    }

    /// The members that are not in `other`.
    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        self.lanes.of(self.mask & !other.mask)
    }

    /// Whether `condition` holds for any active lane.
    #[inline(always)]
    pub fn any(self, condition: bool) -> bool {
        !self.lanes.group(condition).is_empty()
    }

    /// Runs `work` in the members, as the only active lanes. What they do there comes before what
    /// any lane does next.
    #[inline(always)]
    pub fn for_members(self, work: impl FnOnce(Self)) {
        if self.is_member() {
            work(Self { lanes: Lanes { active: self.mask, ..self.lanes }, ..self });
        }
        self.sync();
    }

    /// The leader's `value`. The group must not be empty.
    #[inline(always)]
    pub fn broadcast(self, value: u32) -> u32 {
        self.lanes.thread.broadcast(self.lanes.active, value, self.leader)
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
