//! The calls that post on a send queue.

use super::access::QpState;
use super::post::{PostFlags, submit};
use super::{Outcome, Qp, Sharing, Ticket, poll, wait};
use crate::arch::Group;
use crate::ids::Position;
use crate::nic::Side;
use crate::{Local, Masked, Nic, Remote, Request, Result};

/// How a signal changes its word at the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// Stores the value.
    Set(u64),
    /// Adds the value, atomically with the additions of other peers.
    Add(u64),
}

/// How a signal is posted.
#[derive(Clone, Copy)]
pub(crate) struct SignalFlags {
    /// Whether the end of its requests can be waited for.
    is_signaled: bool,
    /// Whether the word's buffer is known to allow atomics.
    allows_atomics: bool,
}

impl SignalFlags {
    /// For a word that the user has chosen.
    pub const USER: Self = Self { is_signaled: false, allows_atomics: false };

    /// For a word in one of the library's own buffers.
    #[inline(always)]
    pub const fn own(is_signaled: bool) -> Self {
        Self { is_signaled, allows_atomics: true }
    }
}

impl<N: Nic, S: Sharing> Qp<'_, N, S> {
    /// `SHORT` says that every request fits in one entry, as all but masked atomics do. Both are
    /// constants so that each combination is compiled by itself.
    #[inline(always)]
    fn submit<const DEFERRED: bool, const SHORT: bool, const K: usize>(
        &self,
        requests: &[Request; K],
    ) -> Result<Position> {
        const { assert!(K > 0 && K <= 64, "a lane posts 1 to 64 requests at once") };
        let mut valid = Ok(());
        crate::arch::unrolled::<K>(
            #[inline(always)]
            |i| valid = valid.and(requests[i].check::<N>()),
        );
        let flags = PostFlags { deferred: DEFERRED, single_wqebb: SHORT };
        self.each_qp(
            valid,
            #[inline(always)]
            |group, qp| submit::<N, S, _, K>(group, qp.queue(Side::Send), requests, flags),
        )
    }

    /// Posts a write or a read if it is `wanted`, and else runs `otherwise`. It takes one branch,
    /// where a test before the post would take a second.
    #[inline(always)]
    pub(crate) fn post_or(
        &self,
        wanted: bool,
        request: Request,
        otherwise: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (valid, flags) =
            (request.check::<N>(), PostFlags { deferred: false, single_wqebb: true });
        let posted = self.each_qp_or(
            wanted & valid.is_ok(),
            #[inline(always)]
            || if wanted { valid.map_err(|refusal| self.refuse(refusal)) } else { otherwise() },
            #[inline(always)]
            |lanes, qp| submit::<N, S, _, 1>(lanes, qp.queue(Side::Send), &[request], flags),
        );
        posted.map(drop)
    }

    /// Posts a request. It reaches the NIC with no further call, and may outlive the kernel.
    ///
    /// If the ring is full, the call waits for room. An invalid request is refused before it
    /// takes any, and the queue pair goes on.
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post(&self, request: Request) -> Result<()> {
        self.post_all([request])
    }

    /// Posts requests that follow each other in the ring, under one doorbell. If one is invalid,
    /// none is posted.
    #[inline(always)]
    pub fn post_all<const K: usize>(&self, requests: [Request; K]) -> Result<()> {
        self.submit::<false, false, K>(&requests).map(drop)
    }

    /// Posts a request whose doorbell may wait for the next [`Self::post`], [`Self::flush`] or
    /// [`Self::quiet`], or for the ring to fill.
    #[inline(always)]
    pub fn post_deferred(&self, request: Request) -> Result<()> {
        self.submit::<true, false, 1>(&[request]).map(drop)
    }

    /// Posts a request that can be waited for by itself, with [`Self::wait`] or [`Self::poll`].
    #[inline(always)]
    pub fn post_signaled(&self, request: Request) -> Result<Ticket> {
        let end = self.submit::<false, false, 1>(&[request.signaled(true)])?;
        Ok(self.ticket(Side::Send, end))
    }

    /// Posts a write of all of `from` to the start of `to`.
    #[inline(always)]
    pub fn put(&self, to: Remote, from: Local) -> Result<()> {
        self.submit::<false, true, 1>(&[Request::write(to, from)]).map(drop)
    }

    /// Posts a read of all of `from` into the start of `to`. The data is there after a
    /// [`Self::quiet`].
    #[inline(always)]
    pub fn get(&self, to: Local, from: Remote) -> Result<()> {
        self.submit::<false, true, 1>(&[Request::read(to, from)]).map(drop)
    }

    /// Posts the `requests` that end with the one for `signal`.
    #[inline(always)]
    fn submit_signal<const K: usize>(
        &self,
        word: Remote,
        signal: Signal,
        flags: SignalFlags,
        requests: impl Fn(Request) -> [Request; K],
    ) -> Result<Position> {
        if !word.address().0.is_multiple_of(8) {
            return Err(self.refuse(crate::Refusal::Misaligned));
        }
        let request = match signal {
            // A write could overtake the data. NVSHMEM's `nvshmemi_ibgda_put_signal` sets its word
            // with the same masked swap.
            Signal::Set(value) if N::REORDERS_WRITES => {
                let qp = self.state();
                // If the word may refuse it, the swap goes to the peer's sink and a fenced write
                // follows. A word that is too short is left for the swap to refuse.
                let is_written = !flags.allows_atomics && qp.may_lack_atomics() & (word.len() >= 8);
                let target = if is_written { qp.peer_sink() } else { word };
                let swap = Request::masked64(target, qp.sink(), Masked::Swap(value));
                let end = self.submit::<false, false, K>(&requests(swap))?;
                if is_written {
                    core::hint::cold_path();
                    let write = Request::write_inline(word, &value.to_ne_bytes());
                    return self.submit::<false, true, 1>(&[write.fenced()]);
                }
                return Ok(end);
            }
            Signal::Set(value) => Request::write_inline(word, &value.to_ne_bytes()),
            Signal::Add(value) => Request::fetch_add(word, self.state().sink(), value),
        };
        self.submit::<false, true, K>(&requests(request))
    }

    /// Changes the 64-bit `word` at the peer, after every write whose post on this queue pair has
    /// returned, in any wave.
    #[inline(always)]
    pub fn signal(&self, word: Remote, signal: Signal) -> Result<()> {
        self.submit_signal(
            word,
            signal,
            SignalFlags::USER,
            #[inline(always)]
            |signal| [signal],
        )
        .map(drop)
    }

    /// [`Self::put`] and then [`Self::signal`], under one doorbell. The signal arrives even if
    /// `from` is empty.
    #[inline(always)]
    pub fn put_signal(&self, to: Remote, from: Local, word: Remote, signal: Signal) -> Result<()> {
        self.put_signal_with(to, from, word, signal, SignalFlags::USER).map(drop)
    }

    /// [`Self::put_signal`], which returns the end of its requests.
    #[inline(always)]
    pub(crate) fn put_signal_with(
        &self,
        to: Remote,
        from: Local,
        word: Remote,
        signal: Signal,
        flags: SignalFlags,
    ) -> Result<Position> {
        self.submit_signal(
            word,
            signal,
            flags,
            #[inline(always)]
            |signal| [Request::write(to, from), signal.signaled(flags.is_signaled)],
        )
    }

    /// Makes every request whose post has returned take effect at the peer before any later one. It
    /// does not wait, and its doorbell is deferred.
    #[inline(always)]
    pub fn fence(&self) -> Result<()> {
        // A fenced request waits for earlier reads and atomics, and holds back all that follows it.
        let (sink, peer_sink) = (self.state().sink(), self.state().peer_sink());
        let fenced = Request::write(peer_sink, Local::new(sink.address(), 0, sink.key())).fenced();
        if N::REORDERS_WRITES {
            // An atomic in turn waits for earlier writes.
            self.submit::<true, true, 2>(&[Request::fetch_add(peer_sink, sink, 0), fenced])
                .map(drop)
        } else {
            self.submit::<true, true, 1>(&[fenced]).map(drop)
        }
    }

    /// Makes sure that the doorbell rings for every deferred request whose post has returned.
    #[inline(always)]
    pub fn flush(&self) -> Result<()> {
        self.each_qp(
            Ok(()),
            #[inline(always)]
            |group, qp| {
                let queue = qp.queue(Side::Send);
                let mut rung = false;
                let progress = wait::elect(
                    group,
                    #[inline(always)]
                    || {
                        let progress = poll::progress(queue);
                        rung = progress.has_failed() || S::flush(queue);
                        progress
                    },
                );
                if group.any(rung) {
                    return Outcome::of(progress, ());
                }
                Outcome { value: (), failed: post_empty_write::<N, S>(group, qp, false).failed }
            },
        )
    }
}

/// Posts an empty write for the group's leader, and returns its end in that lane. All learn of a
/// failure.
#[inline(always)]
pub(super) fn post_empty_write<N: Nic, S: Sharing>(
    group: Group<'_>,
    qp: QpState<'_, N>,
    signaled: bool,
) -> Outcome<Position> {
    let sink = qp.sink();
    let nothing = Request::write(qp.peer_sink(), Local::new(sink.address(), 0, sink.key()));
    let flags = PostFlags { deferred: false, single_wqebb: true };
    let mut outcome = Outcome { value: Position(0), failed: false };
    group.first().for_members(
        #[inline(always)]
        |leader| {
            outcome = submit::<N, S, _, 1>(
                leader,
                qp.queue(Side::Send),
                &[nothing.signaled(signaled)],
                flags,
            )
        },
    );
    Outcome { failed: group.any(outcome.failed), ..outcome }
}
