//! Waits, each of which ends. They run in one lane, which waits for the NIC or for other waves,
//! never for a lane of its own wave.

use super::access::Queue;
use super::poll;
use super::record::Progress;
use crate::arch::Group;
use crate::error::Cause;
use crate::ids::Position;
use crate::nic::Side;
use crate::{ErrorKind, Nic, Wait};

/// What one look at the thing waited for found.
pub enum Look<T> {
    Done(T),
    /// Not yet. The number changes whenever there is progress.
    Pending(u32),
}

/// How long a wait has seen no progress.
#[derive(Clone, Copy)]
pub struct Patience {
    pub since: u64,
    pub seen: u32,
}

impl Patience {
    #[inline(always)]
    pub fn new<N: Nic>(queue: Queue<'_, N>) -> Self {
        Self { since: queue.qp.thread.now(), seen: 0 }
    }

    /// Looks until it is done, fails, or has shown no progress for the queue's timeout.
    #[inline(always)]
    pub fn until<N: Nic, T>(
        mut self,
        queue: Queue<'_, N>,
        what: Wait,
        mut look: impl FnMut() -> Result<Look<T>, Cause>,
    ) -> Result<T, Cause> {
        let thread = queue.qp.thread;
        let mut turns = 0u32;
        loop {
            // The clock is read first, so that a lane which was not running gets another look.
            let now = thread.now();
            match look()? {
                Look::Done(value) => return Ok(value),
                Look::Pending(seen) if seen != self.seen => {
                    (self, turns) = (Self { since: now, seen }, 0);
                }
                Look::Pending(_) if now.wrapping_sub(self.since) > queue.layout().timeout => {
                    return Err(Cause::new(ErrorKind::Timeout(what)));
                }
                Look::Pending(_) => turns = turns.saturating_add(1),
            }
            thread.pause(turns);
        }
    }
}

/// Polls until the queue's progress is `enough`, and returns how far it has completed.
#[inline(always)]
fn progress<N: Nic>(
    queue: Queue<'_, N>,
    what: Wait,
    enough: impl Fn(Progress) -> bool,
) -> Result<Position, Cause> {
    Patience::new(queue).until(
        queue,
        what,
        #[inline(always)]
        || {
            let progress = poll::advance(queue)?;
            let completed = progress.completed();
            Ok(if enough(progress) { Look::Done(completed) } else { Look::Pending(completed.0) })
        },
    )
}

/// Waits until the entries before `end` may be written.
#[inline(always)]
pub fn room<N: Nic>(queue: Queue<'_, N>, end: Position) -> Result<Position, Cause> {
    let what = match queue.side {
        Side::Send => Wait::SendRoom,
        Side::Receive => Wait::ReceiveRoom,
    };
    progress(queue, what, |progress| {
        !progress.has(Progress::HOLD)
            && progress.completed().plus(queue.layout().capacity).reaches(end)
    })
}

/// Whether the request that ends at `end`, and whose post has returned, has yet to complete.
#[inline(always)]
pub fn is_outstanding<N: Nic>(queue: Queue<'_, N>, completed: Position, end: Position) -> bool {
    end.since(completed).wrapping_sub(1) < queue.layout().capacity
}

/// Waits for the signalled request that ends at `end`.
#[inline(always)]
pub fn completion<N: Nic>(queue: Queue<'_, N>, end: Position) -> Result<Position, Cause> {
    progress(queue, Wait::Completion, |progress| !is_outstanding(queue, progress.completed(), end))
}

/// Runs `wait` in the group's leader, and gives every lane its result.
#[inline(always)]
pub fn elect(
    group: Group<'_>,
    wait: impl FnOnce() -> Result<Position, Cause>,
) -> Result<Position, Cause> {
    let both = group.elect(
        #[inline(always)]
        || {
            let result = wait();
            u64::from(Cause::pack(result.map(drop))) << 32 | u64::from(result.unwrap_or_default().0)
        },
    );
    // What the leader has seen comes before what the other lanes do next.
    group.sync();
    Cause::unpack((both >> 32) as u32).map(|()| Position(both as u32))
}
