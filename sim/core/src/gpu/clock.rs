//! The counter behind `s_memrealtime` and `%globaltimer`.

use std::time::{Duration, Instant};

/// What makes the GPU's clock advance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// One tick for each instruction that any wave executes, so that a seed repeats a run exactly.
    Instructions,
    /// Real time, for kernels that wait for other threads. A gap of under a second between two readings
    /// counts for 50 ms at most, so a timeout does not fire because the process was kept off the cores.
    /// A longer one counts whole, since a real GPU runs on while its process is stopped.
    Wall,
}

pub(super) struct Counter {
    clock: Clock,
    hz: u64,
    last_read: Instant,
    elapsed: Duration,
}

impl Counter {
    const LONGEST_GAP: Duration = Duration::from_millis(50);
    const SHORTEST_STOP: Duration = Duration::from_secs(1);
    /// Just short of a wrap of the low 32 bits, as on a GPU that has been up for a while.
    const START: u64 = (1 << 32) - 1_000_000_000;

    pub fn new(clock: Clock, hz: u64) -> Self {
        Self { clock, hz, last_read: Instant::now(), elapsed: Duration::ZERO }
    }

    pub fn read(&mut self, instructions: u64) -> u64 {
        if self.clock == Clock::Instructions {
            return Self::START + instructions;
        }
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        let gap = self.last_read - before;
        self.elapsed += if gap < Self::SHORTEST_STOP { gap.min(Self::LONGEST_GAP) } else { gap };
        Self::START + (self.elapsed.as_nanos() * u128::from(self.hz) / 1_000_000_000) as u64
    }
}
