//! Finding and adding the rows of a token: for this rank's own tokens, and for those of the ranks of
//! other hosts that it forwards for.

use super::combine::Combine;
use super::memory::{Bounded, Place};
use super::outputs::{location_at, returned_at, returned_row, staged_at};
use super::places::{Choice, ROUTE_IDS};
use super::plan::{Mode, Plan};
use super::rows::copy;
use super::step::{Load, Step, part_of};
use super::sum::{self, Terms};
use super::table::{Column, TILE, by_thread, by_wave, columns, run_of, strided};
use crate::{Nic, Refusal};

/// In place of a rank, for a choice that has no row of its own.
const NO_RANK: u32 = u32::MAX;
/// Marks a rank whose row the NIC has put in this rank's buffer.
const RETURNED: u32 = 1 << 31;

/// Some tokens of one source, with a row of the tile for each of their choices.
#[derive(Clone, Copy)]
struct Tile<'k> {
    /// The rank that answers the choice: its expert's, or the one that forwards for that.
    senders: Column<'k>,
    /// The same, or [`NO_RANK`] if the row is part of an earlier choice's sum or is not to be added.
    holders: Column<'k>,
    rows: Column<'k>,
    weights: Column<'k>,
    source: u32,
    /// The first token, counted within the step, and the number of them.
    first: u32,
    len: u32,
}

/// Adds the rows of the block's share of this rank's tokens.
#[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
pub(super) fn sum_tokens<'k, N: Nic>(load: &impl Load<'k, N, Combine<'k>>) {
    let step = &load().0;
    let (net, plan) = (&step.net, &step.plan);
    let tokens = plan.tokens_in_step(step.tokens, step.index);
    // It lives through the whole loop, for which there is no vector register to spare.
    let most = net.wave().uniform(tile_tokens(plan));
    let share = run_of(tokens.end - tokens.start, net.blocks(), net.block());
    for first in strided(share.start, share.end, most) {
        let (step, call) = &load();
        let tile = Tile::new(step, step.me(), first, most.min(share.end - first));
        let pair = u64::from((tokens.start + first).wrapping_mul(call.plan.top_k()));
        tile.look_up(
            load,
            Place::new(call.route).skip(ROUTE_IDS + pair),
            Place::new(call.weights).skip(pair),
        );

        let call = &load().1;
        let (combined, bytes) = (call.combined.place(), 2 * u64::from(call.plan.hidden));
        tile.sum(
            load,
            combined.of::<u128>().is_aligned(),
            #[inline(always)]
            |token| combined.skip(u64::from(tokens.start + first + token) * bytes),
        );
    }
}

/// Collects this host's rows for the tokens of each rank that this one forwards for, and posts them.
#[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
pub(super) fn relay<'k, N: Nic>(load: &impl Load<'k, N, Combine<'k>>) {
    let step = &load().0;
    let (net, plan) = (&step.net, &step.plan);
    let links = plan.relay_links().max(1);
    let parts = (net.blocks() / links).max(plan.step_tokens.div_ceil(tile_tokens(plan))).max(1);
    for part in strided(net.block(), links.saturating_mul(parts), net.blocks()) {
        let ((step, call), link) = (&load(), part / parts);
        let (plan, kept) = (&call.plan, Place::new(call.route).skip(call.plan.route_link(link)));
        let tokens = plan.tokens_in_step(net.wave().uniform(kept.read(0)), step.index);
        let share = run_of(tokens.end - tokens.start, parts, part % parts);
        let tile =
            Tile::new(step, plan.link_peer(step.me(), link), share.start, share.end - share.start);
        let pair = u64::from((tokens.start + share.start).wrapping_mul(plan.top_k()));
        tile.look_up(load, kept.skip(1 + pair), Place::NOWHERE);
        tile.collect(load, link);
        // The collected rows come before their posts.
        net.sync_block();
        for index in by_thread(net, tile.len.wrapping_mul(load().0.plan.top_k())) {
            tile.post(&load().0, link, index);
        }
    }
}

