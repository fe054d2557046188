//! Work requests for a send queue, in terms that hold for every NIC.

use crate::{Local, Nic, Refusal, Remote};

/// The most bytes that one request may move.
pub const MAX_MESSAGE: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    Write,
    Read,
    Send,
    FetchAdd,
    CompareSwap,
    /// Operands: the addend, and the bits that no carry leaves.
    MaskedAdd,
    /// Operands: the new value, the expected one, the bits to set and the bits to compare.
    MaskedSwap,
}

/// An atomic of mlx5's masked kind, on a word of type `T`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Masked<T> {
    /// Adds the value, wrapping.
    Add(T),
    /// Stores the value.
    Swap(T),
    /// Keeps the bits that are set in the value.
    And(T),
    /// Sets the bits that are set in the value.
    Or(T),
    /// Flips the bits that are set in the value.
    Xor(T),
    /// Stores `value` if the word is `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: T,
        /// What it holds then.
        value: T,
    },
}

/// A work request for [`Qp::post`](crate::Qp::post).
///
/// The NIC may read a request's source, or write its destination, at any time until a
/// [`Qp::wait`](crate::Qp::wait) or [`Qp::quiet`](crate::Qp::quiet) that covers it returns `Ok`.
/// A request of no bytes is valid and moves nothing.
///
/// ```
/// use wavebell_core::{Net, Nic, Rank, Region, Request, Result};
///
/// /// Takes the next number from a counter at rank 0.
/// fn take_number<N: Nic>(net: Net<N>, counter: Region, result: Region) -> Result<u64> {
///     let qp = net.qp(Rank(0), 0)?;
///     let ticket = qp.post_signaled(Request::fetch_add(qp.remote(counter)?, qp.local(result)?, 1))?;
///     qp.wait(ticket)?;
///     net.memory(result)?.load(0)
/// }
/// ```
#[doc(alias = "ibv_send_wr", alias = "work request")]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request {
    pub(crate) op: Op,
    pub(crate) local: Local,
    pub(crate) remote: Remote,
    pub(crate) len: u64,
    /// An atomic's operands, or inline bytes in memory order.
    pub(crate) operands: [u64; 4],
    pub(crate) immediate: u32,
    pub(crate) has_immediate: bool,
    pub(crate) inline: bool,
    pub(crate) fenced: bool,
    pub(crate) signaled: bool,
}

impl Request {
    #[inline(always)]
    fn new(op: Op, local: Local, remote: Remote, len: u64) -> Self {
        Self {
            op,
            local,
            remote,
            len,
            operands: [0; 4],
            immediate: 0,
            has_immediate: false,
            inline: false,
            fenced: false,
            signaled: false,
        }
    }

    /// Writes all of `from` to the start of `to`. On mlx5 it may land before earlier writes, unless
    /// a [`Qp::fence`](crate::Qp::fence) is between them.
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    #[inline(always)]
    pub fn write(to: Remote, from: Local) -> Self {
        Self::new(Op::Write, from, to, from.len)
    }

    /// Writes bytes that travel in the request itself: at most [`Nic::MAX_INLINE`].
    #[doc(alias = "IBV_SEND_INLINE")]
    #[inline(always)]
    pub fn write_inline(to: Remote, bytes: &[u8]) -> Self {
        let mut padded = [0u8; 32];
        // An iterator's null test would keep both arrays in a GPU's scratch memory.
        let len = bytes.len().min(padded.len());
        padded[..len].copy_from_slice(&bytes[..len]);
        let write = Self::new(Op::Write, Local::default(), to, bytes.len() as u64);
        Self { operands: bytemuck::cast(padded), inline: true, ..write }
    }

    /// [`Self::write_inline`] for the low bytes of `value`, as many as `to` has, which is from 1 to 16.
    #[inline(always)]
    pub(crate) fn write_number(to: Remote, value: u128) -> Self {
        let value = value & u128::MAX.wrapping_shr(128u32.wrapping_sub(8 * to.len as u32));
        let write = Self::new(Op::Write, Local::default(), to, to.len.min(16));
        Self { operands: [value as u64, (value >> 64) as u64, 0, 0], inline: true, ..write }
    }

    /// Reads all of `from` into the start of `to`.
    #[doc(alias = "IBV_WR_RDMA_READ")]
    #[inline(always)]
    pub fn read(to: Local, from: Remote) -> Self {
        Self::new(Op::Read, to, from, from.len)
    }

