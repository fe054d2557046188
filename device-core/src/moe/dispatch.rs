//! Dispatch: tokens go to the ranks of their experts, and are grouped by expert there.

use super::grid::{Grid, Half};
use super::places::Part;
use super::route::{CARRIER, NOWHERE};
use super::{Call, Exchange, Grouped, Tokens};
use crate::{Net, Nic, Refusal, Result, Scope, Sym, View};

impl Exchange {
    /// Sends this rank's tokens on their way. `experts` has top-k for each token, each an expert's
    /// number or [`DROPPED`](super::DROPPED); its length gives the number of tokens, which may be 0.
    ///
    /// It waits for no other rank.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn dispatch_send<N: Nic>(
        &self,
        net: &Net<'_, N>,
        tokens: Tokens,
        experts: Sym<i32>,
    ) -> Result<()> {
        let grid = Grid::new(net, self, Half::DispatchSend);
        let call = grid.call;
        grid.check_turn()?;
        grid.barrier(Ok(()))?;
        grid.barrier(call.route(experts.cast()))?;
        grid.barrier(call.pack(tokens, experts.cast()))?;
        grid.send(
            #[inline(always)]
            move |rank| {
                let (pairs, tokens) = (call.pairs_for(rank), call.table(Part::Sent).get(rank));
                let bytes = call.geometry.row_at(pairs.len, tokens.into());
                let from = call.message(Part::Outbox, rank).clip(0, bytes);
                (call.message(Part::Inbox, call.me()), from)
            },
        )
    }

    /// Waits for the tokens of all ranks, and groups them by expert. More rows than the exchange's
    /// capacity are [`Refusal::OverCapacity`], and none is stored.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn dispatch_receive<N: Nic>(&self, net: &Net<'_, N>, to: Grouped) -> Result<()> {
        let grid = Grid::new(net, self, Half::DispatchReceive);
        grid.check_turn()?;
        grid.receive()?;
        grid.barrier(grid.call.count(to))?;
        grid.barrier(grid.call.unpack(to.rows))
    }
}

/// The places, among a rank's sorted pairs, of those that go to one rank.
#[derive(Clone, Copy)]
pub(super) struct Pairs {
    pub first: u64,
    pub len: u64,
}

/// The arrays of some [`Tokens`].
#[derive(Clone, Copy)]
struct Rows<'k> {
    values: View<'k, u8>,
    scales: View<'k, u8>,
}

impl<'k, N: Nic> Call<'k, N> {
    #[inline(always)]
    fn pairs(&self, starts: View<'k, u32>, expert: u64) -> Pairs {
        let (first, end) = (starts.get(expert), starts.get(expert + self.local_experts()));
        Pairs { first: first.into(), len: end.wrapping_sub(first).into() }
    }

    #[inline(always)]
    fn pairs_for(&self, rank: u64) -> Pairs {
        self.pairs(self.table(Part::Starts), rank * self.local_experts())
    }

    #[inline(always)]
    pub(super) fn pairs_from(&self, rank: u64) -> Pairs {
        self.pairs(self.head(rank), 0)
    }

