//! The waits on a queue, each of which has a timeout. They run in one lane, which waits for the NIC
//! or for other waves, and never for a lane of its own wave.

use super::access::{QpState, Queue};
use super::poll::{self, Polled};
use super::record::Progress;
use super::trace::Activity;
use crate::arch::{self, Group};
use crate::deadline::{Deadline, PollResult};
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::Side;
use crate::{ErrorKind, Nic, Refusal, Status, Wait};

/// Polls until the wait is done, the queue pair fails, or the queue's timeout passes with no
/// progress. An error CQE or a timeout fails the queue pair.
#[inline(always)]
pub fn until<N: Nic>(
    queue: Queue<'_, N>,
    deadline: Deadline<'_>,
    what: Wait,
    mut poll: impl FnMut() -> PollResult<Polled>,
) -> Progress {
    let began = queue.trace_start();
    let (polled, timed_out) = deadline.wait(
        queue.layout().timeout,
        #[inline(always)]
        || queue.qp.timeout_words(),
        #[inline(always)]
        || {
            let found = poll();
            let Polled { progress, status } = found.value;
            PollResult {
                done: found.done | progress.has_failed() | (status != Status::Success),
                ..found
            }
        },
    );
    if let Some(began) = began {
        queue.trace(began, Activity::waiting(what), Position(0), Position(0));
    }
    if !timed_out & (polled.status == Status::Success) {
        return polled.progress;
    }
    let kind =
        if timed_out { ErrorKind::Timeout(what) } else { ErrorKind::Completion(polled.status) };
    poll::fail(queue.qp, Cause::new(kind))
}

/// Polls until the entries before `end` have completed, if that is `what` is waited for, or else
/// until they may be written.
#[cold]
#[inline(never)]
fn for_entries<N: Nic>(qp: QpState<'_, N>, side: Side, what: Wait, end: Position) -> Progress {
    let (queue, end) = (qp.uniform().queue(side), Position(arch::uniform(end.0)));
    if queue.layout().cq == 0 {
        return poll::fail(queue.qp, Cause::new(ErrorKind::Refused(Refusal::NoSuchQp)));
    }
    until(
        queue,
        Deadline::start(qp.thread, 0),
        what,
        #[inline(always)]
        || {
            let queue = queue.reloaded();
            let polled @ Polled { progress, .. } = poll::advance(queue);
            let done = match what {
                Wait::Completion => !is_outstanding(queue.reloaded(), progress, end),
                _ => progress.obstacles(queue.reloaded().layout().capacity, end) == 0,
            };
            PollResult { value: polled, done, progress: progress.completed().0 }
        },
    )
}

/// Waits until the entries before `end` may be written.
#[inline(always)]
pub fn room<N: Nic>(queue: Queue<'_, N>, end: Position) -> Progress {
    let what = match queue.side {
        Side::Send => Wait::SendRoom,
        Side::Receive => Wait::ReceiveRoom,
    };
    for_entries(queue.qp, queue.side, what, end)
}

/// Whether the request that ends at `end`, and whose post has returned, has yet to complete.
#[inline(always)]
pub fn is_outstanding<N: Nic>(queue: Queue<'_, N>, progress: Progress, end: Position) -> bool {
    end.since(progress.completed()).wrapping_sub(1) < queue.layout().capacity
}

/// Waits for the signalled request that ends at `end`.
#[inline(always)]
pub fn completion<N: Nic>(queue: Queue<'_, N>, end: Position) -> Progress {
    for_entries(queue.qp, queue.side, Wait::Completion, end)
}

/// Runs `wait` in the group's leader, and gives every lane its result.
#[inline(always)]
pub fn elect(group: Group<'_>, wait: impl FnOnce() -> Progress) -> Progress {
    let progress = Progress(group.elect(
        #[inline(always)]
        || wait().0,
    ));
    // What the leader has seen comes before what the other lanes do next.
    group.sync();
    progress
}
