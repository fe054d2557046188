//! One-sided calls on symmetric memory, through a queue pair or through a peer's mapped memory.
//!
//! Large functions, here and in the layers above, are always inlined only on a GPU. On the CPU that
//! would gain nothing, and make a kernel take minutes to compile.

mod atomic;
mod ends;
mod order;
mod signal;
pub(crate) mod together;
mod transfer;
pub(crate) mod words;

pub use atomic::{Atomic, AtomicWord};
pub use signal::Compare;
pub(crate) use transfer::{from_bits, to_bits};

use crate::arch::SystemWord;
use crate::net::Paths;
use crate::{Error, ErrorKind, Net, Nic, Qp, Rank, Refusal, Result, Scope, Sym, View};
use bytemuck::Pod;

/// A rank, which may be this one, as the target of one-sided calls. It comes from [`Net::peer`].
///
/// ```
/// use wavebell_core::{Net, Nic, Rank, Result, Scope, Signal, Sym};
///
/// /// The whole block sends `data` to the same array of rank 0, and counts it there.
/// fn report<N: Nic>(net: Net<N>, data: Sym<f32>, count: Sym<u64>) -> Result<()> {
///     net.peer(Rank(0))?.by(Scope::Block).put_signal(data, data, count, Signal::Add(1))
/// }
/// ```
///
/// A call whose name ends in `_nbi` does not block, and its local array is in use until a
/// [`quiet`](Self::quiet) that covers it returns `Ok`. After any other call has returned `Ok`, its
/// array may be reused. After an error, the NIC may use the array until the host reconnects the
/// queue pair or drops the context.
///
/// A call that takes one word takes the first of the array that it is given.
#[derive(Clone, Copy)]
// A `Result` has its error where the first two fields are, and the error has the rank in the same
// place. So a GPU makes one without a branch.
#[doc(alias = "PE")]
#[repr(C)]
pub struct Peer<'k, N> {
    index: u32,
    rank: Rank,
    net: Net<'k, N>,
    scope: Scope,
}

#[inline(always)]
fn no_such_qp(rank: Rank, index: u32) -> Error {
    Error::on_qp(ErrorKind::Refused(Refusal::NoSuchQp), rank, index)
}

impl<'k, N: Nic> Net<'k, N> {
    /// `rank`, for calls by each thread alone, on queue pair 0.
    #[inline(always)]
    pub fn peer(&self, rank: Rank) -> Result<Peer<'k, N>> {
        if rank.0 >= self.ranks() {
            core::hint::cold_path();
            return Err(no_such_qp(rank, 0));
        }
        Ok(Peer { index: 0, rank, net: *self, scope: Scope::Thread })
    }

    /// `rank` on queue pair `index`, or the last of either if there is no such one. Use it in loops,
    /// where a `Result` that holds a peer would keep a GPU's registers throughout.
    #[inline(always)]
    pub fn nearest_peer(&self, rank: Rank, index: u32) -> Peer<'k, N> {
        let (rank, index) = (Rank(rank.0.min(self.ranks() - 1)), index.min(self.qps() - 1));
        Peer { index, rank, net: *self, scope: Scope::Thread }
    }
}

#[allow(unsafe_code)]
impl<'k, N: Nic> Peer<'k, N> {
    /// The same peer, on queue pair `index`. Calls on different queue pairs are not ordered.
    #[inline(always)]
    pub fn on(self, index: u32) -> Result<Self> {
        if index >= self.net.qps() {
            core::hint::cold_path();
            return Err(no_such_qp(self.rank, index));
        }
        Ok(Self { index, ..self })
    }

    /// The queue pair that its calls use.
    #[inline(always)]
    pub fn qp(&self) -> Qp<'k, N> {
        // SAFETY: `peer` has checked the rank, and `on` any index other than 0, which always
        // exists.
        unsafe { Qp::new(self.net, self.rank, self.index) }
    }

    /// The same peer, for calls that the threads of `scope` make together. Such a call acts once,
    /// after what all of them did before it, and gives each the same result.
    #[inline(always)]
    #[must_use]
    pub fn by(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Its rank.
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The peer's array of `sym`, if its memory is mapped here. Stores through it count as puts.
    #[doc(alias = "shmem_ptr")]
    #[inline(always)]
    pub fn view<T: Pod>(&self, sym: Sym<T>) -> Result<Option<View<'k, T>>> {
        if self.net.record.paths == Paths::QUEUES {
            return Ok(None);
        }
        // SAFETY: the rank and the NIC exist, and the host keeps its mappings through a launch.
        unsafe {
            let record = self.net.region(sym.region(), self.rank, 0)?;
            if record.mapped == 0 {
                return Ok(None);
            }
            Ok(Some(View::within(record.mapped, record.len, sym)?))
        }
    }

    /// Whether a mapped word may be changed without the NIC.
    #[inline(always)]
    fn signals_by_memory(&self, atomically: bool) -> bool {
        let paths = self.net.record.paths;
        paths == Paths::MEMORY || paths == Paths::MIXED && !atomically
    }

    /// The peer's `word`, if it may be changed in that way without the NIC.
    #[inline(always)]
    fn mapped_word(&self, word: Sym<u64>, atomically: bool) -> Result<Option<SystemWord>> {
        if !self.signals_by_memory(atomically) {
            return Ok(None);
        }
        match self.view(word)? {
            Some(view) => Ok(Some(view.word(0)?)),
            None => Ok(None),
        }
    }
}

#[allow(unsafe_code)]
impl View<'_, u64> {
    /// The word at `index`, for use within the launch.
    #[inline(always)]
    pub(crate) fn word(self, index: u64) -> Result<SystemWord> {
        // SAFETY: the word is aligned and lies within the buffer.
        Ok(unsafe { SystemWord::at(self.address_of(index)?) })
    }
}

/// The first item of `sym`, which must be aligned to its size.
#[inline(always)]
fn first_word<T: Pod>(sym: Sym<T>) -> Result<Sym<T>> {
    if !sym.byte_range().start.is_multiple_of(size_of::<T>() as u64) {
        return Err(Refusal::Misaligned.into());
    }
    sym.at(0)
}