#[inline(always)]
fn tile_tokens(plan: &Plan) -> u32 {
    plan.top_k.split(TILE).0.max(1)
}

/// The byte of a buffer at which it collects the row for choice `k` of `token` of the rank on `link`.
#[inline(always)]
fn relayed_at<N: Nic>(step: &Step<'_, N>, link: u32, token: u32, k: u32) -> u64 {
    let plan = &step.plan;
    let token = u64::from(link) * u64::from(plan.step_tokens) + u64::from(token);
    let row =
        if plan.has(Mode::EARLY) { token } else { token * u64::from(plan.top_k()) + u64::from(k) };
    step.slot() + plan.relayed.bytes() + row * u64::from(plan.output_stride())
}

impl<'k> Tile<'k> {
    #[inline(always)]
    fn new<N: Nic>(step: &Step<'k, N>, source: u32, first: u32, len: u32) -> Self {
        let [senders, holders, rows, weights] = columns(&step.net);
        Self { senders, holders, rows, weights, source, first, len }
    }

    /// Fills the tile from the `ids` and `weights` of its tokens.
    #[inline(always)]
    fn look_up<N: Nic>(
        self,
        load: &impl Load<'k, N, Combine<'k>>,
        ids: Place<'k, u32>,
        weights: Place<'k, f32>,
    ) {
        let step = &load().0;
        let (net, plan) = (&step.net, &step.plan);
        let pairs = self.len.wrapping_mul(plan.top_k());
        // The last tile has been read before this one replaces it, and the block's waits have
        // acquired what the flags announce.
        net.sync_block();
        for index in by_thread(net, pairs) {
            let (id, weight) = (
                ids.read(index.into()),
                if weights.is_nowhere() { 1.0 } else { weights.read(index.into()) },
            );
            let mut sender = plan.rank_of(id).0;
            let ((host, local), (own_host, rail)) = (plan.host_of(sender), plan.host_of(step.me()));
            if plan.has(Mode::FORWARD_COMBINE) & (host != own_host) {
                sender = if self.source == step.me() { sender - local + rail } else { NO_RANK };
            }
            self.senders.set(index, if id < plan.experts { sender } else { NO_RANK });
            self.weights.set(index, weight.to_bits());
        }
        // Each choice's sender comes before the later choices' look at it.
        net.sync_block();
        for index in by_thread(net, pairs) {
            let (holder, row) = self.locate(&load().0, index);
            self.holders.set(index, holder);
            self.rows.set(index, row);
        }
        // The tile comes before the waves' use of it.
        net.sync_block();
    }

    /// The holder of the row for choice number `index` of the tile, and which of its rows that is.
    #[inline(always)]
    fn locate<N: Nic>(self, step: &Step<'k, N>, index: u32) -> (u32, u32) {
        let (plan, sender) = (&step.plan, self.senders.get(index));
        let ((token, k), mut earlier) = (plan.top_k.split(index), 0);
        for other in 0..if plan.has(Mode::EARLY | Mode::MASKING) { k } else { 0 } {
            earlier += u32::from(self.senders.get(index - k + other) == sender);
        }
        if (sender == NO_RANK) | plan.has(Mode::EARLY) & (earlier != 0) || step.is_masked(sender) {
            return (NO_RANK, 0);
        }
        let memory = step.memory_of(sender);
        if plan.has(Mode::NETWORK) & memory.is_nowhere() {
            return (
                sender | RETURNED,
                returned_row(plan, Choice::new(self.first + token, k, earlier)),
            );
        }
        let pair = self.first.wrapping_mul(plan.top_k()).wrapping_add(index);
        (sender, memory.skip(location_at(step, self.source, pair)).of().read(0))
    }

