//! Looking up the arrays of a call.
//!
//! A branch costs a GPU half a dozen instructions, and a `?` twice that. So a call finds all its
//! arrays without one, and then branches once.
#![allow(unsafe_code)]

use super::Peer;
use crate::memory::RegionRecord;
use crate::{Address, Error, Local, Nic, Rank, Refusal, Remote, Request, Result, Scope, Sym, View};
use bytemuck::Pod;

/// An array, which may not exist, and the buffer that it should lie in.
#[derive(Clone, Copy)]
pub(super) struct End {
    sym: Sym<u8>,
    buffer: RegionRecord,
}

impl End {
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.buffer.is_current() & self.sym.is_within(self.buffer.len)
    }

    #[inline(always)]
    fn address(&self) -> Address {
        Address(self.buffer.address.0.wrapping_add(self.sym.byte_range().start))
    }

    #[inline(always)]
    pub fn local(&self) -> Local {
        Local::new(self.address(), self.sym.byte_len(), self.buffer.local_key)
    }

    #[inline(always)]
    pub fn remote(&self) -> Remote {
        Remote::new(self.address(), self.sym.byte_len(), self.buffer.remote_key)
    }

    /// Whether a transfer between this array of ours and `theirs` is valid and takes the NIC.
    #[inline(always)]
    pub fn reaches_by_nic(self, theirs: Self) -> bool {
        // Only forged bits pass this and do not exist, and the NIC keeps those within a buffer.
        let ends_within = |end: Self| end.sym.byte_range().end <= end.buffer.len;
        let stale = self.buffer.tag() | theirs.buffer.tag();
        (theirs.buffer.mapped | u64::from(stale) == 0) & ends_within(self) & ends_within(theirs)
    }

    /// Its address in this rank's kernels, if it exists and is peer memory, or else 0.
    #[inline(always)]
    pub fn mapped(&self) -> u64 {
        let is_mapped = self.exists() & (self.buffer.mapped != 0);
        if is_mapped { self.buffer.mapped + self.sym.byte_range().start } else { 0 }
    }
}

impl<'k, N: Nic> Peer<'k, N> {
    /// This rank's array and the peer's.
    #[inline(always)]
    pub(super) fn ends<T: Pod>(&self, ours: Sym<T>, theirs: Sym<T>) -> (End, End) {
        let (net, nics) = (&self.net, crate::arch::uniform(self.net.record.nics));
        let part = |sym: Sym<T>, rank: Rank| net.part(sym.region(), rank);
        let (mut here, mut there) = (part(ours, net.rank()), part(theirs, self.rank));
        if nics != 1 {
            let nic = self.qp().state().nic();
            (here, there) = (here * nics + nic, there * nics + nic);
        }
        // SAFETY: both ranks exist, and so does a queue pair's NIC.
        let (here, there) =
            unsafe { (net.record(ours.region(), here), net.record(theirs.region(), there)) };
        (End { sym: ours.cast(), buffer: here }, End { sym: theirs.cast(), buffer: there })
    }

    /// Why a call is refused in which `first` or `second` does not exist.
    #[inline(always)]
    pub(super) fn refusal(&self, first: End, second: End) -> Error {
        let known = |end: End| self.net.has(end.sym.region()) & end.buffer.is_current();
        if known(first) & known(second) { Refusal::OutOfBounds } else { Refusal::NoSuchRegion }
            .into()
    }

    #[inline(always)]
    pub(super) fn local<T: Pod>(&self, sym: Sym<T>) -> Result<Local> {
        let (end, _) = self.ends(sym, sym);
        if end.exists() { Ok(end.local()) } else { Err(self.refusal(end, end)) }
    }

    #[inline(always)]
    pub(super) fn remote<T: Pod>(&self, sym: Sym<T>) -> Result<Remote> {
        let (_, end) = self.ends(sym, sym);
        if end.exists() { Ok(end.remote()) } else { Err(self.refusal(end, end)) }
    }

    /// Checks this rank's array `ours` and the peer's `theirs`. Then the scope's first thread posts
    /// a `request` for them, and waits for it if the call is `blocking`. Or, if the peer's is
    /// mapped, all threads get them for a `copy`.
    #[inline(always)]
    pub(super) fn transfer<T: Pod>(
        &self,
        (ours, theirs): (Sym<T>, Sym<T>),
        blocking: bool,
        request: impl FnOnce(Local, Remote) -> Request,
        copy: impl Fn(View<'k, u8>, View<'k, u8>) -> Result<()>,
    ) -> Result<()> {
        let (ours, theirs) = self.ends(ours, theirs);
        let by_nic = ours.reaches_by_nic(theirs);
        let request = request(ours.local(), theirs.remote());
        if self.scope == Scope::Thread && !blocking {
            return self.qp().post_or(
                by_nic,
                request,
                #[inline(always)]
                || self.copy_mapped(ours, theirs, &copy),
            );
        }
        if !by_nic {
            return self.copy_mapped(ours, theirs, &copy);
        }
        self.scope.lead(
            &self.net,
            #[inline(always)]
            || {
                if blocking {
                    self.complete(request)
                } else {
                    self.qp().post_or(true, request, || Ok(()))
                }
            },
        )
    }

    /// Gives `copy` the arrays of a call that does not go through the NIC, unless it is refused.
    #[inline(always)]
    fn copy_mapped(
        &self,
        ours: End,
        theirs: End,
        copy: &impl Fn(View<'k, u8>, View<'k, u8>) -> Result<()>,
    ) -> Result<()> {
        if !(ours.exists() & theirs.exists()) {
            return Err(self.refusal(ours, theirs));
        }
        // SAFETY: both lie within their buffers, which the host keeps mapped through a launch.
        unsafe {
            let own = View::bytes_at(ours.address().0, ours.sym.byte_len());
            copy(own, View::bytes_at(theirs.mapped(), theirs.sym.byte_len()))
        }
    }
}
