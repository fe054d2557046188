//! What lies where in a buffer and in a route.
//!
//! A buffer starts with its control words and its flags, whose places depend on the number of ranks
//! alone, so that no payload is ever taken for a flag. Then come the slots, of which each step of a
//! call takes the next. The plan says how a slot is divided:
//!
//! | Slot of dispatch | Written by | Holds |
//! |---|---|---|
//! | outgoing headers | this rank | a header for each rank that the NIC is to carry it to |
//! | headers | their source | the rows that a source has for one rank of this host |
//! | windows | their source | a source's tokens: this rank's own, or those that the NIC brought |
//!
//! | Slot of combine | Written by | Holds |
//! |---|---|---|
//! | locations | this rank | for each source, token and choice, which row answers it |
//! | staging | this rank | its rows, unless peers read them from the caller's array |
//! | relayed | this rank | what it forwards for its host |
//! | returns | other hosts | the rows for this rank's tokens |

use super::memory::Place;
use super::plan::{Mode, Offset, Plan};
use crate::View;

/// The 64-bit control words. The grid barrier takes two.
pub(super) const BARRIER: u64 = 0;
/// The barrier's second word has the error that has failed the buffer.
pub(super) const FAILURE: u64 = 1;
/// Counts the steps that have been sent.
pub(super) const TICKETS: u64 = 16;
/// Has a bit for each step that has been sent and not received.
pub(super) const PENDING: u64 = 17;
/// The phase of an [`Exchange`](super::Exchange) that is due.
pub(super) const DUE_PHASE: u64 = 18;
/// One more than the number of the step in which a peer's flag had another fingerprint, or 0.
pub(super) const MISMATCH: u64 = 19;
/// The byte at which an exchange keeps its plan.
pub(super) const STORED_PLAN: u64 = 256;
/// The byte at which the rank mask starts. It has a 32-bit word for each rank.
pub const MASK: u64 = 512;

pub(super) const MAX_SLOTS: u32 = 4;
/// A step's tokens travel in at most this many chunks, each with a flag.
pub(super) const MAX_CHUNKS: u32 = 64;

/// The arrays of flags that each slot has. A flag is a 64-bit word.
#[derive(Clone, Copy)]
pub(super) enum Flags {
    /// For each header, that it has arrived. In combine, for each rank, that its rows are ready.
    Arrived = 0,
    /// For each rank, that the header for it has been posted.
    Posted = 1,
    /// [`MAX_CHUNKS`] for each window, that the chunk's tokens are there.
    Chunks = 2,
}

/// The byte at which `flags` of `slot` start, in a job of `ranks` ranks.
#[inline(always)]
pub(super) fn flags_at(ranks: u32, slot: u32, flags: Flags) -> u64 {
    let arrays = 1 + slot * (2 + MAX_CHUNKS) + flags as u32;
    MASK + 8 * u64::from(arrays.wrapping_mul(ranks))
}

/// The byte after the flags, from which on blocks keep tables that are too large for shared memory.
#[inline(always)]
pub(super) fn tables_at(ranks: u32) -> u64 {
    flags_at(ranks, MAX_SLOTS, Flags::Arrived).next_multiple_of(Offset::UNIT)
}

/// A header is 32-bit words. It starts with the step's ids if its reader forwards for the source in
/// combine. Then come the source's tokens, the rows in this step, the rows in the whole call for each
/// bucket, and the step's [`Listed`] rows.
pub(super) const HEADER_TOKENS: u64 = 0;
pub(super) const HEADER_ROWS: u64 = 1;
pub(super) const HEADER_TOTALS: u64 = 2;

/// One row as a header lists it: its [`Choice`], its place among the source's rows in its bucket,
/// and the bucket.
pub(super) type Listed = [u32; 3];

/// One row as a route keeps it: its [`Choice`], its source, its row in the output, and the bits of
/// its weight.
pub(super) type Entry = [u32; 4];

/// One of a token's top-k choices.
#[derive(Clone, Copy)]
pub(super) struct Choice(pub u32);

impl Choice {
    /// `token` counts within its step. `earlier` of its choices went to the same rank.
    #[inline(always)]
    pub fn new(token: u32, k: u32, earlier: u32) -> Self {
        Self(token << 12 | k << 6 | earlier)
    }

    #[inline(always)]
    pub fn token(self) -> u32 {
        self.0 >> 12
    }

