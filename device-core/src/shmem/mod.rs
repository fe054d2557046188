//! One-sided calls on symmetric memory, through a queue pair or through a peer's mapped memory.
//!
//! Large functions, here and in the layers above, are always inlined only on a GPU. On the CPU that
//! would gain nothing, and make a kernel take minutes to compile.

mod atomic;
mod order;
mod signal;
pub(crate) mod together;
mod transfer;

pub use atomic::{Atomic, AtomicWord};
pub use signal::Compare;

use crate::arch::SystemWord;
use crate::net::Paths;
use crate::{Local, Net, Nic, Qp, Rank, Refusal, Remote, Result, Scope, Sym, View};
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
/// A call whose name ends in `_nbi` does not block, and borrows its local array until a
/// [`quiet`](Self::quiet) that covers it returns `Ok`. Any other call's borrow ends when it returns
/// `Ok`. After an error the borrow lasts until the host drops the fabric.
///
/// A call that takes one word takes the first of the array that it is given.
#[derive(Clone, Copy)]
pub struct Peer<'k, N> {
    net: Net<'k, N>,
    qp: Qp<'k, N>,
    rank: Rank,
    scope: Scope,
}

impl<'k, N: Nic> Net<'k, N> {
    /// `rank`, for calls by each thread alone, on queue pair 0.
    #[inline(always)]
    pub fn peer(&self, rank: Rank) -> Result<Peer<'k, N>> {
        Ok(Peer { net: *self, qp: self.qp(rank, 0)?, rank, scope: Scope::Thread })
    }
}

#[allow(unsafe_code)]
impl<'k, N: Nic> Peer<'k, N> {
    /// The same peer, on queue pair `index`. Calls on different queue pairs are not ordered.
    #[inline(always)]
    pub fn on(self, index: u32) -> Result<Self> {
        Ok(Self { qp: self.net.qp(self.rank, index)?, ..self })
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

    #[inline(always)]
    fn local<T: Pod>(&self, sym: Sym<T>) -> Result<Local> {
        self.qp.local(sym.region())?.slice(sym.byte_range())
    }

    #[inline(always)]
    fn remote<T: Pod>(&self, sym: Sym<T>) -> Result<Remote> {
        self.qp.remote(sym.region())?.slice(sym.byte_range())
    }

    /// The peer's `word`, if it may be changed in that way without the NIC.
    #[inline(always)]
    fn mapped_word(&self, word: Sym<u64>, atomically: bool) -> Result<Option<SystemWord>> {
        let paths = self.net.record.paths;
        if paths == Paths::PARTIAL || atomically && paths != Paths::MEMORY {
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
