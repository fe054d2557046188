//! What has gone wrong on a context, and ending its kernels' waits.

use super::Context;
use super::cause::{Cause, Verdict};
use crate::error::Origin;
use crate::os::lock;
use crate::transport::QpId;
use crate::{Error, ErrorKind, Failure, Rank, Result};
use std::collections::HashMap;

impl Context {
    /// Waits for the kernels that the context has launched, and for the whole of each stream that
    /// they were put on. Their requests may still be in flight.
    ///
    /// It is an error if a thread has returned or reported one since the last wait, or if a queue
    /// pair has failed, whether a kernel noticed or not. Of several errors this gives the one that
    /// the others most likely follow from; [`failures`](Self::failures) has them all. If the queue
    /// pairs were aborted because another rank failed, the error names that rank.
    pub fn wait(&self) -> Result<()> {
        self.wait_ignoring(&[])
    }

    /// [`wait`](Self::wait), for a job that goes on without `ranks`: an error on a queue pair to one
    /// of them does not count. Such a job turns [`abort_on_rank_failure`] off.
    ///
    /// [`abort_on_rank_failure`]: crate::Config::abort_on_rank_failure
    pub fn wait_ignoring(&self, ranks: &[Rank]) -> Result<()> {
        self.join_kernels();
        lock(&self.launches).result()?;
        self.queues.transport.finish_launch();
        self.first_error(true, ranks)
    }

    /// [`wait`](Self::wait), which also waits until the NIC has completed every request whose
    /// doorbell has been rung. The caller's own kernels must have ended.
    ///
    /// A send for which the peer has posted no receive is not waited for, since the peer may post one
    /// later. Nor are the requests behind it on its queue pair.
    #[doc(alias = "shmem_quiet")]
    pub fn drain(&self) -> Result<()> {
        self.quiesce()?.result()?;
        self.first_error(true, &[])
    }

    /// Returns the error that [`wait`](Self::wait) would return as things stand, or else that of a
    /// rank which is known to have failed. It waits for no kernel, and ends or clears nothing.
    pub fn check(&self) -> Result<()> {
        self.first_error(false, &[])?;
        Ok(self.job.check()?)
    }

    /// Whether the failure of another rank [aborts](Self::abort) this one.
    pub(crate) fn aborts_on_rank_failure(&self) -> bool {
        self.watchdog.is_some()
    }

    /// Fails every queue pair of this rank and its SDMA queue, so that all waits of its kernels end
    /// now. [`reconnect`](Self::reconnect) makes queue pairs usable again.
    pub fn abort(&self) {
        self.queues.abort();
    }

    /// The first failure of each queue pair that has failed, with causes before the errors that
    /// follow from them, and otherwise in order of peer and index.
    ///
    /// It includes errors that no kernel has polled for, and each queue pair whose peer is waiting
    /// in [`reconnect`](Self::reconnect). It waits for the soft NIC or the proxy to finish what has
    /// been posted.
    pub fn failures(&self) -> Result<Vec<Failure>> {
        self.queues.transport.drain();
        let mut failures = self.qp_failures()?;
        failures.extend(self.awaited_reconnections(&failures));
        self.queues.mark_reported(&failures);
        Ok(failures)
    }

    /// A failure for each queue pair that its peer waits to reconnect, unless one is `known`.
    pub(super) fn awaited_reconnections(&self, known: &[Failure]) -> Vec<Failure> {
        let why = "the peer has stopped its end, and waits to reconnect";
        let mut awaited = self.recovery.awaited(&self.job);
        awaited.retain(|&qp| known.iter().all(|failure| failure.qp() != Some(qp)));
        awaited.into_iter().map(|qp| Failure::of_stop(self.rank(), qp, why)).collect()
    }

    /// Gives up on the job because of `error`, and finds the rank where the failure began.
    ///
    /// The other ranks learn of it: their collectives fail with that cause, and by default their
    /// queue pairs are aborted. If `error` only says that a peer does not answer, this waits 100 ms
    /// for news of an earlier cause before it blames that peer.
    pub fn give_up(&self, error: &Error) -> Cause {
        Verdict::of(&self.job, error.into()).cause().clone()
    }

    fn first_error(&self, clear: bool, ignored: &[Rank]) -> Result<()> {
        let mut failures = self.all_failures(clear)?;
        self.queues.mark_reported(&failures);
        failures.retain(|it| it.error().peer().is_none_or(|peer| !ignored.contains(&peer)));
        if self.watchdog.is_some()
            && failures.first().is_some_and(|it| it.origin == Origin::Flushed)
        {
            self.job.check()?;
        }
        Failure::check(failures)
    }

    /// The queue pairs' failures and the error that a kernel has returned, which is then forgotten
    /// if `clear`. Causes come first.
    pub(super) fn all_failures(&self, clear: bool) -> Result<Vec<Failure>> {
        let returned =
            if clear { self.status.take(self.rank()) } else { self.status.error(self.rank()) }?;
        let transport = &self.queues.transport;
        let suspect = self.queues.may_have_failed()? || !transport.faults().is_empty();
        if suspect && clear {
            transport.drain();
        }
        // No thread watches direct queues, so only their CQs show an error that no kernel polled.
        let must_read = suspect || transport.host_access().is_some();
        let mut failures = if must_read { self.qp_failures()? } else { Vec::new() };
        // A queue pair's own failure says more than the same error as the kernel returned it.
        let returned =
            returned.filter(|returned| failures.iter().all(|it| it.error() != returned.error()));
        failures.extend(returned);
        Failure::sort(&mut failures);
        Ok(failures)
    }

    /// What the queue pairs' records, their CQs and the NICs show now.
    fn qp_failures(&self) -> Result<Vec<Failure>> {
        let (transport, reconnections) = (&*self.queues.transport, self.recovery.lock());
        let faults = transport.faults();
        // Of a queue pair's faults, the first is kept.
        let faults: HashMap<_, _> = faults.iter().rev().map(|fault| (fault.qp, fault)).collect();
        let (rank, mut failures) = (self.rank(), Vec::new());
        for rings in self.queues.connected()? {
            failures.extend(rings.failure(rank, faults.get(&rings.id()).copied())?);
        }
        for (qp, _) in reconnections.iter().filter(|(_, steps)| steps.is_unfinished) {
            let why = "its reconnection has not been finished";
            failures.push(Failure::of_stop(rank, (qp.peer, qp.index), why));
        }
        self.queues.set_failed(!failures.is_empty());
        Failure::sort(&mut failures);
        Ok(failures)
    }

    /// A failure for each queue pair whose NIC keeps retrying a request.
    pub(super) fn stuck_requests(&self) -> Result<Vec<Failure>> {
        let failure = |(QpId { peer, index }, status)| {
            let error = wavebell_core::Error::on_qp(ErrorKind::Completion(status), peer, index);
            Failure { qp: Some((peer, index)), ..Failure::of_kernel(error, Some(self.rank())) }
        };
        Ok(self.queues.drain()?.into_iter().map(failure).collect())
    }
}
