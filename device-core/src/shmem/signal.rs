//! Signals: sending them behind data, and waiting for them.

use super::{Peer, first_word};
use crate::arch::{self, SystemWord};
use crate::{Error, ErrorKind, Net, Nic, Result, Signal, Sym, Wait};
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
    #[inline(always)]
    pub fn signal_fetch(&self, word: Sym<u64>) -> Result<u64> {
        let value = self.view(word)?.word(0)?.load();
        // The signal comes before the caller's loads of the data that went ahead of it.
        arch::acquire_from_nic();
        Ok(value)
    }
}

impl<N: Nic> Peer<'_, N> {
    /// Changes the peer's `word`, after the caller's earlier puts to it on this queue pair. It
    /// does not block.
    #[inline(always)]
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
                None => self.qp.signal(self.remote(word)?, signal),
            },
        )
    }

    /// [`put_nbi`](Self::put_nbi) and then [`signal`](Self::signal), under one doorbell. The signal
    /// arrives even if `from` is empty.
    #[inline(always)]
    pub fn put_signal_nbi<T: Pod>(
        &self,
        to: Sym<T>,
        mut from: Sym<T>,
        word: Sym<u64>,
        signal: Signal,
    ) -> Result<()> {
        let word = first_word(word)?;
        let mapped = self.mapped_word(word, matches!(signal, Signal::Add(_)))?;
        let mut stored = false;
        if let Some(to) = self.view(to)? {
            self.copy(to, self.net.view(from)?)?;
            (from, stored) = (from.none(), true);
        }
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || match mapped {
                Some(word) if stored => {
                    apply(word, signal);
                    Ok(())
                }
                // A post releases the scope's stores too, if the data went that way.
                _ => {
                    let (to, from) = (self.remote(to)?, self.local(from)?);
                    self.qp.put_signal(to, from, self.remote(word)?, signal)
                }
            },
        )
    }

    /// [`put_signal_nbi`](Self::put_signal_nbi), after which `from` may be changed.
    #[inline(always)]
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
    #[inline(always)]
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
    /// The peer is the rank that is expected to signal: a timeout names it, and a failure of the
    /// queue pair ends the wait. Any change of the word is progress.
    #[inline(always)]
    pub fn wait_until(&self, word: Sym<u64>, condition: Compare) -> Result<u64> {
        let word = first_word(word)?;
        self.scope.lead_for(
            &self.net,
            #[inline(always)]
            || match condition {
                Compare::Ge(least) => {
                    let memory = self.net.memory(word.region())?;
                    self.qp.wait_signal(&memory, word.byte_range().start, least)
                }
                _ => {
                    let word = self.net.view(word)?.word(0)?;
                    let fault = || self.fault();
                    self.watch(word, fault, 1, |now| condition.holds(now))
                }
            },
        )
    }

    /// Waits until `word` is `done`, `fault` gives an error, or `word` has not changed for that
    /// many `timeouts`.
    #[inline(always)]
    pub(crate) fn watch(
        &self,
        word: SystemWord,
        fault: impl Fn() -> u64,
        timeouts: u64,
        done: impl Fn(u64) -> bool,
    ) -> Result<u64> {
        let patience = timeouts * self.timeout();
        let (mut since, mut seen, mut turns) = (self.net.clock(), 0, 0u32);
        loop {
            // The clock is read first, so that a lane which was not running gets another look.
            let now = self.net.clock();
            let value = word.load();
            if done(value) {
                // The word comes before the caller's loads of the data that went ahead of it.
                arch::acquire_from_nic();
                return Ok(value);
            }
            super::together::unpack(fault())?;
            if value != seen {
                (since, seen, turns) = (now, value, 0);
            } else if now.wrapping_sub(since) > patience {
                return Err(Error::on_qp(ErrorKind::Timeout(Wait::Signal), self.rank, self.index));
            }
            turns = turns.saturating_add(1);
            self.net.thread.pause(turns);
        }
    }
}
