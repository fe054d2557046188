//! Waits, each of which ends. They run in one lane, which waits for the NIC or for other waves,
//! never for a lane of its own wave.

use super::access::Queue;
use super::poll::{self, Polled};
use super::record::Progress;
use super::trace::Activity;
use crate::arch::Group;
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::Side;
use crate::{ErrorKind, Nic, Status, Wait};

/// What one look at the thing waited for found.
pub struct Look {
    pub polled: Polled,
    pub done: bool,
    /// A number that changes whenever there is progress.
    pub mark: u32,
}

/// How long a wait has seen no progress.
#[derive(Clone, Copy)]
pub struct Patience {
    pub since: u64,
    pub mark: u32,
}

impl Patience {
    #[inline(always)]
    pub fn new<N: Nic>(queue: Queue<'_, N>) -> Self {
        Self { since: queue.qp.thread.now(), mark: 0 }
    }

    /// Looks until it is done, fails, or has shown no progress for the queue's timeout.
    #[inline(always)]
    pub fn until<N: Nic>(
        mut self,
        queue: Queue<'_, N>,
        what: Wait,
        mut look: impl FnMut() -> Look,
    ) -> Progress {
        let thread = queue.qp.thread;
        let (mut turns, began) = (0u32, queue.trace_start());
        let (polled, timed_out) = loop {
            // The clock is read first, so that a lane which was not running gets another look.
            let now = thread.now();
            let Look { polled, done, mark } = look();
            let moved = mark != self.mark;
            self = Self { since: if moved { now } else { self.since }, mark };
            let over = done | polled.progress.has_failed() | (polled.status != Status::Success);
            if over | (now.wrapping_sub(self.since) > queue.layout().timeout) {
                break (polled, !over);
            }
            turns = if moved { 0 } else { turns.saturating_add(1) };
            thread.pause(turns);
        };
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
}

/// Polls until the queue's progress is `enough`.
#[inline(always)]
fn progress<N: Nic>(
    queue: Queue<'_, N>,
    what: Wait,
    enough: impl Fn(Progress) -> bool,
) -> Progress {
    Patience::new(queue).until(
        queue,
        what,
        #[inline(always)]
        || {
            let polled = poll::advance(queue);
            Look { polled, done: enough(polled.progress), mark: polled.progress.completed().0 }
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
    progress(queue, what, |progress| {
        !progress.has(Progress::HOLD)
            & progress.completed().plus(queue.layout().capacity).reaches(end)
    })
}

/// Whether the request that ends at `end`, and whose post has returned, has yet to complete.
#[inline(always)]
pub fn is_outstanding<N: Nic>(queue: Queue<'_, N>, progress: Progress, end: Position) -> bool {
    end.since(progress.completed()).wrapping_sub(1) < queue.layout().capacity
}

/// Waits for the signalled request that ends at `end`.
#[inline(always)]
pub fn completion<N: Nic>(queue: Queue<'_, N>, end: Position) -> Progress {
    progress(queue, Wait::Completion, |progress| !is_outstanding(queue, progress, end))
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
