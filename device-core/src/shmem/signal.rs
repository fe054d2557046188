//! Signals: sending them behind data, and waiting for them.

use super::ends::End;
use super::{Peer, first_word};
use crate::arch::{self, SystemWord};
use crate::ids::Position;
use crate::net::Paths;
use crate::nic::Side;
use crate::queue::SignalFlags;
use crate::{Net, Nic, Result, Signal, Sym};
use bytemuck::Pod;

/// A condition on a signal's word. Comparisons are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compare {
    /// It is this value.
    Eq(u64),
    /// It is any other.
    Ne(u64),
    /// It is greater.
    Gt(u64),
    /// It is greater or equal.
    Ge(u64),
    /// It is less.
    Lt(u64),
    /// It is less or equal.
    Le(u64),
}

impl Compare {
    /// Whether `word` meets the condition.
    #[inline(always)]
    pub fn holds(self, word: u64) -> bool {
        match self {
            Self::Eq(value) => word == value,
            Self::Ne(value) => word != value,
            Self::Gt(value) => word > value,
            Self::Ge(value) => word >= value,
            Self::Lt(value) => word < value,
            Self::Le(value) => word <= value,
        }
    }
}

#[inline(always)]
fn apply(word: SystemWord, signal: Signal) {
    // The scope's stores come before the signal, for the peer.
    arch::release_to_nic();
    match signal {
        Signal::Set(value) => word.store(value),
        Signal::Add(value) => _ = word.fetch_add(value),
    }
}

impl<N: Nic> Net<'_, N> {
    /// The value of this rank's `word`. What was put before the signal that gave it that value is
    /// visible to the calling thread.
    #[doc(alias = "shmem_signal_fetch")]
    #[inline(always)]
    pub fn signal_fetch(&self, word: Sym<u64>) -> Result<u64> {
        let value = self.view(word)?.word(0)?.load();
        self.nearest_peer(self.rank(), 0).qp().flush_nic_writes()?;
        // The signal comes before the caller's loads of the data that went ahead of it.
        arch::acquire_from_nic();
        Ok(value)
    }
}

impl<N: Nic> Peer<'_, N> {
    /// Changes the peer's `word`, after the caller's earlier puts to it on this queue pair. It
    /// does not block.
    #[doc(alias = "nvshmemx_signal_op")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn signal(&self, word: Sym<u64>, signal: Signal) -> Result<()> {
        let mapped = self.mapped_word(word, matches!(signal, Signal::Add(_)))?;
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || match mapped {
                Some(word) => {
                    apply(word, signal);
                    Ok(())
                }
                None => {
                    let (_, end) = self.ends(word, word);
                    self.release_before_post(end);
                    self.qp().signal(self.remote(word)?, signal)
                }
            },
        )
    }

    /// [`put_nbi`](Self::put_nbi) and then [`signal`](Self::signal), under one doorbell. The signal
    /// arrives even if `from` is empty.
    #[doc(alias = "shmem_putmem_signal_nbi")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn put_signal_nbi<T: Pod>(
        &self,
        to: Sym<T>,
        mut from: Sym<T>,
        word: Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        let word = first_word(word)?;
        if let Some(to) = self.view(to)? {
            self.copy(to, self.net.view(from)?)?;
            from = from.none();
        }
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || self.post_signal(to, from, word, signal, SignalFlags::USER).map(drop),
        )
    }

    /// The scope's stores to the peer's mapped memory come before a signal to `word` through the
    /// NIC, for that peer. The post sees to that itself, unless its fences are of the GPU's scope.
    #[inline(always)]
    fn release_before_post(&self, word: End) {
        let may_have_stored = word.mapped() != 0 || self.net.record.paths == Paths::PARTIAL;
        if may_have_stored && self.qp().state().queue(Side::Send).is_in_gpu() {
            arch::release_to_nic();
        }
    }

    /// One thread's put with signal, where `from` is empty if the data has been stored already. It
    /// returns the end of its requests, which can be waited for if it is signalled and has data.
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    #[allow(unsafe_code)]
    pub(crate) fn post_signal<T: Pod>(
        &self,
        to: Sym<T>,
        from: Sym<T>,
        word: Sym<u64>,
        signal: Signal,
        flags: SignalFlags,
    ) -> Result<Position> {
        let ((from, to), (_, word)) = (self.ends(from, to), self.ends(word, word));
        if !(from.exists() & to.exists() & word.exists()) {
            return Err(self.refusal(if from.exists() { word } else { from }, to));
        }
        let by_memory = self.signals_by_memory(matches!(signal, Signal::Add(_)));
        let is_word = (word.remote().len() >= 8) & word.mapped().is_multiple_of(8);
        if by_memory & from.local().is_empty() & (word.mapped() != 0) & is_word {
            // SAFETY: the word is aligned, and lies within a buffer that is mapped for the launch.
            apply(unsafe { SystemWord::at(word.mapped()) }, signal);
            return Ok(Position(0));
        }
        self.release_before_post(word);
        self.qp().put_signal_with(to.remote(), from.local(), word.remote(), signal, flags)
    }

    /// [`put_signal_nbi`](Self::put_signal_nbi), after which `from` may be changed.
    #[doc(alias = "shmem_putmem_signal")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn put_signal<T: Pod>(
        &self,
        to: Sym<T>,
        from: Sym<T>,
        word: Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        self.put_signal_nbi(to, from, word, signal)?;
        if self.view(to)?.is_some() { Ok(()) } else { self.quiet() }
    }

    /// Whether this rank's `word` meets `condition`. If so, what was put before the signal is
    /// visible.
    #[doc(alias = "shmem_test")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn test(&self, word: Sym<u64>, condition: Compare) -> Result<bool> {
        let value = self.scope.lead_for(
            &self.net,
            #[inline(always)]
            || self.net.signal_fetch(word),
        )?;
        Ok(condition.holds(value))
    }

    /// Waits until this rank's `word` meets `condition`, and returns it. What was put before the
    /// signal is then visible.
    ///
    /// The peer is the rank that is expected to signal: a timeout names it and fails the queue
    /// pair, and a failure of the queue pair ends the wait. Any change of the word is progress.
    #[doc(alias = "shmem_signal_wait_until", alias = "shmem_wait_until")]
    #[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), inline(always))]
    pub fn wait_until(&self, word: Sym<u64>, condition: Compare) -> Result<u64> {
        let word = first_word(word)?;
        self.scope.lead_for(
            &self.net,
            #[inline(always)]
            || {
                let (memory, offset) = (self.net.memory(word.region())?, word.byte_range().start);
                self.qp().wait_word(&memory, offset, |value| condition.holds(value))
            },
        )
    }
}