    /// The row for choice number `index` of the tile, if it has one.
    #[inline(always)]
    fn row<N: Nic>(self, (step, call): &(Step<'k, N>, Combine<'k>), index: u32) -> Place<'k, u8> {
        let (holder, row) = (self.holders.get(index), self.rows.get(index));
        if holder == NO_RANK {
            return Place::NOWHERE;
        }
        if call.plan.has(Mode::NETWORK) & (holder & RETURNED != 0) {
            return step.memory.skip(returned_at(step, holder & !RETURNED, row));
        }
        if !call.is_read_in_place() {
            return step.memory_of(holder).skip(staged_at(step, row));
        }
        let array = step.mapped(call.in_place, holder);
        if array.is_nowhere() {
            step.fail(Refusal::NotMapped.into());
        }
        array.skip(u64::from(row) * 2 * u64::from(call.plan.hidden))
    }

    #[inline(always)]
    fn has_row(self, index: u32) -> bool {
        self.holders.get(index) != NO_RANK
    }

    /// Stores the sum of each token's rows in its `target`, unless that is nowhere.
    #[inline(always)]
    fn sum<N: Nic>(
        self,
        load: &impl Load<'k, N, Combine<'k>>,
        is_aligned: bool,
        target: impl Fn(u32) -> Place<'k, u8>,
    ) {
        let step = &load().0;
        let (hidden, top_k) = (step.plan.hidden, step.plan.top_k());
        let row = core::convert::identity(
            #[inline(always)]
            |index| self.row(&load(), index),
        );
        let terms = Terms { row, weights: self.weights };
        sum::rows(
            &step.net,
            hidden,
            is_aligned,
            self.len,
            terms,
            #[inline(always)]
            |token: u32| (target(token), token * top_k..(token + 1) * top_k),
        );
    }

    /// Whether any of the `choices` of the token that starts at `first` has a row.
    #[inline(always)]
    fn any_row(self, first: u32, choices: u32) -> bool {
        (first..first + choices).fold(false, |any, index| any | self.has_row(index))
    }

    /// Puts what is to go to the tile's source in this rank's buffer: each token's sum, or each row.
    #[inline(always)]
    fn collect<N: Nic>(self, load: &impl Load<'k, N, Combine<'k>>, link: u32) {
        let step = &load().0;
        let (net, wave, plan) = (&step.net, step.net.wave(), &step.plan);
        if plan.has(Mode::EARLY) {
            return self.sum(
                load,
                true,
                #[inline(always)]
                |token| {
                    let step = &load().0;
                    let (plan, mut any) = (&step.plan, false);
                    for k in strided(0, plan.top_k(), wave.size()) {
                        let k = k + wave.lane();
                        any |= wave
                            .ballot(k < plan.top_k() && self.has_row(token * plan.top_k() + k))
                            != 0;
                    }
                    if any {
                        step.memory.skip(relayed_at(step, link, self.first + token, 0))
                    } else {
                        Place::NOWHERE
                    }
                },
            );
        }
        for index in by_wave(net, self.len.wrapping_mul(plan.top_k())) {
            if wave.uniform(u32::from(self.has_row(index))) != 0 {
                let now @ (step, call) = &load();
                let (token, k) = call.plan.top_k.split(index);
                let to = step.memory.skip(relayed_at(step, link, self.first + token, k));
                copy(
                    net,
                    self.row(now, index),
                    call.plan.hidden.wrapping_mul(2),
                    1,
                    #[inline(always)]
                    |_| to,
                );
            }
        }
    }

    /// Posts the collected row of choice number `index`. A token's sum answers its first choice here.
    #[inline(always)]
    fn post<N: Nic>(self, step: &Step<'k, N>, link: u32, index: u32) {
        let plan = &step.plan;
        let (token, k) = plan.top_k.split(index);
        if !self.has_row(index) || plan.has(Mode::EARLY) && self.any_row(index - k, k) {
            return;
        }
        let from = part_of(
            plan.memory,
            relayed_at(step, link, self.first + token, k),
            2 * u64::from(plan.hidden),
        );
        let row = returned_row(plan, Choice::new(self.first + token, k, 0));
        let to = returned_at(step, step.me(), row);
        step.post::<false>(self.source, to, from);
    }
}