    /// Sends `from` into the peer's oldest posted receive.
    #[doc(alias = "IBV_WR_SEND")]
    #[inline(always)]
    pub fn send(from: Local) -> Self {
        Self::new(Op::Send, from, Remote::default(), from.len)
    }

    /// Adds `value` to the 64-bit word at `word`, and leaves its old value in `old`.
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    #[inline(always)]
    pub fn fetch_add(word: Remote, old: Local, value: u64) -> Self {
        Self { operands: [value, 0, 0, 0], ..Self::new(Op::FetchAdd, old, word, 8) }
    }

    /// Stores `value` in the 64-bit word at `word` if that holds `expected`, and leaves its old
    /// value in `old`.
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    #[inline(always)]
    pub fn compare_swap(word: Remote, old: Local, expected: u64, value: u64) -> Self {
        Self { operands: [value, expected, 0, 0], ..Self::new(Op::CompareSwap, old, word, 8) }
    }

    /// A 32-bit atomic, on mlx5 only. The old value arrives in `old` most significant byte first.
    #[inline(always)]
    pub fn masked32(word: Remote, old: Local, atomic: Masked<u32>) -> Self {
        Self::masked(word, old, atomic, 4)
    }

    /// A masked 64-bit atomic, on mlx5 only.
    #[inline(always)]
    pub fn masked64(word: Remote, old: Local, atomic: Masked<u64>) -> Self {
        Self::masked(word, old, atomic, 8)
    }

    #[inline(always)]
    fn masked<T: Into<u64>>(word: Remote, old: Local, atomic: Masked<T>, len: u64) -> Self {
        let set = |value, bits| (Op::MaskedSwap, [value, 0, bits, 0]);
        let (op, operands) = match atomic {
            Masked::Add(value) => (Op::MaskedAdd, [value.into(), 0, 0, 0]),
            // Xor is an addition in which no bit carries into the next.
            Masked::Xor(value) => (Op::MaskedAdd, [value.into(), !0, 0, 0]),
            Masked::Swap(value) => set(value.into(), !0),
            Masked::And(value) => {
                let value = value.into();
                set(value, !value)
            }
            Masked::Or(value) => {
                let value = value.into();
                set(value, value)
            }
            Masked::CompareSwap { expected, value } => {
                (Op::MaskedSwap, [value.into(), expected.into(), !0, !0])
            }
        };
        Self { operands, ..Self::new(op, old, word, len) }
    }

    /// Makes a write or a send deliver `immediate`. A write then consumes a receive at the peer.
    #[inline(always)]
    pub fn with_immediate(self, immediate: u32) -> Self {
        Self { immediate, has_immediate: true, ..self }
    }

    /// Holds the request back until every earlier read and atomic on its queue pair is done.
    #[doc(alias = "IBV_SEND_FENCE")]
    #[inline(always)]
    pub fn fenced(self) -> Self {
        Self { fenced: true, ..self }
    }

    /// Asks for a CQE. The queue does so by itself wherever it needs one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn signaled(self, signaled: bool) -> Self {
        Self { signaled: self.signaled | signaled, ..self }
    }

    #[inline(always)]
    pub(crate) fn is_masked(&self) -> bool {
        matches!(self.op, Op::MaskedAdd | Op::MaskedSwap)
    }

    #[inline(always)]
    pub(crate) fn is_atomic(&self) -> bool {
        matches!(self.op, Op::FetchAdd | Op::CompareSwap) | self.is_masked()
    }

    /// Whether a queue of family `N` would take this request.
    #[inline(always)]
    pub fn check<N: Nic>(&self) -> Result<(), Refusal> {
        let carries_immediate = matches!(self.op, Op::Write | Op::Send);
        if self.is_masked() && !N::MASKED_ATOMICS || self.has_immediate && !carries_immediate {
            return Err(Refusal::Unsupported);
        }
        if self.len > if self.inline { N::MAX_INLINE as u64 } else { MAX_MESSAGE } {
            return Err(Refusal::TooLong);
        }
        let local_fits = self.inline || self.len <= self.local.len;
        let remote_fits = self.op == Op::Send || self.len <= self.remote.len;
        if !(local_fits && remote_fits) {
            return Err(Refusal::OutOfBounds);
        }
        if self.is_atomic() && self.remote.address.0 & (self.len - 1) != 0 {
            return Err(Refusal::Misaligned);
        }
        Ok(())
    }
}
