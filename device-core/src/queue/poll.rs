//! Consuming completions, and failing a queue pair. Each function runs in one lane.
//!
//! A failure is passed on as a flag in [`Progress`], and the error itself is read from the queue
//! pair once, at the end of a call. Results that are plain words stay in a GPU's scalar registers.

use super::access::{QpState, Queue};
use super::record::Progress;
use super::trace::Activity;
use crate::arch;
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::{Completion, Side};
use crate::{Error, ErrorKind, Nic, Status};

/// The result of polling a CQ once.
#[derive(Clone, Copy)]
pub struct Polled {
    pub progress: Progress,
    /// `Success`, or the status of an error CQE. Such a CQE is never consumed, so every poller
    /// finds it.
    pub status: Status,
}

/// Consumes the next CQE, if it is ready and no other lane holds the CQ's lock. `take` gets the
/// completion and the position after its request.
#[inline(always)]
pub fn consume<N: Nic>(
    queue: Queue<'_, N>,
    seen: Progress,
    take: impl FnOnce(&Completion, Position),
) -> Polled {
    let mut polled = Polled { progress: seen, status: Status::Success };
    if seen.has(Progress::POLLING) || !queue.cqe_is_ready(seen.cq()) {
        return polled;
    }
    // Taking the lock succeeds only if the counts are unchanged, so that CQE is still the next one.
    if queue.progress().compare_swap(seen.0, seen.0 | Progress::POLLING).get() != seen.0 {
        return polled;
    }
    // The load of the ownership word comes before those of the rest of the CQE, and the last
    // poller's CQ doorbell comes before this one's.
    arch::order_system();
    let queue = queue.reloaded();
    let rung = Position(queue.rung().load() as u32);
    let cqe = queue.load_cqe(seen.cq());
    let (other, done) = (N::non_completion(&cqe), N::completion(&cqe));
    let (before, end) = (seen.completed(), request_end(queue, &done, seen.completed()));
    // Every receive has a CQE of its own.
    let misplaced = (queue.side == Side::Receive) & (end != before.plus(1));
    let stray = (done.status == Status::Success) & ((done.side != queue.side) | misplaced);
    polled.status = match other {
        Some(other) => other.failure().unwrap_or(Status::Success),
        None if stray => Status::GeneralErr,
        None => done.status,
    };
    // A NIC that fetches WQEs early can complete one before its doorbell. Freeing that entry would
    // let the marks lap the token, so the CQE stays until the doorbell has been rung.
    let announced = end.since(before) <= rung.since(before);
    let consumed = (polled.status == Status::Success) & (other.is_some() | announced);
    let mut completed = before;
    if consumed & other.is_none() {
        completed = end;
        take(&done, end);
        if let Some(now) = queue.trace_start() {
            queue.trace(now, Activity::COMPLETION, before, end);
        }
    }
    let next = seen.cq().plus(consumed.into());
    if consumed {
        // The loads of the CQE come before the NIC may write it again.
        arch::order_system();
        queue.reloaded().release_cqes(next);
    }
    // The CQE, and what the NIC did before writing it, come before the new counts, for other waves.
    // The CQ doorbell comes before the requests whose CQEs will need that room.
    arch::order_device();
    let change = Progress::new(seen.completed(), seen.cq()).0 ^ Progress::new(completed, next).0;
    queue.progress().fetch_xor(change | Progress::POLLING);
    polled.progress = Progress(seen.0 ^ change);
    polled
}

/// Widens a CQE's counter to the position after its request.
#[inline(always)]
fn request_end<N: Nic>(queue: Queue<'_, N>, done: &Completion, completed: Position) -> Position {
    let past = Position(done.counter.unwrap_or(0)).plus(u32::from(!done.counts_past));
    let end = completed.plus(past.since(completed) & N::counter_mask(queue.layout().ring.depth()));
    let last = end.minus(1);
    let longer = N::MOST_ENTRIES > 1 && queue.side == Side::Send;
    end.plus(u32::from(longer && N::continues(queue.load_head(last), last)))
}

/// Loads the queue's progress. The load comes before this wave's later stores, so the NIC has read
/// the completed entries before they are overwritten.
#[inline(always)]
pub fn progress<N: Nic>(queue: Queue<'_, N>) -> Progress {
    Progress(arch::uniform64(queue.progress().load_first()))
}

/// Consumes one CQE of a send queue, if there is one. For a receive queue it only loads the
/// progress, since those CQEs are for the calls that take messages.
#[inline(always)]
pub fn advance<N: Nic>(queue: Queue<'_, N>) -> Polled {
    let seen = progress(queue);
    if seen.has_failed() || queue.side == Side::Receive {
        return Polled { progress: seen, status: Status::Success };
    }
    consume(queue, seen, |_, _| {})
}

/// Consumes one CQE of the send queue, if there is one, and fails the queue pair if that is an
/// error.
#[cold]
#[inline(never)]
pub fn check_sends<N: Nic>(qp: QpState<'_, N>) -> Progress {
    let qp = qp.uniform();
    advance(qp.queue(Side::Send)).check_status(qp)
}

/// Consumes all the CQEs that a send queue has now.
#[inline(always)]
pub fn drain<N: Nic>(queue: Queue<'_, N>) -> Polled {
    let mut polled = Polled { progress: progress(queue), status: Status::Success };
    for _ in 0..queue.layout().cq_depth.0 {
        let before = core::mem::replace(&mut polled, advance(queue));
        if before.progress.cq() == polled.progress.cq() {
            break;
        }
    }
    polled
}

impl Polled {
    /// Fails the queue pair if an error CQE was found.
    #[inline(always)]
    pub fn check_status<N: Nic>(self, qp: QpState<'_, N>) -> Progress {
        if self.status == Status::Success {
            return self.progress;
        }
        fail(qp, Cause::new(ErrorKind::Completion(self.status)))
    }
}

/// Fails the queue pair, unless it has failed before.
#[inline(always)]
pub fn fail<N: Nic>(qp: QpState<'_, N>, cause: Cause) -> Progress {
    qp.fault().compare_swap(0, qp.subject().error(cause).to_bits());
    // The error comes before the flags, so that whoever sees a flag finds it.
    arch::order_device();
    qp.queue(Side::Send).progress().fetch_or(Progress::FAILED);
    qp.queue(Side::Receive).progress().fetch_or(Progress::FAILED);
    qp.notify_host();
    if let Some(now) = qp.queue(Side::Send).trace_start() {
        qp.queue(Side::Send).trace(now, Activity::FAILURE, Position(0), Position(0));
    }
    Progress::DEAD
}

/// The bits of the first error of a queue pair that this lane has seen fail. Any lanes may ask.
#[inline(always)]
pub fn first_error<N: Nic>(qp: QpState<'_, N>) -> u64 {
    qp.fault().load_each()
}

/// When a receive fails, the sends are flushed, and that may be noticed first. This replaces such a
/// flush error by the receive's `status`, which is its cause.
#[inline(always)]
pub fn replace_flush<N: Nic>(qp: QpState<'_, N>, status: Status) {
    let error =
        |status| Error::to_bits(qp.subject().error(Cause::new(ErrorKind::Completion(status))));
    qp.fault().compare_swap(error(Status::WrFlushErr), error(status));
}
