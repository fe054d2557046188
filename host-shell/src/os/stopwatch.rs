//! The clock of the host's timeouts.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Measures how long a polling loop has waited, without the time for which this process was stopped.
///
/// After Ctrl-Z and `fg`, every rank of a job would otherwise find that the others have been silent
/// for too long. The loop must read the stopwatch at least every [`Self::POLL_INTERVAL`].
#[derive(Clone, Debug)]
pub(crate) struct Stopwatch {
    start: Instant,
    last_read: Cell<Instant>,
    elapsed: Cell<Duration>,
}

impl Stopwatch {
    pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
    /// The most that the time between two readings counts for.
    const LONGEST_GAP: Duration = Duration::from_millis(250);

    pub fn start() -> Self {
        let start = Instant::now();
        Self { start, last_read: Cell::new(start), elapsed: Cell::default() }
    }

    pub fn elapsed(&self) -> Duration {
        let before = self.last_read.replace(Instant::now());
        self.elapsed.update(|sum| sum + (self.last_read.get() - before).min(Self::LONGEST_GAP));
        self.elapsed.get()
    }

    /// The time that the last reading has left out.
    pub fn stopped(&self) -> Duration {
        self.last_read.get() - self.start - self.elapsed.get()
    }
}
