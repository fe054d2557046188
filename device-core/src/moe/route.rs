//! Sorting a rank's pairs by expert, and numbering its tokens for each rank.
//!
//! A wave takes an expert or a rank, and counts with ballots. There are no atomics, so the order is
//! the same in every run. No lane leaves a loop early, since all must come to every ballot.

use super::places::Part;
use super::{Call, DROPPED, Geometry};
use crate::scope::wave_mask;
use crate::{Net, Nic, Refusal, Result, Scope, Sym, View};

/// The position of a pair that is dropped.
pub(super) const NOWHERE: u32 = DROPPED as u32;
/// Marks the slot of the first pair that takes its token to a rank.
pub(super) const CARRIER: u32 = 1 << 31;

/// A count over the items that the lanes of a wave look at, a wave's worth at a time.
struct Tally<'k, N> {
    net: Net<'k, N>,
    count: u32,
}

impl<N: Nic> Tally<'_, N> {
    /// Calls `visit` with each item below `items` that is `wanted`, and the count before it.
    #[inline(always)]
    fn each(&mut self, items: u32, wanted: impl Fn(u32) -> bool, visit: impl Fn(u32, u32)) {
        let (net, mut first) = (&self.net, 0);
        while first < items {
            let item = first + net.lane();
            let hit = item < items && wanted(item);
            let hits = net.thread.ballot(wave_mask(net), hit);
            if hit {
                visit(item, self.count + net.thread.count_below(hits));
            }
            self.count += hits.count_ones();
            first += Scope::Wave.size(net);
        }
    }

    #[inline(always)]
    fn store(&self, table: View<'_, u32>, index: u64) {
        if self.net.lane() == 0 {
            table.set(index, self.count);
        }
    }
}

impl<N: Nic> Call<'_, N> {
    /// Fills in the positions, the slots, the starts and the counts of tokens.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(super) fn route(&self, experts: Sym<u32>) -> Result<()> {
        let Geometry { top_k, local_experts, .. } = self.geometry;
        let (experts, tokens) = (self.net.view(experts)?, self.tokens_of(experts.len())?);
        let (positions, pairs) = (self.table(Part::Positions), experts.len() as u32);
        let expert_of = move |pair: u32| experts.get(pair.into());

        for expert in self.waves(self.ranks() * self.local_experts() + 1) {
            let (mut tally, own) = (Tally { net: self.net, count: 0 }, expert as u32);
            tally.each(pairs, move |pair| expert_of(pair) < own, |_, _| {});
            tally.store(self.table(Part::Starts), expert);
            let place = move |pair: u32, position| positions.set(pair.into(), position);
            tally.each(pairs, move |pair| expert_of(pair) == own, place);
        }

        for rank in self.waves(self.ranks()) {
            let (first, slots) = (rank as u32 * local_experts, self.table(Part::Slots));
            let goes = move |pair| expert_of(pair).wrapping_sub(first) < local_experts;
            let pairs_of = move |token: u32| token * top_k..(token + 1) * top_k;
            let mut tally = Tally { net: self.net, count: 0 };
            tally.each(
                tokens,
                #[inline(always)]
                move |token| pairs_of(token).any(goes),
                #[inline(always)]
                move |token, slot| {
                    let mut mark = CARRIER;
                    for pair in pairs_of(token) {
                        if goes(pair) {
                            slots.set(pair.into(), slot | mark);
                            mark = 0;
                        }
                    }
                },
            );
            tally.store(self.table(Part::Sent), rank);
        }

        for pair in self.threads(pairs.into()) {
            match experts.get(pair) {
                NOWHERE => positions.set(pair, NOWHERE),
                expert if expert < self.geometry.experts => {}
                _ => return Err(Refusal::NoSuchExpert.into()),
            }
        }
        if self.net.block() + self.net.thread() == 0 {
            self.table(Part::Sent).set(self.ranks(), pairs);
        }
        Ok(())
    }
}
