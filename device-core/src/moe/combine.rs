//! Combine: the experts' outputs go back, and are weighted and summed at their token's rank.

use super::grid::{Grid, Half};
use super::places::{Part, Place};
use super::route::NOWHERE;
use super::{Call, Exchange, bf16};
use crate::arch::unrolled;
use crate::{Net, Nic, Refusal, Result, Scope, Sym, View};
use bytemuck::{Pod, Zeroable};

/// The values that one access moves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Eight([bf16; 8]);

impl Exchange {
    /// Sends the experts' outputs back. `rows` has `hidden` values for each row that dispatch
    /// grouped, in that order.
    ///
    /// It waits for no other rank.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn combine_send<N: Nic>(&self, net: &Net<'_, N>, rows: Sym<bf16>) -> Result<()> {
        let grid = Grid::new(net, self, Half::CombineSend);
        let call = grid.call;
        grid.check_turn()?;
        grid.barrier(Ok(()))?;
        grid.barrier(call.pack_outputs(rows))?;
        grid.send(
            #[inline(always)]
            move |rank| call.way_back(rank, 0, call.pairs_from(rank).len),
        )
    }

    /// Waits for the outputs of all ranks. Each token's row of `to` becomes the sum of its experts'
    /// outputs times `weights`, which has one for each item of dispatch's `experts`.
    ///
    /// The sum is taken in f32, in the order of the token's experts, and rounded once. Dropped
    /// pairs are left out, whatever their weight.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn combine_receive<N: Nic>(
        &self,
        net: &Net<'_, N>,
        to: Sym<bf16>,
        weights: Sym<f32>,
    ) -> Result<()> {
        let grid = Grid::new(net, self, Half::CombineReceive);
        grid.check_turn()?;
        grid.receive()?;
        grid.barrier(grid.call.sum(to, weights))
    }
}

impl<N: Nic> Call<'_, N> {
    /// For `count` outputs from the `nth` pair of `rank` on: their place there, and in the outbox.
    #[inline(always)]
    fn way_back(&self, rank: u64, nth: u64, count: u64) -> (Place, Place) {
        let (bytes, position) = (self.geometry.return_bytes(), self.pairs_from(rank).first + nth);
        let staged = u64::from(self.table(Part::Staged).get(rank)) + nth;
        (
            self.part(Part::Returns).clip(position * bytes, count * bytes),
            self.part(Part::ReturnOutbox).clip(staged * bytes, count * bytes),
        )
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn pack_outputs(&self, rows: Sym<bf16>) -> Result<()> {
        let hidden = u64::from(self.geometry.hidden);
        let rows = self.net.view(rows.part(0, self.rows() * hidden)?)?;
        for row in self.waves(self.rows()) {
            let (rank, nth) = self.origin(row);
            let (to, staging) = self.way_back(rank, nth, 1);
            let from = rows.clip(row * hidden, hidden).bytes();
            self.bound_for(rank, to, staging).copy_from(&self.net, Scope::Wave, from)?;
        }
        Ok(())
    }

    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    fn sum(&self, to: Sym<bf16>, weights: Sym<f32>) -> Result<()> {
        if weights.len() != self.table(Part::Sent).get(self.ranks()).into() {
            return Err(Refusal::OutOfBounds.into());
        }
        let (top_k, hidden) = (u64::from(self.geometry.top_k), u64::from(self.geometry.hidden));
        let (tokens, eights) = (u64::from(self.tokens_of(weights.len())?), hidden.div_ceil(8));
        let (to, weights) = (self.net.view(to.part(0, tokens * hidden)?)?, self.net.view(weights)?);
        let (positions, returns) =
            (self.table(Part::Positions), self.view(self.part(Part::Returns)));
        for token in self.waves(tokens) {
            for eight in Scope::Wave.items(&self.net, eights) {
                let mut sums = [0f32; 8];
                for pair in token * top_k..(token + 1) * top_k {
                    let position = positions.get(pair);
                    if position != NOWHERE {
                        let Eight(values) = returns.get(u64::from(position) * eights + eight);
                        let weight = weights.get(pair);
                        unrolled::<8>(
                            #[inline(always)]
                            |i| sums[i] += weight * widen(values[i]),
                        );
                    }
                }
                store(to.clip(token * hidden, hidden), eight, sums);
            }
        }
        Ok(())
    }
}

/// `bf16::to_f32` without its branch for NaN, which the arithmetic makes quiet anyway.
#[inline(always)]
fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Stores eight values at once, unless the row ends among them or is not aligned.
#[inline(always)]
fn store(row: View<'_, bf16>, eight: u64, sums: [f32; 8]) {
    let mut values = [bf16::ZERO; 8];
    unrolled::<8>(
        #[inline(always)]
        |i| values[i] = bf16::from_f32(sums[i]),
    );
    if eight < row.recast::<Eight>().len() {
        row.recast().set(eight, Eight(values));
    } else {
        unrolled::<8>(
            #[inline(always)]
            |i| row.set(8 * eight + i as u64, values[i]),
        );
    }
}
