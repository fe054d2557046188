//! Confirming the timeouts of kernels, so that a job survives being stopped.
//!
//! After Ctrl-Z a GPU runs on, and its kernels may wait for a stopped rank's next launch or for a thread
//! of the host. So a wait whose timeout has passed ends only once this thread agrees. It cannot while
//! the process is stopped, and afterwards it gives the job time to catch up.

use crate::gpu::MappedMemory;
use crate::os::{SharedMemory, Stopwatch, Ticker};
use crate::{Gpu, Result};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use wavebell_core::raw::TimeoutWords;

/// The least time for which a confirmation stands. A kernel that polls seldom must still see it.
const LEAST_HOLD: Duration = Duration::from_secs(1);

/// Decides whether timeouts count. Its times leave out those for which the process was stopped.
struct Grace {
    timeout: Duration,
    /// The process has been stopped for this long in all.
    stopped: Duration,
    was_expired: bool,
    /// No timeout is confirmed before this time.
    from: Duration,
    /// Those that are confirmed stay so until this time.
    until: Duration,
}

impl Grace {
    fn new(timeout: Duration) -> Self {
        let zero = Duration::ZERO;
        Self { timeout, stopped: zero, was_expired: false, from: zero, until: zero }
    }

    /// Whether timeouts are confirmed `now`. `is_expired` says if one has passed since the last call.
    fn confirms(&mut self, now: Duration, stopped: Duration, is_expired: bool) -> bool {
        let lost = stopped.saturating_sub(std::mem::replace(&mut self.stopped, stopped));
        // A wait that had expired before gains no more, so that it ends however often this happens.
        if !std::mem::replace(&mut self.was_expired, is_expired) {
            self.from = (self.from.max(now) + lost).min(now + self.timeout);
        }
        if is_expired && now >= self.from {
            self.until = now + self.timeout.max(LEAST_HOLD);
        }
        (self.from..self.until).contains(&now)
    }
}

/// It must outlive the kernels that have its words.
pub(super) struct Timeouts {
    _thread: Ticker,
    memory: MappedMemory,
}

impl Timeouts {
    pub fn start(gpu: &Gpu, timeout: Duration) -> Result<Self> {
        let memory = MappedMemory::new(gpu, Arc::new(SharedMemory::new(TimeoutWords::LEN)?))?;
        let host = Arc::clone(memory.host());
        host.close_file();
        let (running, mut grace) = (Stopwatch::start(), Grace::new(timeout));
        let thread = Ticker::start("wavebell-timeouts", move || {
            // The word is read first, so that no stop can lie unnoticed before what it says.
            let is_expired = host.word(TimeoutWords::EXPIRED).swap(0, SeqCst) != 0;
            let now = running.elapsed();
            let confirms = grace.confirms(now, running.stopped(), is_expired);
            host.word(TimeoutWords::CONFIRMED).store(confirms.into(), SeqCst);
            ControlFlow::Continue(())
        })?;
        Ok(Self { _thread: thread, memory })
    }

    pub fn words(&self) -> TimeoutWords {
        TimeoutWords(self.memory.address())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the first timeout is confirmed, if one has passed from `expired` seconds on, and the process
    /// is stopped for a minute just before each of the seconds in `stops`.
    fn first_confirmed(expired: u64, stops: &[u64]) -> Option<u64> {
        let mut grace = Grace::new(Duration::from_secs(10));
        (0..100).find(|&now| {
            let stopped = 60 * stops.iter().filter(|&&stop| stop <= now).count() as u64;
            grace.confirms(Duration::from_secs(now), Duration::from_secs(stopped), now >= expired)
        })
    }

    #[test]
    fn a_stop_gives_one_more_timeout_and_no_series_of_stops_makes_a_wait_endless() {
        assert_eq!(first_confirmed(20, &[]), Some(20));
        assert_eq!(first_confirmed(20, &[5]), Some(20));
        assert_eq!(first_confirmed(20, &[20]), Some(30));
        assert_eq!(first_confirmed(20, &[15, 18]), Some(28));
        assert_eq!(first_confirmed(20, &Vec::from_iter(0..100)), Some(30));
        assert_eq!(first_confirmed(100, &[20]), None);
    }
}
