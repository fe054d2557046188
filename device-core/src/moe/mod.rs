//! Expert-parallel dispatch and combine, for a mixture of experts.
//!
//! A *pair* is one of a token's top-k choices. A rank sorts its pairs by expert, and sends each
//! peer one message: where that peer's experts start among the pairs, which token each pair has,
//! and each of those tokens once. The experts' outputs come back in the order of the pairs.
//!
//! A peer's next message shows that it has taken the last one that it was sent. So every buffer is
//! single, nothing is acknowledged or quieted, and a half costs one write and one signal a peer.

mod combine;
mod dispatch;
mod grid;
mod places;
mod route;

pub use half::bf16;
pub use places::Geometry;

use crate::{Net, Nic, Refusal, Result, Sym, View};
use bytemuck::{Pod, Zeroable};

/// The expert of a pair that goes nowhere.
pub const DROPPED: i32 = -1;

/// How many values of an fp8 token share a scale.
pub const SCALE_GROUP: u32 = 128;

/// The handle of dispatch and combine. The host's heap makes it. Its memory keeps, on the device,
/// the way that each token took, for combine to take it back.
///
/// Every rank calls the four halves in this order, round after round:
/// [`dispatch_send`](Self::dispatch_send), [`dispatch_receive`](Self::dispatch_receive),
/// [`combine_send`](Self::combine_send), [`combine_receive`](Self::combine_receive). They may be in
/// one launch or in several, of any shapes, with other work between them. None allocates, waits for
/// the host or takes a round's number, so a launch can be replayed as it is.
///
/// All threads of a launch make each call, with the same arguments, and its blocks must be resident
/// together. A half that sends acts after what any thread stored before it, and its inputs are free
/// when it returns. When a half that receives returns, every thread sees its outputs.
///
/// An error, other than [`Refusal::OutOfOrder`], sticks: the exchange cannot be used again.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Exchange {
    memory: Sym<u8>,
    geometry: Geometry,
}

/// Rows of tokens, each right after the other.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tokens {
    /// The bytes of the values: two each for bf16, one for fp8.
    pub values: Sym<u8>,
    /// For fp8, a scale for each [`SCALE_GROUP`] values of a token, or part of one. For bf16, empty.
    pub scales: Sym<f32>,
}

/// What dispatch leaves on a rank, as a grouped GEMM takes it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Grouped {
    /// A row for each pair that chose an expert here: by expert, then by rank, then by token.
    pub rows: Tokens,
    /// The rows of each local expert.
    pub counts: Sym<u32>,
    /// The first row of each local expert, and then the number of rows.
    pub offsets: Sym<u32>,
}

impl Exchange {
    /// `memory` is zero, and as long as `geometry` needs.
    #[doc(hidden)]
    pub fn new(memory: Sym<u8>, geometry: Geometry) -> Self {
        Self { memory, geometry }
    }

    /// The experts of each rank: rank `r` has those from `r` times this on, as far as there are any.
    #[inline(always)]
    pub fn local_experts(&self) -> u32 {
        self.geometry.local_experts
    }

    /// The values in a token.
    #[inline(always)]
    pub fn hidden(&self) -> u32 {
        self.geometry.hidden
    }

    /// The scales of a token: none unless it is fp8.
    #[inline(always)]
    pub fn scales(&self) -> u32 {
        self.geometry.scales
    }
}

/// One thread's use of an exchange.
#[derive(Clone, Copy)]
struct Call<'k, N> {
    net: Net<'k, N>,
    geometry: Geometry,
    sym: Sym<u8>,
    /// It is as long as the geometry needs, or else empty.
    memory: View<'k, u8>,
}

impl<'k, N: Nic> Call<'k, N> {
    #[inline(always)]
    fn new(net: &Net<'k, N>, exchange: &Exchange) -> Self {
        let Exchange { memory: sym, geometry } = *exchange;
        let whole = geometry.ranks == net.ranks() && sym.len() == geometry.bytes();
        let memory =
            net.view(sym).unwrap_or(View::EMPTY).clip(0, if whole { sym.len() } else { 0 });
        Self { net: *net, geometry, sym, memory }
    }

    #[inline(always)]
    fn me(&self) -> u64 {
        self.net.rank().0.into()
    }

    #[inline(always)]
    fn ranks(&self) -> u64 {
        self.geometry.ranks.into()
    }

    #[inline(always)]
    fn local_experts(&self) -> u64 {
        self.geometry.local_experts.into()
    }

    /// The tokens that `pairs` pairs are of.
    #[inline(always)]
    fn tokens_of(&self, pairs: u64) -> Result<u32> {
        let Geometry { top_k, max_tokens, .. } = self.geometry;
        if pairs > u64::from(max_tokens) * u64::from(top_k) {
            return Err(Refusal::OverCapacity.into());
        }
        match (pairs as u32).checked_rem(top_k) {
            Some(0) => Ok(pairs as u32 / top_k),
            _ => Err(Refusal::OutOfBounds.into()),
        }
    }
}