    #[inline(always)]
    fn message_for(&self, rank: u64) -> View<'k, u8> {
        let to = self.message(Part::Inbox, self.me());
        self.bound_for(rank, to, self.message(Part::Outbox, rank))
    }

    /// The first `count` rows of `tokens`, which must have so many.
    #[inline(always)]
    fn rows_of(&self, tokens: Tokens, count: u64) -> Result<Rows<'k>> {
        let values = tokens.values.part(0, count * u64::from(self.geometry.value_bytes))?;
        let scales = tokens.scales.part(0, count * u64::from(self.geometry.scales))?;
        Ok(Rows { values: self.net.view(values)?, scales: self.net.view(scales)?.bytes() })
    }

    /// Copies token number `token` into a message's `row`, or `out` of it, with the whole wave.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn copy_token(&self, rows: Rows<'k>, token: u64, row: View<'k, u8>, out: bool) -> Result<()> {
        let geometry = self.geometry;
        for scales in 0..1 + u32::from(geometry.scales != 0) {
            let (array, bytes, at) = match scales {
                0 => (rows.values, geometry.value_bytes.into(), 0),
                _ => (rows.scales, 4 * u64::from(geometry.scales), geometry.scales_at()),
            };
            let (own, sent) = (array.clip(token * bytes, bytes), row.clip(at, bytes));
            let (to, from) = if out { (own, sent) } else { (sent, own) };
            to.copy_from(&self.net, Scope::Wave, from)?;
        }
        Ok(())
    }

    /// Writes the message for each rank.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn pack(&self, tokens: Tokens, experts: Sym<u32>) -> Result<()> {
        let (geometry, local, experts) =
            (self.geometry, self.local_experts(), self.net.view(experts)?);
        let rows = self.rows_of(tokens, self.tokens_of(experts.len())?.into())?;
        for rank in self.waves(self.ranks()) {
            let (head, starts) = (self.message_for(rank).recast(), self.table(Part::Starts));
            for expert in Scope::Wave.items(&self.net, local + 1) {
                head.set(expert, starts.get(rank * local + expert));
            }
        }
        for pair in self.waves(experts.len()) {
            let (expert, slot) = (experts.get(pair), self.table(Part::Slots).get(pair));
            if expert == NOWHERE {
                continue;
            }
            let rank = (expert / geometry.local_experts.max(1)).into();
            let (message, pairs) = (self.message_for(rank), self.pairs_for(rank));
            if self.net.lane() == 0 {
                let nth = u64::from(self.table(Part::Positions).get(pair)) - pairs.first;
                message.recast().set(local + 1 + nth, slot & !CARRIER);
            }
            if slot & CARRIER != 0 {
                let at = geometry.row_at(pairs.len, (slot & !CARRIER).into());
                let token = pair as u32 / geometry.top_k.max(1);
                self.copy_token(rows, token.into(), message.clip(at, geometry.row_bytes()), false)?;
            }
        }
        Ok(())
    }

    /// From the heads of the messages, works out where the rows of each expert and rank go.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn count(&self, to: Grouped) -> Result<()> {
        let (counts, offsets) = (self.net.view(to.counts)?, self.net.view(to.offsets)?);
        let runs = self.table(Part::Runs);
        for expert in self.threads(self.local_experts() + 1) {
            let mut first = 0u64;
            for rank in 0..self.ranks() {
                let head = self.head(rank);
                first += u64::from(head.get(expert).wrapping_sub(head.get(0)));
            }
            if first > self.geometry.capacity.into() {
                return Err(Refusal::OverCapacity.into());
            }
            let mut row = first as u32;
            offsets.store(expert, row)?;
            if expert == self.local_experts() {
                runs.set(expert * self.ranks(), row);
                continue;
            }
            for rank in 0..self.ranks() {
                let head = self.head(rank);
                runs.set(expert * self.ranks() + rank, row);
                row = row.wrapping_add(head.get(expert + 1).wrapping_sub(head.get(expert)));
            }
            counts.store(expert, row.wrapping_sub(first as u32))?;
        }
        for rank in self.threads(self.ranks()) {
            let mut row = 0;
            for before in 0..rank {
                row += self.pairs_from(before).len;
            }
            self.table(Part::Staged).set(rank, row as u32);
        }
        Ok(())
    }

    /// The number of grouped rows.
    #[inline(always)]
    pub(super) fn rows(&self) -> u64 {
        self.table(Part::Runs).get(self.local_experts() * self.ranks()).into()
    }

    /// The rank that a grouped row came from, and which of that rank's pairs here it is.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub(super) fn origin(&self, row: u64) -> (u64, u64) {
        // The last run that starts at or before the row is the one that is not empty.
        let runs = self.table(Part::Runs);
        let (mut run, mut end) = (0, self.local_experts() * self.ranks());
        while end - run > 1 {
            let middle = (run + end) / 2;
            if u64::from(runs.get(middle)) <= row { run = middle } else { end = middle }
        }
        let ranks = self.geometry.ranks.max(1);
        let (expert, rank) = ((run as u32 / ranks).into(), (run as u32 % ranks).into());
        let before = self.head(rank).get(expert).wrapping_sub(self.head(rank).get(0));
        (rank, u64::from(before) + row - u64::from(runs.get(run)))
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn unpack(&self, to: Tokens) -> Result<()> {
        let rows = self.rows_of(to, self.rows())?;
        for row in self.waves(self.rows()) {
            let (rank, nth) = self.origin(row);
            let slot = self.head(rank).get(self.local_experts() + 1 + nth);
            let at = self.geometry.row_at(self.pairs_from(rank).len, slot.into());
            let sent = self.message(Part::Inbox, rank).clip(at, self.geometry.row_bytes());
            self.copy_token(rows, row, self.view(sent), true)?;
        }
        Ok(())
    }
}