    #[inline(always)]
    pub fn k(self) -> u32 {
        self.0 >> 6 & 63
    }

    #[inline(always)]
    pub fn earlier(self) -> u32 {
        self.0 & 63
    }
}

/// The words at the start of a route. Each phase that sends leaves its step's number for the phase
/// that receives, in two words.
pub(super) const ROUTE_DISPATCH_STEP: u64 = 0;
pub(super) const ROUTE_COMBINE_STEP: u64 = 2;
pub(super) const ROUTE_FINGERPRINT: u64 = 4;
pub(super) const ROUTE_TOKENS: u64 = 5;
/// This rank's ids. After them come two words for each rank and bucket, which routing carries from
/// step to step.
pub(super) const ROUTE_IDS: u64 = 8;

impl Plan {
    /// The words of a step's ids at the start of a header.
    #[inline(always)]
    pub(super) fn header_ids(&self) -> u32 {
        if self.has(Mode::FORWARD_COMBINE) { self.step_pairs() } else { 0 }
    }

    /// The word of a header at which its list starts.
    #[inline(always)]
    pub(super) fn header_list(&self) -> u64 {
        u64::from(self.header_ids()) + HEADER_TOTALS + u64::from(self.buckets())
    }

    #[inline(always)]
    pub(super) fn step_pairs(&self) -> u32 {
        self.step_tokens.wrapping_mul(self.top_k.value)
    }

    #[inline(always)]
    pub(super) fn max_pairs(&self) -> u32 {
        self.max_tokens.wrapping_mul(self.top_k.value)
    }

    /// A token in a window is its values, then its scales from this byte on, and then its tail.
    #[inline(always)]
    pub(super) fn scales_at(&self) -> u32 {
        self.value_bytes.wrapping_add(15) & !15
    }

    /// The tail is an id and a weight for each choice. Only an early sum needs it.
    #[inline(always)]
    pub(super) fn tail_at(&self) -> u32 {
        self.scales_at().wrapping_add(self.scale_bytes().wrapping_add(7) & !7)
    }

    /// The bytes of a token that travel.
    #[inline(always)]
    pub(super) fn token_bytes(&self) -> u32 {
        let tail = if self.has(Mode::EARLY) { self.top_k.value.wrapping_mul(8) } else { 0 };
        self.tail_at().wrapping_add(tail)
    }

    /// The distance between tokens in a window.
    #[inline(always)]
    pub(super) fn token_stride(&self) -> u32 {
        row_stride(self.token_bytes())
    }

    /// The distance between rows in a slot of combine.
    #[inline(always)]
    pub(super) fn output_stride(&self) -> u32 {
        row_stride(self.hidden.wrapping_mul(2))
    }

    /// The other hosts for which a rank forwards in combine.
    #[inline(always)]
    pub(super) fn relay_links(&self) -> u32 {
        let hosts = self.group.split(self.ranks.value).0;
        if self.has(Mode::FORWARD_COMBINE) { hosts.wrapping_sub(1) } else { 0 }
    }

    /// The rank of another host for which rank `me` forwards on `link`.
    #[inline(always)]
    pub(super) fn link_peer(&self, me: u32, link: u32) -> u32 {
        let (host, rail) = self.host_of(me);
        link.wrapping_add((link >= host).into()).wrapping_mul(self.group.value).wrapping_add(rail)
    }

    /// The word of a route that has the number of entries up to the end of `step`.
    #[inline(always)]
    pub(super) fn route_step_end(&self, step: u32) -> u64 {
        self.route_links.bytes() / 4 + u64::from(step)
    }

    /// The rows that a rank got, by step, source and token.
    #[inline(always)]
    pub(super) fn entries_of<'k>(&self, route: View<'k, u32>) -> Place<'k, Entry> {
        Place::new(route).skip(self.route_entries.bytes() / 4).of()
    }

    /// The word of a route that has the tokens of the rank that this one forwards for on `link`. That
    /// rank's ids follow it.
    #[inline(always)]
    pub(super) fn route_link(&self, link: u32) -> u64 {
        self.route_step_end(self.steps) + u64::from(link) * (1 + u64::from(self.max_pairs()))
    }
}

/// Rows start on a multiple of 16 bytes for the widest accesses, and long ones on a cache line.
#[inline(always)]
fn row_stride(bytes: u32) -> u32 {
    let mask = if bytes < 1024 { 15 } else { 127 };
    bytes.wrapping_add(mask) & !mask
}
