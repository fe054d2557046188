//! Consuming completions, and failing a queue pair. Each function runs in one lane.

use super::access::{QpState, Queue};
use super::record::Progress;
use crate::arch;
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::{Completion, Entry, Side};
use crate::{Error, ErrorKind, Nic, Status};

/// Consumes CQEs while `take` wants more, unless another lane is doing so. `take` gets each
/// completion with the end of its request.
///
/// An error entry stays where it is, so every poller finds it, and so does the host.
#[inline(always)]
pub fn drain<N: Nic>(
    queue: Queue<'_, N>,
    seen: Progress,
    mut take: impl FnMut(&Completion, Position) -> bool,
) -> Result<Progress, Cause> {
    if seen.has(Progress::POLLING) || !queue.cqe_is_ready(seen.cq()) {
        return Ok(seen);
    }
    // The counts are trusted only as read under the lock: a CQE may have gone stale since.
    let locked = Progress(queue.progress().fetch_or(Progress::POLLING).get());
    if locked.has(Progress::POLLING) {
        return Ok(seen);
    }
    let (mut completed, mut next) = (locked.completed(), locked.cq());
    let (mut wanted, mut failure) = (true, None);
    // The last poller's release of CQEs comes before this one's loads and release.
    arch::order_system();
    while wanted && queue.cqe_is_ready(next) {
        // The word that says "ready" comes before the rest of the CQE.
        arch::order_system();
        let rung = queue.rung().fetch();
        match N::decode(&queue.load_cqe(next)) {
            Entry::NotReady => break,
            Entry::Other(other) => failure = other.failure(),
            Entry::Completion(done) if done.status != Status::Success => {
                failure = Some(done.status)
            }
            Entry::Completion(done) if done.side != queue.side => {
                failure = Some(Status::GeneralErr)
            }
            Entry::Completion(done) => {
                let end = request_end(queue, &done, completed);
                // A NIC that fetches early may be ahead of the doorbell. Room is not, or marks
                // could lap the baton; the entry stays until the publisher has caught up.
                if end.since(completed) > Position(rung.get() as u32).since(completed) {
                    break;
                }
                completed = end;
                wanted = take(&done, end);
            }
        }
        if failure.is_some() {
            break;
        }
        next = next.plus(1);
    }
    if next != locked.cq() {
        // The loads of the CQEs come before the NIC may write them again.
        arch::order_system();
        queue.release_cqes(next);
    }
    // The CQEs, and what the NIC did before it wrote them, come before the new counts for other
    // waves. The release comes before the requests that will need that room in the CQ.
    arch::order_device();
    let change =
        Progress::new(locked.completed(), locked.cq()).0 ^ Progress::new(completed, next).0;
    queue.progress().fetch_xor(change | Progress::POLLING);
    match failure {
        Some(status) => Err(Cause::new(ErrorKind::Completion(status))),
        None => Ok(Progress(locked.0 ^ change)),
    }
}

/// Widens a CQE's counter to the position after its request.
#[inline(always)]
fn request_end<N: Nic>(queue: Queue<'_, N>, done: &Completion, completed: Position) -> Position {
    let Some(counter) = done.counter else { return completed };
    let past = Position(counter).plus(u32::from(!done.counts_past));
    let end = completed.plus(past.since(completed) & N::counter_mask(queue.layout().ring.depth));
    let last = end.minus(1);
    let longer = N::MOST_ENTRIES > 1 && queue.side == Side::Send;
    end.plus(u32::from(longer && N::continues(queue.load_head(last), last)))
}

/// Consumes what has completed on a send queue, and returns its progress. Others' completions on
/// a receive queue are not the caller's to consume, so there it only looks.
#[inline(always)]
pub fn advance<N: Nic>(queue: Queue<'_, N>) -> Result<Progress, Cause> {
    // The NIC has read the entries that `progress` covers before this wave writes them again.
    let seen = Progress(queue.progress().load_first());
    match queue.side {
        _ if seen.has(Progress::FAILED) => Err(Cause::FLUSHED),
        Side::Send => drain(queue, seen, |_, _| true),
        Side::Receive => Ok(seen),
    }
}

/// Fails the queue pair, and returns its first error: this one, or the one that stuck before.
#[inline(always)]
pub fn fail<N: Nic>(qp: QpState<'_, N>, cause: Cause) -> Error {
    let error = qp.subject().error(cause);
    let first = qp.fault().compare_swap(0, error.to_bits()).get();
    // The error comes before the flags, so that whoever sees a flag finds it.
    arch::order_device();
    qp.queue(Side::Send).progress().fetch_or(Progress::FAILED);
    qp.queue(Side::Receive).progress().fetch_or(Progress::FAILED);
    Error::from_bits(first).unwrap_or(error)
}

/// [`fail`] for the receive queue. When a receive fails, the sends are flushed, and that may be
/// noticed first; a flush then gives way to its cause.
#[inline(always)]
pub fn fail_receive<N: Nic>(qp: QpState<'_, N>, cause: Cause) -> Error {
    let (flushed, error) = (qp.subject().error(Cause::FLUSHED), qp.subject().error(cause));
    if matches!(error.kind(), ErrorKind::Completion(_)) {
        qp.fault().compare_swap(flushed.to_bits(), error.to_bits());
    }
    fail(qp, cause)
}
